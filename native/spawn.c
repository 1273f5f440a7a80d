/* Starting a target. Python's subprocess cannot set a child's parent-death signal without forking the
 * interpreter, which is unsafe beside threads and slow. So this does what it does: vfork, then exec. */
#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "target.h"

/* Shares the caller's memory, so it may only make system calls. Returns only on failure. */
static void become_target(const struct ff_launch *launch, pid_t parent) {
  if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent || chdir(launch->cwd)) return;
  /* A limit of 1 also stops the kernel from piping a core dump to a helper, which would look like a hang. */
  struct rlimit core;
  getrlimit(RLIMIT_CORE, &core);
  core.rlim_cur = core.rlim_max != 0;
  setrlimit(RLIMIT_CORE, &core);
  int copies[3]; /* because one stream's source may be another's destination */
  for (int stream = 0; stream < 3; stream++)
    copies[stream] = fcntl(launch->streams[stream], F_DUPFD_CLOEXEC, 3);
  for (int stream = 0; stream < 3; stream++)
    if (dup2(copies[stream], stream) < 0) return;
  if (launch->shared > 3) syscall(SYS_close_range, 3, launch->shared - 1, 0);
  syscall(SYS_close_range, launch->shared < 3 ? 3 : launch->shared + 1, ~0u, 0);
  fcntl(launch->shared, F_SETFD, 0);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  sigprocmask(SIG_SETMASK, &(sigset_t){0}, NULL);
  execve(launch->program, launch->argv, launch->environment);
}

int ff_spawn(const struct ff_launch *launch) {
  sigset_t all, before; /* none of our handlers may run in the child */
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  volatile int failure = 0;
  pid_t parent = getpid(), child = vfork();
  if (!child) {
    become_target(launch, parent);
    failure = errno;
    _exit(127);
  }
  if (child < 0) failure = errno;
  if (child > 0 && failure) waitpid(child, NULL, 0);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return failure ? -failure : child;
}
