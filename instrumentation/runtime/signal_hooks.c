/* A handler of the program's own could hide a fault. Our pass sends the calls that install one to faults.c.
 * For SanitizerCoverage's code, fuzzer-cc has the linker do that, with --wrap. */
#include "runtime.h"

sighandler_t __real_signal(int number, sighandler_t handler);
sighandler_t __real___sysv_signal(int number, sighandler_t handler);

const char __ff_signal_hooks = 1;

static bool is_watched(int number) { return __ff_watched && ff_is_fault_signal(number); }

FF_WRAPPER int __wrap_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  return (is_watched(number) ? __ff_sigaction : ff_real_sigaction)(number, action, old);
}

FF_WRAPPER sighandler_t __wrap_signal(int number, sighandler_t handler) {
  return (is_watched(number) ? __ff_signal : __real_signal)(number, handler);
}

FF_WRAPPER sighandler_t __wrap___sysv_signal(int number, sighandler_t handler) {
  return (is_watched(number) ? __ff_sysv_signal : __real___sysv_signal)(number, handler);
}
