/* The functions that SanitizerCoverage's code calls, and those that sanitizers call for memcmp and its like.
 *
 * A hook is told nothing of its comparison but the operands. So the caller's address is hashed to one of a
 * fixed number of cmp sites for that class of hook. Comparisons that collide only share a budget of records.
 */
#include <stdlib.h>

#include "sancov.h"

/* Exported, for libraries that were linked without fuzzer-cc. This module's own calls go straight here. */
#define HOOK __attribute__((visibility("protected")))
#define CALLER __builtin_return_address(0)

enum { MOST_CASES = 256, CASES_A_REPEAT = 4 };

const char __ff_sancov_hooks = 1;
static struct ff_function sites;
static bool joined;
static uint8_t *guard_counters, *lookups;

static bool is_tracing(void) { return __builtin_expect(__ff_variant == FF_TRACE, 0) && joined; }

static uint32_t hash_of(const void *caller) {
  return ((uintptr_t)caller - __ff_copy.base) * 0x9e3779b97f4a7c15 >> 40;
}

static uint32_t site_of(enum ff_hook_class class, uint32_t hash) {
  return class * FF_HOOK_SITES + hash % FF_HOOK_SITES;
}

#define COMPARISON(name, type, class, variable, other)                                              \
  HOOK void __sanitizer_cov_trace_##name(type first, type second) {                                 \
    if (is_tracing()) __ff_trace_numbers(&sites, site_of(class, hash_of(CALLER)), variable, other); \
  }
COMPARISON(cmp1, uint8_t, FF_HOOK_VARIABLES, first, second)
COMPARISON(cmp2, uint16_t, FF_HOOK_VARIABLES + 1, first, second)
COMPARISON(cmp4, uint32_t, FF_HOOK_VARIABLES + 2, first, second)
COMPARISON(cmp8, uint64_t, FF_HOOK_VARIABLES + 3, first, second)
COMPARISON(const_cmp1, uint8_t, FF_HOOK_CONSTANT, second, first)
COMPARISON(const_cmp2, uint16_t, FF_HOOK_CONSTANT + 1, second, first)
COMPARISON(const_cmp4, uint32_t, FF_HOOK_CONSTANT + 2, second, first)
COMPARISON(const_cmp8, uint64_t, FF_HOOK_CONSTANT + 3, second, first)
#define BITS(type, real)    \
  ((union {                 \
    __typeof__(real) value; \
    type bits;              \
  }){real})                 \
      .bits
COMPARISON(cmpf, float, FF_HOOK_FLOAT, BITS(uint32_t, first), BITS(uint32_t, second))
COMPARISON(cmpd, double, FF_HOOK_DOUBLE, BITS(uint64_t, first), BITS(uint64_t, second))

HOOK void __sanitizer_cov_trace_div4(uint32_t divisor) {
  if (is_tracing()) __ff_trace_numbers(&sites, site_of(FF_HOOK_CONSTANT + 2, hash_of(CALLER)), divisor, 0);
}

HOOK void __sanitizer_cov_trace_div8(uint64_t divisor) {
  if (is_tracing()) __ff_trace_numbers(&sites, site_of(FF_HOOK_CONSTANT + 3, hash_of(CALLER)), divisor, 0);
}

/* Each case is a comparison with a constant. A switch in a loop would fill the log, so after its first run in
 * a trace it records only a few cases each time, in turn. */
__attribute__((noinline)) static void trace_switch(uint32_t hash, uint64_t value, const uint64_t *table) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  uint64_t count = table[0], bits = table[1], mask = bits < 64 ? (1ull << bits) - 1 : UINT64_MAX;
  enum ff_hook_class class = FF_HOOK_CONSTANT + (bits > 8) + (bits > 16) + (bits > 32);
  uint32_t own = sites.first_site + site_of(class, hash), turn = feedback->budgets[own];
  if (!count || !turn) return;
  uint32_t last = feedback->fault_records[own] % FF_MAX_RECORDS;
  bool repeats = last < feedback->record_count && feedback->records[last].site == own;
  feedback->fault_records[own] = feedback->record_count;
  __ff_trace_numbers(&sites, site_of(class, hash), value & mask, table[2] & mask);
  uint64_t first = repeats ? turn * CASES_A_REPEAT : 0, most = repeats ? CASES_A_REPEAT : MOST_CASES;
  for (uint64_t done = 0; done < most && done < count - 1; done++) {
    uint64_t index = 1 + (first + done) % (count - 1);
    __ff_trace_numbers(&sites, site_of(class, hash + index), value & mask, table[2 + index] & mask);
  }
}

HOOK void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *table) {
  if (is_tracing()) trace_switch(hash_of(CALLER), value, table);
}

void ff_trace_call(const void *caller, const void *left, const void *right, size_t limit,
                   enum ff_site_kind kind) {
  enum ff_hook_class class = kind == FF_SITE_MEMORY ? FF_HOOK_MEMORY : FF_HOOK_STRING;
  if (is_tracing()) __ff_trace_bytes(&sites, site_of(class, hash_of(caller)), left, right, limit, kind);
}

/* Their last argument, the result, is of no use to us. */
#define WEAK_HOOK(name, limit, kind, ...)                             \
  HOOK void __sanitizer_weak_hook_##name(void *caller, __VA_ARGS__) { \
    ff_trace_call(caller, left, right, limit, kind);                  \
  }
WEAK_HOOK(memcmp, size, FF_SITE_MEMORY, const void *left, const void *right, size_t size)
WEAK_HOOK(strncmp, size, FF_SITE_STRING, const char *left, const char *right, size_t size)
WEAK_HOOK(strncasecmp, size, FF_SITE_STRING, const char *left, const char *right, size_t size)
WEAK_HOOK(strcmp, SIZE_MAX, FF_SITE_STRING, const char *left, const char *right)
WEAK_HOOK(strcasecmp, SIZE_MAX, FF_SITE_STRING, const char *left, const char *right)
WEAK_HOOK(strstr, SIZE_MAX, FF_SITE_STRING, const char *left, const char *right)
WEAK_HOOK(strcasestr, SIZE_MAX, FF_SITE_STRING, const char *left, const char *right)
WEAK_HOOK(memmem, size < room ? size : room, FF_SITE_MEMORY, const void *left, size_t room, const void *right,
          size_t size)

HOOK void __sanitizer_cov_trace_pc_guard(uint32_t *guard) {
  if (*guard && guard_counters) ff_count(guard_counters + *guard - 1);
}

/* As in pass/lookups.h. An address's place in its page is the same in every process. */
HOOK void __sanitizer_cov_trace_pc_indir(uintptr_t callee) {
  uint32_t pair = ((uintptr_t)CALLER & 0xfff) << 12 | (callee & 0xfff);
  if (lookups) lookups[pair * 0x9e3779b1u >> (32 - FF_LOOKUP_BITS)] = 1;
}

HOOK void __sanitizer_cov_8bit_counters_init(void *start, void *end) {
  ff_add_table(FF_MODULE_COUNTERS, start, end);
}
HOOK void __sanitizer_cov_bool_flag_init(void *start, void *end) {
  ff_add_table(FF_MODULE_FLAGS, start, end);
}
HOOK void __sanitizer_cov_trace_pc_guard_init(void *start, void *end) {
  ff_add_table(FF_MODULE_GUARDS, start, end);
}
HOOK void __sanitizer_cov_pcs_init(void *start, void *end) { ff_add_addresses(start, end); }

/* Feedback that the engine has no use for. Code lowers the variable only if it is above the stack pointer. */
#define UNUSED_HOOK(name) \
  HOOK void __sanitizer_cov_##name(void) {}
UNUSED_HOOK(trace_gep)
UNUSED_HOOK(cfs_init)
UNUSED_HOOK(load1)
UNUSED_HOOK(load2)
UNUSED_HOOK(load4)
UNUSED_HOOK(load8)
UNUSED_HOOK(load16)
UNUSED_HOOK(store1)
UNUSED_HOOK(store2)
UNUSED_HOOK(store4)
UNUSED_HOOK(store8)
UNUSED_HOOK(store16)
__attribute__((weak, visibility("default"))) __thread uintptr_t __sancov_lowest_stack;

/* Our pass tests the size before each allocation. For this code, only a sanitizer can tell us. */
static void on_malloc(const volatile void *block, size_t size) {
  (void)block;
  if (size > __ff_allocation_limit) __ff_allocation_too_large(size);
}

static void on_free(const volatile void *block) { (void)block; }

void ff_join_hooks(const char *path) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  guard_counters = feedback->counters;
  const struct ff_module *share = ff_find_share(FF_MODULE_HOOKS, path, __ff_copy.base, 1 << FF_LOOKUP_BITS, 0,
                                                FF_HOOK_CLASSES * FF_HOOK_SITES);
  if (share) sites.first_site = share->first_site, lookups = feedback->counters + share->first_counter;
  joined = share;
}

extern ff_main main FF_LOCAL_WEAK;
extern void (*__init_array_end[])(void) FF_LOCAL_WEAK;
extern const char __ff_has_main FF_LOCAL_WEAK;

/* This `main` does not call the runtime, as one from our pass does. So the last constructor stands in. */
static void before_main(void) {
  if (!ff_is_program()) return;
  if (__sanitizer_install_malloc_and_free_hooks && __ff_allocation_limit != UINT64_MAX)
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
  if (!__ff_copy.process || &__ff_has_main) return;
  bool is_last = __init_array_end[-1] == before_main;
  if (!is_last) __ff_copy.process->feedback->snapshot_refusal = FF_REFUSED_CONSTRUCTORS;
  __ff_enter_main(main);
}

__attribute__((used, section(".init_array"))) static void (*run_before_main)(void) = before_main;
