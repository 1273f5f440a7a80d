/* How a fuzzed process ends: where it faulted, no core dump, and never after its parent. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <ucontext.h>

#include "runtime.h"

FF_OPTIONAL void *__asan_get_report_pc(void);
FF_OPTIONAL void __sanitizer_print_stack_trace(void);

static uintptr_t program_counter(const ucontext_t *context) {
#if defined(__x86_64__)
  return context->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
  return context->uc_mcontext.pc;
#else
  (void)context;
  return 0;
#endif
}

static void on_fault(int signal_number, siginfo_t *details, void *context) {
  (void)details;
  uintptr_t place = __asan_get_report_pc ? (uintptr_t)__asan_get_report_pc() : 0;
  __ff_copy.process->feedback->crash_place = (place ? place : program_counter(context)) & 0xfff;
  prctl(PR_SET_DUMPABLE, 0);
  raise(signal_number);
}

void ff_watch_faults(void) {
  /* A limit of 1 also stops the kernel from piping a dump to a helper, which would look like a hang. */
  static const struct rlimit no_dumps = {1, 1};
  setrlimit(RLIMIT_CORE, &no_dumps);
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
  static struct sigaction ours = {.sa_sigaction = on_fault,
                                  .sa_flags = SA_SIGINFO | SA_RESETHAND | SA_NODEFER},
                          theirs;
  for (size_t index = 0; index < sizeof faults / sizeof *faults; index++)
    if (!sigaction(faults[index], NULL, &theirs) && theirs.sa_handler == SIG_DFL)
      sigaction(faults[index], &ours, NULL);
}

void ff_die_with_parent(int signal_number, long parent) {
  prctl(PR_SET_PDEATHSIG, signal_number);
  if (getppid() != parent) _exit(1);
}

/* Called by instrumented code before an allocation over FUZZER_ALLOCATION_LIMIT_MB. */
void __ff_allocation_too_large(uint64_t size) {
  if (__ff_copy.process) {
    __ff_copy.process->feedback->out_of_memory = 1;
  } else {
    dprintf(STDERR_FILENO, "==%d==ERROR: frontier-fuzzer: out-of-memory (one allocation of %lu bytes)\n",
            getpid(), size);
    if (__sanitizer_print_stack_trace) __sanitizer_print_stack_trace();
  }
  signal(SIGABRT, SIG_DFL);
  abort();
}
