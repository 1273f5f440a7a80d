/* Preloaded into a build with no sanitizer: prints the stack on a fatal signal, in a sanitizer's format. */
#define _GNU_SOURCE
#include "stack_walk.h"

__attribute__((weak)) void __sanitizer_sandbox_on_notify(void *arguments); /* every sanitizer has it */

static void on_signal(int number, siginfo_t *details, void *context) {
  print_fault(examine_fault(number, details, context), details, "");
  raise(number);
}

__attribute__((constructor)) static void install(void) {
  if (__sanitizer_sandbox_on_notify) return;
  static char spare_stack[256 << 10];
  sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  struct sigaction ours = {.sa_sigaction = on_signal,
                           .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER};
  for (size_t index = 0; index < FAULT_SIGNAL_COUNT; index++) sigaction(fault_signals[index], &ours, NULL);
}
