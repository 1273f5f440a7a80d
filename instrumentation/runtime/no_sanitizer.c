/* The sanitizers' common interface, for a program that has none. clang's -fsanitize=fuzzer always links one,
 * so harnesses call these without asking. */
#include <stdio.h>

#include "harness.h"

#define FALLBACK __attribute__((weak, visibility("default")))

FALLBACK void __sanitizer_print_stack_trace(void) { __ff_print_named_stack(false); }

FALLBACK int __sanitizer_acquire_crash_state(void) {
  static bool taken;
  return !__atomic_exchange_n(&taken, true, __ATOMIC_RELAXED);
}

FALLBACK void __sanitizer_symbolize_pc(void *address, const char *format, char *text, size_t room) {
  (void)format;
  snprintf(text, room, "%p", address);
}

/* These are about a sanitizer's report, and there will be none. */
FALLBACK void __sanitizer_set_death_callback(void (*callback)(void)) { (void)callback; }
FALLBACK void __sanitizer_set_report_path(const char *path) { (void)path; }
FALLBACK void __sanitizer_set_report_fd(void *descriptor) { (void)descriptor; }
