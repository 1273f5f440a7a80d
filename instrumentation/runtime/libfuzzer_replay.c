/* Running given inputs as libFuzzer does: with its limits and exit codes, and the report lines that
 * ClusterFuzz and other tools look for. The engine also has each of its findings reported in this way. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "../stack_walk.h"
#include "harness.h"

FF_OPTIONAL void __tsan_init(void);
FF_OPTIONAL int __sanitizer_acquire_crash_state(void);
FF_OPTIONAL void __msan_scoped_enable_interceptor_checks(void),
    __msan_scoped_disable_interceptor_checks(void);

enum { OUT_OF_MEMORY_EXIT = 71, USUAL_TIMEOUT_S = 1200, SPARE_STACK_BYTES = 256 << 10 };

static long timeout_s, malloc_limit_mb, repeats, max_length, error_exit, timeout_exit, executed;
static bool checks_leaks;
static int own_stderr = STDERR_FILENO; /* the target's may be closed */
static pid_t own_process;

static _Noreturn void end_report(bool in_handler, int code, const char *summary) FF_DRIVER_FRAME(end_report);
static void on_signal(int number, siginfo_t *details, void *context) FF_DRIVER_FRAME(on_signal);
static void on_alarm(int number) FF_DRIVER_FRAME(on_alarm);
static void on_exit_call(void) FF_DRIVER_FRAME(on_exit_call);
static void on_overwritten_input(void) FF_DRIVER_FRAME(on_overwritten_input);
static void on_resident_memory(long used_mb, long limit_mb) FF_DRIVER_FRAME(on_resident_memory);
static void on_malloc(const volatile void *block, size_t size) FF_DRIVER_FRAME(on_malloc);
static void __ff_run_as_libfuzzer(const char *path, const uint8_t *data, size_t size)
    FF_DRIVER_FRAME(run_as_libfuzzer);

/* Not dprintf, which allocates: the heap may be corrupt, or locked by the code that failed. */
#define REPORT(...)                                        \
  (snprintf(report_line, sizeof report_line, __VA_ARGS__), \
   syscall(SYS_write, own_stderr, report_line, strlen(report_line)))
#define FAIL(in_handler, code, summary, format, ...)                         \
  (REPORT("==%d== ERROR: libFuzzer: " format "\n", getpid(), ##__VA_ARGS__), \
   end_report(in_handler, code, summary))

/* gcc's UBSan sets itself up only at its first error, and faults if it is asked for a stack before.
 */
static bool sanitizer_prints_stacks(void) {
#ifdef __clang__
  return ff_has_sanitizer();
#else
  return __lsan_do_recoverable_leak_check || __tsan_init;
#endif
}

static _Noreturn void end_report(bool in_handler, int code, const char *summary) {
  static const struct itimerval never;
  setitimer(ITIMER_REAL, &never, NULL), setitimer(ITIMER_PROF, &never, NULL);
  dup2(own_stderr, STDERR_FILENO);
  sanitizer_prints_stacks() ? __sanitizer_print_stack_trace() : __ff_print_named_stack(in_handler);
  REPORT("SUMMARY: libFuzzer: %s\n", summary);
  _exit(code);
}

static void on_signal(int number, siginfo_t *details, void *context) {
  /* A sanitizer that has made its own report may end by aborting. */
  if (__sanitizer_acquire_crash_state && !__sanitizer_acquire_crash_state()) raise(number);
  examine_fault(number, details, context);
  FAIL(true, error_exit, "deadly signal", "deadly signal");
}

static void on_alarm(int number) {
  (void)number;
  if (ff_in_input)
    FAIL(true, timeout_exit, "timeout", "timeout after %ld seconds", ff_flag("timeout", USUAL_TIMEOUT_S));
}

static void on_exit_call(void) {
  if (ff_in_input && getpid() == own_process)
    FAIL(false, error_exit, "fuzz target exited", "fuzz target exited");
}

static void on_overwritten_input(void) {
  FAIL(false, error_exit, "overwrites-const-input", "fuzz target overwrites its const input");
}

static void on_resident_memory(long used_mb, long limit_mb) {
  FAIL(true, OUT_OF_MEMORY_EXIT, "out-of-memory", "out-of-memory (used: %ldMb; limit: %ldMb)", used_mb,
       limit_mb);
}

static void on_malloc(const volatile void *block, size_t size) {
  (void)block;
  if (ff_in_input && (long)(size >> 20) >= malloc_limit_mb)
    FAIL(false, OUT_OF_MEMORY_EXIT, "out-of-memory", "out-of-memory (malloc(%zu))", size);
}

static void on_free(const volatile void *block) { (void)block; }

static void watch_signals(void) {
  static stack_t spare;
  if (!sigaltstack(NULL, &spare) && spare.ss_flags & SS_DISABLE) {
    spare = (stack_t){ff_map_apart(SPARE_STACK_BYTES, MAP_PRIVATE | MAP_ANONYMOUS, -1), 0, SPARE_STACK_BYTES};
    sigaltstack(&spare, NULL);
  }
  static const char *const flags[] = {
      [SIGSEGV] = "handle_segv", [SIGBUS] = "handle_bus",   [SIGFPE] = "handle_fpe",
      [SIGILL] = "handle_ill",   [SIGTRAP] = "handle_trap", [SIGABRT] = "handle_abrt"};
  static struct sigaction ours = {.sa_sigaction = on_signal,
                                  .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER},
                          alarm_action = {.sa_handler = on_alarm, .sa_flags = SA_RESTART}, theirs;
  for (const int *number = fault_signals; number < fault_signals + FAULT_SIGNAL_COUNT; number++)
    if (ff_flag(flags[*number], 1) && !sigaction(*number, NULL, &theirs) && theirs.sa_handler == SIG_DFL)
      sigaction(*number, &ours, NULL);
  if (timeout_s > 0) sigaction(SIGALRM, &alarm_action, NULL);
}

static void close_streams(long mask) {
  int null = mask ? open("/dev/null", O_WRONLY) : -1;
  if (mask & 1) dup2(null, STDOUT_FILENO);
  if (!(mask & 2)) return;
  own_stderr = dup(STDERR_FILENO);
  if (ff_has_sanitizer()) __sanitizer_set_report_fd((void *)(intptr_t)own_stderr);
  dup2(null, STDERR_FILENO);
}

static long now_ms(void) {
  static struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void __ff_run_as_libfuzzer(const char *path, const uint8_t *data, size_t size) {
  static struct itimerval limit;
  limit.it_value.tv_sec = timeout_s;
  long began_ms = now_ms();
  REPORT("Running: %s\n", path);
  ff_unfreed = 0;
  for (long run = 0; run < repeats; run++, executed++) {
    if (timeout_s > 0) setitimer(ITIMER_REAL, &limit, NULL);
    if (__msan_scoped_enable_interceptor_checks) __msan_scoped_enable_interceptor_checks();
    __ff_run_input(data, max_length > 0 && size > (size_t)max_length ? (size_t)max_length : size);
    if (__msan_scoped_disable_interceptor_checks) __msan_scoped_disable_interceptor_checks();
    if (getpid() != own_process) _exit(0);
  }
  if (checks_leaks && ff_unfreed > 0 && __lsan_do_recoverable_leak_check()) {
    REPORT("INFO: -detect_leaks=0 turns this check off.\n");
    _exit(error_exit);
  }
  REPORT("Executed %s in %ld ms\n", path, now_ms() - began_ms);
}

void ff_watch_as_libfuzzer(void) {
  long resident_limit_mb = ff_flag("rss_limit_mb", 2048);
  malloc_limit_mb = ff_flag("malloc_limit_mb", 0) ? ff_flag("malloc_limit_mb", 0) : resident_limit_mb;
  error_exit = ff_flag("error_exitcode", 77);
  own_process = getpid();
  atexit(on_exit_call);
  ff_on_overwritten_input = on_overwritten_input;
  if (resident_limit_mb > 0) ff_limit_resident_memory(resident_limit_mb, on_resident_memory);
  if (malloc_limit_mb > 0 && __sanitizer_install_malloc_and_free_hooks)
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
}

_Noreturn void __ff_replay_as_libfuzzer(int argc, char **argv) {
  const char *engines_timeout = ff_flagged_count ? getenv("FUZZER_REPORT_TIMEOUT") : NULL;
  timeout_s = engines_timeout ? atol(engines_timeout) : ff_flag("timeout", USUAL_TIMEOUT_S);
  repeats = engines_timeout || ff_flag("runs", 1) < 1 ? 1 : ff_flag("runs", 1);
  max_length = ff_flag("max_len", 0);
  timeout_exit = ff_flag("timeout_exitcode", 70);
  checks_leaks = ff_flag("detect_leaks", 1) && __lsan_do_recoverable_leak_check;

  close_streams(ff_flag("close_fd_mask", 0));
  watch_signals();
  ff_watch_as_libfuzzer();
  if (checks_leaks) ff_count_allocations();

  if (__ff_replay_named(argc, argv, __ff_run_as_libfuzzer)) _exit(1);
  REPORT("NOTE: fuzzing was not performed: only the given inputs were run.\n");
  if (!engines_timeout && ff_flag("print_final_stats", 0))
    REPORT("stat::number_of_executed_units: %ld\n", executed);
  exit(0);
}
