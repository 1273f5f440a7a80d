/* __AFL_LEAK_CHECK, __AFL_LSAN_OFF and __AFL_LSAN_ON. They do nothing in a build that cannot see leaks. */
#include <stdlib.h>

#include "runtime.h"

FF_OPTIONAL void __lsan_disable(void), __lsan_enable(void);

/* The fuzzer turns ASan's leak checks off, unless it finds this option among a program's strings. */
const char __ff_wants_leaks[] = "\0detect_leaks=1";

void __ff_leak_check(void) {
  (void)*(const volatile char *)__ff_wants_leaks; /* or the linker may drop it */
  if (__lsan_do_recoverable_leak_check && __lsan_do_recoverable_leak_check()) abort();
}

void __ff_lsan_off(void) {
  if (__lsan_disable) __lsan_disable();
}

void __ff_lsan_on(void) {
  if (__lsan_enable) __lsan_enable();
}
