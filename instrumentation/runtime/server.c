/* The fork server: holds the target at its fork point and forks a runner whenever the fuzzer asks. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "runtime.h"

static volatile pid_t runner;
static ff_main *entered_main; /* not null if main is the fork point */

/* Ends the runner and all that it forked. SIGTERM means that the fuzzer is gone, perhaps by kill -9. */
static void end_runner(int signal_number) {
  if (runner > 0) kill(-runner, SIGKILL);
  if (signal_number != SIGTERM) return;
  const struct ff_control *control = __ff_copy.process->control;
  if (*control->input_folder) {
    if (runner > 0) waitpid(runner, NULL, 0);
    unlink(control->input_path);
    rmdir(control->input_folder);
  }
  kill(0, SIGKILL);
}

static uint32_t count_threads(void) {
  static struct stat tasks;
  return stat("/proc/self/task", &tasks) ? 1 : (uint32_t)tasks.st_nlink - 2;
}

static sighandler_t handler_of(int signal_number) {
  static struct sigaction action;
  sigaction(signal_number, NULL, &action);
  return action.sa_handler;
}

/* Gets a harness's slow first call done once, for all later runners. If it starts threads, which would not
 * survive the fork, or takes our signals, the server ends instead, and the fuzzer starts a cold one. */
static void warm_up(struct ff_process *process) {
  if (!process->control->warm_up || !process->run_input) return;
  pid_t server = getpid();
  process->run_input(process->control->warm_up_input, process->control->warm_up_size);
  process->run_input = NULL;
  process->feedback->closer = 0;
  fflush(NULL);
  bool has_signals = handler_of(SIGTERM) == end_runner && handler_of(FF_END_RUNNER_SIGNAL) == end_runner &&
                     handler_of(SIGCHLD) == SIG_DFL;
  if (getpid() != server || count_threads() > 1 || !has_signals) _exit(1);
}

/* Returns in the runner. */
static void fork_runners(struct ff_process *process) {
  struct ff_feedback *feedback = process->feedback;
  pid_t server = getpid();
  for (;;) {
    while (ff_load(&process->control->spawns) == feedback->deaths)
      ff_wait(&process->control->spawns, feedback->deaths, NULL);
    ff_sync_distance_bounds(process);
    warm_up(process);
    runner = fork();
    if (runner < 0) _exit(1);
    if (!runner) {
      setpgid(0, 0);
      ff_die_with_parent(SIGKILL, server);
      feedback->runner_pid = getpid();
      return;
    }
    setpgid(runner, runner);
    /* The group is killed while its leader is still a zombie, so that its number cannot have been reused. */
    static siginfo_t ended;
    while (waitid(P_PID, runner, &ended, WEXITED | WNOWAIT) && errno == EINTR) continue;
    kill(-runner, SIGKILL);
    pid_t zombie = runner;
    feedback->runner_pid = runner = 0;
    int status = 0;
    waitpid(zombie, &status, 0);
    feedback->status = status;
    __atomic_add_fetch(&feedback->deaths, 1, __ATOMIC_RELEASE);
    ff_signal(&feedback->events);
  }
}

void ff_serve(uint32_t extra_style) {
  struct ff_process *process = __ff_copy.process;
  if (!process) return;
  process->feedback->style |= extra_style;
  if (process->serving) return;
  process->serving = true;
  int their_errno = errno;
  process->style = ff_style();
  fflush(NULL);
  ff_watch_faults();

  static struct sigaction on_end = {.sa_handler = end_runner}, by_default, their_end, their_kill, their_child;
  static sigset_t our_signals, their_mask;
  sigaddset(&our_signals, SIGTERM);
  sigaddset(&our_signals, FF_END_RUNNER_SIGNAL);
  sigaction(SIGTERM, &on_end, &their_end);
  sigaction(FF_END_RUNNER_SIGNAL, &on_end, &their_kill);
  sigaction(SIGCHLD, &by_default, &their_child);
  sigprocmask(SIG_UNBLOCK, &our_signals, &their_mask);
  ff_die_with_parent(SIGTERM, getppid());

  process->feedback->style |= process->style;
  process->feedback->threads = count_threads();
  process->feedback->server_pid = getpid();
  ff_signal(&process->feedback->events);
  fork_runners(process);

  sigaction(SIGTERM, &their_end, NULL);
  sigaction(FF_END_RUNNER_SIGNAL, &their_kill, NULL);
  sigprocmask(SIG_SETMASK, &their_mask, NULL);
  if (!(process->style & (FF_STYLE_HARNESS | FF_STYLE_LOOP))) {
    if (entered_main && their_child.sa_handler == SIG_DFL) ff_snapshot_loop(process, entered_main);
    ff_fork_for_each_input(process);
  }
  if (their_child.sa_handler != SIG_DFL) sigaction(SIGCHLD, &their_child, NULL);
  errno = their_errno;
}

/* Called first thing by an instrumented `main`, or else just before it. */
void __ff_enter_main(ff_main *main_function) {
  entered_main = main_function;
  if (!__ff_copy.process->serving && !(ff_style() & (FF_STYLE_DEFERRED | FF_STYLE_HARNESS))) ff_serve(0);
  errno = 0; /* as C promises, whatever our own calls have left there */
}
