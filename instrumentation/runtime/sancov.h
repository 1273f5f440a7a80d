/* Code that was compiled with SanitizerCoverage, by gcc, rustc or a plain clang, and not with our pass. */
#ifndef FF_SANCOV_H
#define FF_SANCOV_H

#include "runtime.h"

/* A row of the table that -fsanitize-coverage=pc-table makes. */
struct ff_address {
  uintptr_t pc, flags;
};

/* sancov.c. Addresses belong to the table that was added last. */
void ff_add_table(enum ff_module_kind kind, void *start, void *end);
void ff_add_addresses(const struct ff_address *start, const struct ff_address *end);
void ff_collect_sancov(void);

/* The other files are linked only if some object needs them. */

/* sancov_blocks.c */
FF_LOCAL_WEAK void ff_join_blocks(const char *path);
FF_LOCAL_WEAK void ff_forget_last_block(void);

/* sancov_stubs.c. A stub adds 1 to `counter`, sets `pairs[*last]`, and stores `hash` in `last`, which is
 * thread-local. The other two are called only if the first returns true. */
bool ff_begin_stubs(const uint8_t *code, size_t size, uint32_t count);
void ff_add_stub(const uint8_t *after_call, uint8_t *counter, uint8_t *pairs, uint8_t *last, uint8_t hash);
void ff_end_stubs(const uint8_t *code, size_t size);

/* sancov_hooks.c */
FF_LOCAL_WEAK void ff_join_hooks(const char *path);
void ff_trace_call(const void *caller, const void *left, const void *right, size_t limit,
                   enum ff_site_kind kind);

/* Counts up, and skips 0 when it wraps around. */
static inline void ff_count(uint8_t *counter) { *counter += 1 + (*counter == UINT8_MAX); }

#endif
