/* How a fuzzed process ends: with its stack recorded, with no core dump, and never after its parent.
 *
 * Some endings look harmless from outside: a harness that calls exit, a fault that the program's own handler
 * turns into an exit, and one in a child process. All come through here. Under the fuzzer they are recorded
 * like a crash. In a replay with FUZZER_REPORT_EXITS=1 they are printed. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "../stack_walk.h"
#include "runtime.h"

#pragma weak _Unwind_Backtrace
#pragma weak _Unwind_GetIPInfo

FF_OPTIONAL int __asan_report_present(void);
FF_OPTIONAL const char *__asan_get_report_description(void);
FF_OPTIONAL int __asan_get_report_access_type(void);

enum { SPARE_STACK_BYTES = 256 << 10, OUR_FLAGS = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER };

static const uint64_t IMPOSSIBLE_BYTES = 1ull << 40; /* AddressSanitizer's limit; also in target/command.py */

static bool record_frame(struct place place, unsigned number) {
  struct ff_fault *fault = &__ff_copy.process->feedback->fault;
  uint32_t module = 0;
  while (module < FF_MAX_MODULES && __ff_copy.process->bases[module] != place.base + 1) module++;
  fault->frames[number] = (struct ff_frame){module, place.address - place.base};
  fault->depth = number + 1;
  return fault->depth < FF_MAX_FRAMES;
}

/* A signal of 0 is for an ending that the program chose. */
static void record_fault(int signal_number, const char *kind, bool writes) {
  static bool walking; /* the unwinder itself faults on some corrupted stacks */
  struct ff_fault *fault = &__ff_copy.process->feedback->fault;
  if (walking || fault->handled) return;
  *fault = (struct ff_fault){.signal = signal_number, .writes = writes};
  for (size_t at = 0; kind[at] && at + 1 < sizeof fault->kind; at++) fault->kind[at] = kind[at];
  walking = true;
  walk_stack(signal_number, record_frame);
  walking = false;
}

static void record_signal(int number, struct fault fault) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  const char *reported =
      __asan_report_present && __asan_report_present() ? __asan_get_report_description() : NULL;
  /* Giving up is a fair answer to a failed allocation. */
  if (feedback->failed_allocation && number == SIGABRT && (!reported || strstr(reported, "too-big")))
    feedback->out_of_memory = 1;
  else if (reported)
    record_fault(number, reported, __asan_get_report_access_type());
  else
    record_fault(number, fault.kind, fault.access && *fault.access == 'W');
}

static void on_fault(int number, siginfo_t *details, void *context) {
  prctl(PR_SET_DUMPABLE, 0);
  struct fault fault = examine_fault(number, details, context);
  /* The program may well ignore the death of a process that it forked. */
  if (__ff_copy.process) {
    struct ff_feedback *feedback = __ff_copy.process->feedback;
    record_signal(number, fault);
    ff_collect(__ff_copy.process);
    feedback->fault.handled |= getpid() != feedback->runner_pid && getpid() != feedback->program_pid;
  } else if (getpid() != ff_loaded_by) {
    print_fault(fault, details, " (in a child process)");
  }
  raise(number);
}

/* If signal_hooks.c is linked, a call of sigaction itself goes there. */
FF_OPTIONAL int __real_sigaction(int number, const struct sigaction *action, struct sigaction *old);

int ff_real_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  return (__real_sigaction ? __real_sigaction : sigaction)(number, action, old);
}

void ff_watch_faults(void) {
  /* A limit of 1 also stops the kernel from piping a dump to a helper, which would look like a hang. */
  static const struct rlimit no_dumps = {1, 1};
  setrlimit(RLIMIT_CORE, &no_dumps);
  static stack_t spare; /* for when the stack overflows; shared, so that no snapshot copies it */
  if (!syscall(SYS_sigaltstack, NULL, &spare) && spare.ss_flags & SS_DISABLE) {
    spare = (stack_t){ff_map_apart(SPARE_STACK_BYTES, MAP_SHARED | MAP_ANONYMOUS, -1), 0, SPARE_STACK_BYTES};
    if (spare.ss_sp != MAP_FAILED) syscall(SYS_sigaltstack, &spare, NULL);
  }
  static struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = OUR_FLAGS}, theirs;
  for (size_t index = 0; index < FAULT_SIGNAL_COUNT; index++)
    if (!ff_real_sigaction(fault_signals[index], NULL, &theirs) && theirs.sa_handler == SIG_DFL)
      ff_real_sigaction(fault_signals[index], &ours, NULL);
}

void ff_die_with_parent(int signal_number, long parent) {
  prctl(PR_SET_PDEATHSIG, signal_number);
  if (getppid() != parent) _exit(1);
}

/* Called by instrumented code before an allocation over FUZZER_ALLOCATION_LIMIT_MB. One that fails
 * everywhere, such as one of a negative size, is left to fail: what the program does next is often a bug. If
 * it is none, the run still counts as out of memory. */
void __ff_allocation_too_large(uint64_t size) {
  if (__ff_copy.process && size > IMPOSSIBLE_BYTES) {
    if (!__ff_copy.process->feedback->failed_allocation) record_fault(0, "out-of-memory", false);
    __ff_copy.process->feedback->failed_allocation = 1;
    return;
  }
  if (__ff_copy.process) {
    __ff_copy.process->feedback->out_of_memory = 1;
  } else {
    SAY_ERROR("out-of-memory (one allocation of %lu bytes)", size);
    if (ff_has_sanitizer()) __sanitizer_print_stack_trace();
    signal(SIGABRT, SIG_DFL);
  }
  abort();
}

static long resident_limit_mb;
static void (*on_resident_excess)(long used_mb, long limit_mb);

static void check_resident_memory(int number) {
  (void)number;
  static char text[128];
  int their_errno = errno, descriptor = syscall(SYS_openat, AT_FDCWD, "/proc/self/statm", O_RDONLY);
  syscall(SYS_read, descriptor, text, sizeof text - 1), syscall(SYS_close, descriptor);
  char *next = text + strcspn(text, " ");
  long resident = strtol(next, &next, 10), shared = strtol(next, NULL, 10);
  errno = their_errno;
  long used_mb = (resident - shared) * getpagesize() >> 20;
  if (used_mb <= resident_limit_mb) return;
  if (on_resident_excess) on_resident_excess(used_mb, resident_limit_mb);
  SAY_ERROR("out-of-memory (over %ld MB resident)", resident_limit_mb);
  walk_stack(true, print_frame);
  signal(SIGABRT, SIG_DFL);
  abort();
}

/* For a replay. Under the fuzzer, it is the fuzzer that watches. */
void ff_limit_resident_memory(long limit_mb, void (*on_excess)(long used_mb, long limit_mb)) {
  static const struct sigaction action = {.sa_handler = check_resident_memory, .sa_flags = SA_RESTART};
  static const struct itimerval often = {{0, 2000}, {0, 2000}};
  resident_limit_mb = limit_mb, on_resident_excess = on_excess;
  sigaction(SIGPROF, &action, NULL);
  setitimer(ITIMER_PROF, &often, NULL);
}

static struct sigaction their_actions[NSIG];

/* A handler that returns has dealt with its fault, as a garbage collector's does. Any other has hidden it. */
static void before_their_handler(int number, siginfo_t *details, void *context) {
  mcontext_t registers = ((ucontext_t *)context)->uc_mcontext;
  struct fault fault = examine_fault(number, details, context);
  struct ff_fault *recorded = __ff_copy.process ? &__ff_copy.process->feedback->fault : NULL;
  bool nested = recorded && recorded->handled;
  if (recorded)
    record_signal(number, fault), recorded->handled = true;
  else
    print_fault(fault, details, " (caught by the program's own handler)");
  ((ucontext_t *)context)->uc_mcontext = registers;
  their_actions[number].sa_sigaction(number, details, context);
  if (recorded)
    recorded->handled = nested;
  else
    SAY("==%d==frontier-fuzzer: the handler returned\n", getpid());
}

bool ff_is_fault_signal(int number) {
  for (size_t index = 0; index < FAULT_SIGNAL_COUNT; index++)
    if (fault_signals[index] == number) return true;
  return false;
}

/* Instrumented code calls this in place of sigaction. The program never sees our handlers. */
int __ff_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  if (!ff_is_fault_signal(number)) return ff_real_sigaction(number, action, old);
  static struct sigaction ours;
  struct sigaction before = their_actions[number];
  if (action) ours = *action;
  if (action && action->sa_handler == SIG_DFL && __ff_copy.process) {
    ours.sa_sigaction = on_fault, ours.sa_flags = OUR_FLAGS;
  } else if (action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN) {
    their_actions[number] = *action;
    ours.sa_sigaction = before_their_handler, ours.sa_flags |= SA_SIGINFO;
  }
  int result = ff_real_sigaction(number, action ? &ours : NULL, old);
  if (!result && old && old->sa_sigaction == before_their_handler) *old = before;
  if (!result && old && old->sa_sigaction == on_fault) old->sa_handler = SIG_DFL, old->sa_flags = 0;
  return result;
}

static sighandler_t set_handler(int number, sighandler_t handler, int flags) {
  static struct sigaction action, old;
  action.sa_handler = handler, action.sa_flags = flags;
  return __ff_sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}

sighandler_t __ff_signal(int number, sighandler_t handler) {
  return ff_is_fault_signal(number) ? set_handler(number, handler, SA_RESTART) : signal(number, handler);
}

/* What `signal` stands for under -std=c99 and its like. */
sighandler_t __ff_sysv_signal(int number, sighandler_t handler) {
  return ff_is_fault_signal(number) ? set_handler(number, handler, SA_RESETHAND | SA_NODEFER)
                                    : sysv_signal(number, handler);
}

/* Called by instrumented code before exit and its like. Only in a harness is that a failure. */
void __ff_note_exit(void) {
  const struct ff_process *process = __ff_copy.process;
  if (process) {
    if (process->style & FF_STYLE_HARNESS && process->feedback->runner_pid == getpid())
      record_fault(0, "exit", false);
  } else if (ff_style() & FF_STYLE_HARNESS && ff_loaded_by == getpid()) {
    SAY_ERROR("%s", "the harness exited");
    walk_stack(false, print_frame);
  }
}

/* Called by instrumented code before it runs another program, which will give no coverage. */
void __ff_note_exec(void) {
  if (__ff_copy.process && __ff_copy.process->feedback->running) __ff_copy.process->feedback->ran_program = 1;
}
