/* The state in which the process started. LLVMFuzzerInitialize may change it, and the engine, which replaces
 * the process afterwards, must not inherit those changes: it runs LLVMFuzzerInitialize again for each target.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "harness.h"

enum { DESCRIPTORS = 256, STREAMS = 3 };

char ff_first_folder[4096];
static struct pollfd descriptors[DESCRIPTORS];
static int streams[STREAMS] = {-1, -1, -1}; /* copies of the standard ones */
static struct rlimit limits[RLIM_NLIMITS];
static uint64_t blocked_signals;

/* By system calls, since the target may wrap or replace libc's functions. */
__attribute__((constructor(101))) static void note_first_state(void) {
  static const struct timespec no_wait;
  if (__ff_copy.process || ff_flagged_count) return;
  syscall(SYS_getcwd, ff_first_folder, sizeof ff_first_folder);
  for (int number = 0; number < DESCRIPTORS; number++) descriptors[number].fd = number;
  syscall(SYS_ppoll, descriptors, DESCRIPTORS, &no_wait, NULL, 0);
  for (int number = 0; number < STREAMS; number++)
    streams[number] = syscall(SYS_fcntl, number, F_DUPFD_CLOEXEC, DESCRIPTORS);
  for (int which = 0; which < RLIM_NLIMITS; which++) syscall(SYS_prlimit64, 0, which, NULL, limits + which);
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked_signals, sizeof blocked_signals);
}

void ff_forget_first_state(void) {
  for (int number = 0; number < STREAMS; number++)
    if (streams[number] >= 0) syscall(SYS_close, streams[number]), streams[number] = -1;
}

void ff_restore_first_state(void) {
  static const struct itimerval never;
  for (int which = ITIMER_REAL; which <= ITIMER_PROF; which++) syscall(SYS_setitimer, which, &never, NULL);
  for (int which = 0; which < RLIM_NLIMITS; which++) syscall(SYS_prlimit64, 0, which, limits + which, NULL);
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked_signals, NULL, sizeof blocked_signals);
  for (int number = 0; number < STREAMS; number++) syscall(SYS_dup3, streams[number], number, 0);
  /* The engine must not hold a lock or a port that LLVMFuzzerInitialize will want again. */
  for (int number = STREAMS; number < DESCRIPTORS; number++)
    if (descriptors[number].revents & POLLNVAL) syscall(SYS_fcntl, number, F_SETFD, FD_CLOEXEC);
}
