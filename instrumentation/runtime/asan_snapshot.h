/* Snapshot mode under AddressSanitizer.
 *
 * The sanitizer's own state is never restored: to it, all the runs are one long program. What is restored is
 * the data of the program and its libraries, and the blocks that they allocated before `main`. Blocks that a
 * run leaves allocated are freed, so a pointer to one is as invalid as in a fresh process. */
#ifndef FF_ASAN_SNAPSHOT_H
#define FF_ASAN_SNAPSHOT_H

#include "snapshot_mode.h"

/* Not `__asan_init`: the fuzzer takes a program that names that for a sanitized one. */
FF_OPTIONAL void __asan_get_shadow_mapping(size_t *scale, size_t *offset);
static inline bool ff_under_asan(void) { return __asan_get_shadow_mapping; }

/* asan_heap.c */
void ff_watch_heap(int count, char **arguments, char **environment);
/* Adds the blocks that are allocated now to the snapshot. False if the heap could not be followed. */
bool ff_adopt_old_blocks(struct ff_snapshot *snapshot);
/* Whether a free of this block is to be ignored, since the next run needs it. */
bool ff_spare_old_block(uintptr_t block);
void ff_free_new_blocks(void);

/* asan_snapshot.c */
void ff_run_destructors(void);
void ff_after_destructors(void);
bool ff_asan_plan(struct ff_snapshot *snapshot);
/* Adds a range, and the shadow memory that says which of its bytes are valid. */
bool ff_add_with_shadow(struct ff_snapshot *snapshot, uintptr_t start, uintptr_t end, bool anonymous);
void ff_asan_undo(void);
bool ff_is_asan_code(uintptr_t address);

#endif
