/* Works through a batch inside the target, and wakes the fuzzer only for an input that may matter. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "../../native/coverage.h"
#include "runtime.h"

static void hand_back(struct ff_process *process, enum ff_stop stop) {
  struct ff_feedback *feedback = process->feedback;
  process->in_batch = false;
  feedback->stop = stop;
  __atomic_store_n(&feedback->served, process->control->requests, __ATOMIC_RELEASE);
  ff_signal(&feedback->events);
}

static void await_batch(struct ff_process *process) {
  const struct ff_control *control = process->control;
  struct ff_feedback *feedback = process->feedback;
  for (uint32_t seen; (seen = ff_load(&control->requests)) == feedback->served;)
    ff_wait(&control->requests, seen, NULL);
  process->in_batch = true;
  for (const struct ff_copy *copy = process->copies; copy; copy = copy->next)
    *copy->variant = control->variant;
  ff_sync_distance_bounds(process);
  if (process->warm) return;
  /* What ran between the fork and the first input belongs to no input. */
  process->warm = true;
  ff_collect(process);
  memset(feedback->counters, 0, feedback->counter_count);
}

void ff_pause_coverage(struct ff_feedback *feedback) {
  memcpy(feedback->paused_counters, feedback->counters, feedback->counter_count);
  if (__ff_variant == FF_FULL) memcpy(feedback->paused_edges, feedback->edges, feedback->edge_count);
  feedback->coverage_paused = 1;
}

void ff_resume_coverage(struct ff_feedback *feedback) {
  if (!feedback->coverage_paused) return;
  memcpy(feedback->counters, feedback->paused_counters, feedback->counter_count);
  if (__ff_variant == FF_FULL) memcpy(feedback->edges, feedback->paused_edges, feedback->edge_count);
  feedback->coverage_paused = 0;
}

void ff_end_input(struct ff_process *process) {
  const struct ff_control *control = process->control;
  struct ff_feedback *feedback = process->feedback;
  if (!process->in_batch || !feedback->running) return;
  feedback->running = 0;
  ff_collect(process);
  ff_resume_coverage(feedback);
  if (control->hash_patterns)
    feedback->patterns[feedback->cursor % FF_MAX_BATCH] =
        ff_pattern_hash(feedback->counters, feedback->counter_count);
  bool wanted = control->inspect == FF_INSPECT_ALL || feedback->closer || feedback->fault.handled ||
                feedback->failed_allocation || control->wanted_leaks[feedback->unfreed % FF_LEAK_CLASSES];
  if (control->inspect == FF_INSPECT_NONE) {
    feedback->fault.handled = feedback->failed_allocation = false;
  } else if (feedback->rejected && !wanted) {
    memset(feedback->counters, 0, feedback->counter_count);
  } else if (wanted || ff_sweep(feedback->counters, control->runner_seen, feedback->counter_count)) {
    hand_back(process, FF_STOP_INSPECT);
    return;
  }
  if (++feedback->cursor >= control->count)
    hand_back(process, FF_STOP_END);
  else if (ff_load(&control->halt))
    hand_back(process, FF_STOP_HALTED);
}

void ff_next_input(struct ff_process *process) {
  ff_end_input(process);
  if (!process->in_batch) await_batch(process);
  struct ff_slot slot = process->control->slots[process->feedback->cursor % FF_MAX_BATCH];
  process->input = process->control->arena + slot.offset;
  process->input_size = slot.size;
  process->feedback->rejected = process->feedback->coverage_paused = 0;
  if (process->coverage_off) ff_pause_coverage(process->feedback);
  process->feedback->running = 1;
}

/* The file is opened anew each time, because the target may have deleted or replaced it. */
void ff_deliver_input(const struct ff_process *process) {
  if (process->style & FF_STYLE_BUFFER) return;
  const char *path = process->control->input_path;
  long descriptor = *path ? syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT, 0600) : STDIN_FILENO;
  /* The target may have made it read-only. */
  if (descriptor < 0 && errno == EACCES && !syscall(SYS_unlinkat, AT_FDCWD, path, 0))
    descriptor = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT, 0600);
  long written =
      descriptor < 0 ? -1 : syscall(SYS_pwrite64, descriptor, process->input, process->input_size, 0L);
  if (written != (long)process->input_size) {
    process->feedback->delivery_errno = written < 0 ? errno : ENOSPC;
    _exit(1);
  }
  syscall(SYS_ftruncate, descriptor, process->input_size);
  if (*path)
    syscall(SYS_close, descriptor);
  else
    syscall(SYS_lseek, descriptor, 0L, SEEK_SET);
}

/* Returns in the process that runs one input. */
void ff_fork_for_each_input(struct ff_process *process) {
  pid_t runner = getpid();
  for (;;) {
    ff_next_input(process);
    ff_deliver_input(process);
    pid_t program = fork();
    if (!program) {
      ff_die_with_parent(SIGKILL, runner);
      return;
    }
    if (program < 0) _exit(1);
    process->feedback->program_pid = program;
    int status = 0;
    while (waitpid(program, &status, 0) < 0 && errno == EINTR) continue;
    process->feedback->program_pid = 0;
    if (WIFSIGNALED(status)) {
      process->feedback->forwarded_status = status;
      _exit(0);
    }
  }
}
