#include "target.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "havoc.h"

enum {
  MS = 1000000,
  MEMORY_CHECK_MS = 20,
  DEATH_WAIT_MS = 10000,
  LONGEST_NAP_MS = 50,
  MAX_IDLE_DEATHS = 8,
  PROGRAMS_PER_RUNNER = 256
};

uint64_t ff_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

bool ff_target_open(struct ff_target *target, const char *input_path, uint32_t max_input) {
  target->descriptor = memfd_create("frontier-fuzzer", MFD_CLOEXEC);
  if (target->descriptor < 0) return false;
  struct ff_shared *shared =
      ftruncate(target->descriptor, sizeof *shared)
          ? MAP_FAILED
          : mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, target->descriptor, 0);
  if (shared == MAP_FAILED) {
    close(target->descriptor);
    return false;
  }
  target->shared = shared;
  shared->control.protocol = FF_PROTOCOL;
  shared->control.max_input = max_input;
  snprintf(shared->control.input_path, sizeof shared->control.input_path, "%s", input_path);
  target->counters = shared->feedback.counters;
  target->edges = shared->feedback.edges;
  target->edge_offsets = shared->feedback.edge_offsets;
  target->runner_seen = shared->control.runner_seen;
  return true;
}

void ff_target_close(struct ff_target *target) {
  if (!target->shared) return;
  munmap(target->shared, sizeof *target->shared);
  close(target->descriptor);
  target->shared = NULL;
}

void ff_target_reset(struct ff_target *target, bool fork_early) {
  struct ff_control *control = &target->shared->control;
  ff_restore_feedback(target);
  control->spawns = control->requests = 0;
  control->fork_early = fork_early;
  control->bounds_version++;
  target->runner_alive = target->lost = false;
}

static const char *proc_of(const struct ff_target *target) { return *target->proc ? target->proc : "/proc"; }

/* Returns 0, or -1 if the server is gone. */
static int signal_server(const struct ff_target *target, int signal_number) {
  if (target->server <= 0) return -1; /* to kill(), such numbers mean whole groups of processes */
  if (!*target->proc) return kill(target->server, signal_number);
  char path[128];
  snprintf(path, sizeof path, "%s/%d", target->proc, target->server);
  int process = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (process < 0) return -1;
  int result = (int)syscall(SYS_pidfd_send_signal, process, signal_number, NULL, 0);
  close(process);
  return result;
}

static bool process_ended(const struct ff_target *target) {
  siginfo_t ended = {0};
  return waitid(P_PID, target->process, &ended, WEXITED | WNOHANG | WNOWAIT) || ended.si_pid ||
         (target->server && signal_server(target, 0));
}

static void nap(const struct ff_target *target, uint32_t events_seen, uint32_t limit_ms) {
  ff_wait(&target->shared->feedback.events, events_seen, &(struct timespec){.tv_nsec = (long)limit_ms * MS});
}

static bool interrupted(const struct ff_target *target) { return target->interrupt && *target->interrupt; }

/* Replaces the path in `text` with the start of that file, or with nothing. Returns the length. */
static size_t read_in_place(char *text, size_t room) {
  int descriptor = open(text, O_RDONLY | O_CLOEXEC);
  ssize_t size = descriptor < 0 ? 0 : read(descriptor, text, room - 1);
  if (descriptor >= 0) close(descriptor);
  text[size < 0 ? 0 : size] = 0;
  return size < 0 ? 0 : size;
}

static bool server_is_stopped(const struct ff_target *target) {
  char text[128];
  snprintf(text, sizeof text, "%s/%d/stat", proc_of(target), target->server);
  read_in_place(text, sizeof text);
  const char *after_name = strrchr(text, ')');
  return after_name && after_name[1] && after_name[2] == 'T';
}

/* Measures the time in which the target could run. A nap that lasts far too long means that we were stopped
 * ourselves or that the machine slept. An input cannot stop its server, so that is a user's doing too. */
struct stopwatch {
  uint64_t read_ns, paused_ns;
};

static uint64_t running_time(struct stopwatch *watch, const struct ff_target *target) {
  uint64_t now_ns = ff_now_ns(), lap_ns = now_ns - watch->read_ns;
  if (lap_ns > (uint64_t)LONGEST_NAP_MS * MS || (target->server > 0 && server_is_stopped(target)))
    watch->paused_ns += lap_ns;
  watch->read_ns = now_ns;
  return now_ns - watch->paused_ns;
}

bool ff_target_await_server(struct ff_target *target, uint32_t limit_ms) {
  const struct ff_feedback *feedback = &target->shared->feedback;
  target->server = 0;
  struct stopwatch watch = {ff_now_ns(), 0};
  for (uint64_t end = watch.read_ns + (uint64_t)limit_ms * MS;
       running_time(&watch, target) < end && !process_ended(target) && !interrupted(target);) {
    uint32_t events = ff_load(&feedback->events);
    if ((target->server = feedback->server_pid) > 0) break;
    nap(target, events, 5);
  }
  return ff_read_hello(target);
}

static bool runner_died(const struct ff_target *target) {
  return ff_load(&target->shared->feedback.deaths) == target->shared->control.spawns;
}

void ff_target_end_runner(struct ff_target *target) {
  if (!target->runner_alive || target->lost) return;
  target->runner_alive = false;
  for (uint64_t end = ff_now_ns() + (uint64_t)DEATH_WAIT_MS * MS;;) {
    uint32_t events = ff_load(&target->shared->feedback.events);
    if (runner_died(target)) return;
    if (process_ended(target) || ff_now_ns() > end) break;
    signal_server(target, FF_END_RUNNER_SIGNAL);
    nap(target, events, 20);
  }
  target->lost = true;
}

static uint32_t resident_mb(const struct ff_target *target) {
  const struct ff_feedback *feedback = &target->shared->feedback;
  char text[128];
  snprintf(text, sizeof text, "%s/%d/statm", proc_of(target),
           feedback->program_pid ? feedback->program_pid : feedback->runner_pid);
  read_in_place(text, sizeof text);
  unsigned long resident = 0, shared = 0;
  sscanf(text, "%*u %lu %lu", &resident, &shared);
  return (resident - shared) * sysconf(_SC_PAGESIZE) >> 20;
}

static bool check_is_due(struct ff_target *target, uint64_t now_ns) {
  if (now_ns - target->memory_checked_ns < (uint64_t)MEMORY_CHECK_MS * MS) return false;
  target->memory_checked_ns = now_ns;
  return true;
}

static bool over_memory(struct ff_target *target, uint32_t limit_mb) {
  uint32_t used_mb = resident_mb(target);
  if (used_mb > target->peak_mb) target->peak_mb = used_mb;
  return target->limit_mb && used_mb > limit_mb;
}

/* Some dozens, alive or never waited for. */
static bool runner_has_many_children(const struct ff_target *target) {
  int runner = target->shared->feedback.runner_pid;
  char text[256];
  snprintf(text, sizeof text, "%s/%d/task/%d/children", proc_of(target), runner, runner);
  return read_in_place(text, sizeof text) > sizeof text / 2;
}

/* Whether to replace the runner because its inputs have leaked memory or processes. It is checked between
 * inputs, and at half the memory limit, so that no single input is blamed. A runner that forks for each input
 * cannot count the processes left behind, so it is replaced at fixed intervals. */
static bool needs_restart(struct ff_target *target, uint64_t now_ns) {
  bool restores = target->shared->control.snapshot_mode && !target->shared->feedback.snapshot_refusal;
  if (!restores && !(target->style & (FF_STYLE_HARNESS | FF_STYLE_LOOP)))
    return target->runner_inputs >= PROGRAMS_PER_RUNNER;
  if (target->log && target->log_size > target->log_room / 2) return true;
  if (now_ns - target->wear_checked_ns < (uint64_t)MEMORY_CHECK_MS * MS) return false;
  target->wear_checked_ns = now_ns;
  bool has_grown = over_memory(target, target->limit_mb / (target->may_fill_memory ? 1 : 2));
  target->outgrew_memory |= has_grown;
  return has_grown || runner_has_many_children(target);
}

static enum ff_outcome after_death(struct ff_target *target) {
  const struct ff_feedback *feedback = &target->shared->feedback;
  target->runner_alive = false;
  target->status = feedback->forwarded_status ? feedback->forwarded_status : feedback->status;
  if (feedback->delivery_errno) return FF_LOST;
  if (!feedback->running) return ++target->idle_deaths > MAX_IDLE_DEATHS ? FF_LOST : FF_HALTED;
  if (feedback->out_of_memory) return FF_OUT_OF_MEMORY;
  target->exited = WIFEXITED(target->status) && target->style & FF_STYLE_HARNESS;
  return WIFSIGNALED(target->status) ? FF_CRASHED : FF_COMPLETED;
}

/* Only a bug writes there. The cursor cannot be trusted, so the batch's last input stands for all. */
static enum ff_outcome after_corruption(struct ff_target *target, uint32_t count) {
  target->shm_corrupted = target->lost = true;
  target->cursor = count - 1;
  target->status = target->idle_deaths = 0;
  return FF_CRASHED;
}

/* No signal or timer of the target's is involved, so one that blocks or handles SIGALRM still times out. */
static enum ff_outcome watch(struct ff_target *target, struct stopwatch *stopwatch, uint64_t deadline_ns) {
  uint64_t since_ns = stopwatch->read_ns;
  struct ff_feedback *feedback = &target->shared->feedback;
  struct ff_control *control = &target->shared->control;
  /* The other variants are slower, and only run inputs that the fast one has finished. */
  uint64_t timeout_ms = (uint64_t)target->timeout_ms * (control->variant == FF_FAST ? 1 : 4);
  uint32_t tick_ms = ff_min(2 + target->timeout_ms / 4, MEMORY_CHECK_MS), watched = target->cursor;
  uint32_t was_running = 1;
  for (bool napped = false;; napped = true) {
    uint32_t events = ff_load(&feedback->events);
    if (ff_load(&feedback->served) == control->requests)
      return feedback->stop == FF_STOP_INSPECT ? FF_COMPLETED
             : feedback->stop == FF_STOP_END   ? FF_FINISHED
                                               : FF_HALTED;
    if (runner_died(target)) return after_death(target);
    if (napped) {
      uint64_t now_ns = running_time(stopwatch, target);
      uint32_t cursor = ff_load(&feedback->cursor), running = ff_load(&feedback->running);
      if (cursor != watched || running != was_running)
        watched = cursor, was_running = running, since_ns = now_ns;
      if (process_ended(target) || !ff_feedback_is_intact(target)) return FF_LOST;
      if (deadline_ns && stopwatch->read_ns > deadline_ns) control->halt = 1;
      /* Time before the first input is the target's start-up, which gets longer. */
      bool late = now_ns - since_ns > (running ? timeout_ms : target->start_limit_ms) * MS;
      bool bloated = !late && running && check_is_due(target, stopwatch->read_ns) &&
                     over_memory(target, target->limit_mb);
      if (late || bloated || interrupted(target)) {
        ff_target_end_runner(target);
        if (late && !running) return target->idle_deaths++, FF_LOST;
        /* The input may have ended while we were deciding. */
        if (!feedback->running || feedback->cursor != cursor || !(late || bloated)) return FF_HALTED;
        /* A large process that has crashed takes a while to go. */
        if (feedback->fault.kind[0] && feedback->fault.signal && !feedback->fault.handled) {
          target->status = feedback->fault.signal & 0x3f;
          return feedback->out_of_memory ? FF_OUT_OF_MEMORY : FF_CRASHED;
        }
        return late ? FF_HUNG : FF_OUT_OF_MEMORY;
      }
    }
    nap(target, events, tick_ms);
  }
}

static void log_inputs(struct ff_target *target, uint32_t first, uint32_t end) {
  const struct ff_control *control = &target->shared->control;
  for (const struct ff_slot *slot = control->slots + first; slot < control->slots + end; slot++) {
    if (target->log_size + 4 + slot->size > target->log_room) return;
    ff_put(target->log + target->log_size, 4, false, slot->size);
    memcpy(target->log + target->log_size + 4, control->arena + slot->offset, slot->size);
    target->log_size += 4 + slot->size;
  }
}

void ff_want_leaks(struct ff_target *target, uint8_t inputs) {
  struct ff_control *control = &target->shared->control;
  if (!control->count_allocations) ff_target_end_runner(target);
  control->count_allocations = true;
  memset(control->wanted_leaks + 1, inputs, FF_LEAK_CLASSES - 1);
}

enum ff_outcome ff_target_run(struct ff_target *target, uint32_t first, uint32_t count,
                              enum ff_variant variant, enum ff_inspect inspect, uint64_t deadline_ns) {
  struct ff_feedback *feedback = &target->shared->feedback;
  struct ff_control *control = &target->shared->control;
  uint64_t start_ns = ff_now_ns();
  if (target->runner_alive && (runner_died(target) || needs_restart(target, start_ns)))
    ff_target_end_runner(target);
  target->cursor = first;
  target->exited = target->fault.kind[0] = 0;
  if (target->lost) return FF_LOST;

  feedback->cursor = first;
  feedback->running = feedback->forwarded_status = feedback->out_of_memory = feedback->unfreed = 0;
  feedback->delivery_errno = feedback->fault.kind[0] = feedback->fault.handled = feedback->failed_allocation =
      0;
  feedback->served = control->requests;
  control->count = count;
  control->variant = variant;
  control->inspect = inspect;
  control->halt = 0;
  ff_signal(&control->requests);
  if (!target->runner_alive) {
    target->runner_alive = true;
    feedback->program_pid = target->runner_inputs = target->log_size = 0;
    ff_restore_modules(target);
    ff_signal(&control->spawns);
  }
  struct stopwatch stopwatch = {start_ns, 0};
  enum ff_outcome outcome = watch(target, &stopwatch, deadline_ns);
  uint64_t end_ns = ff_now_ns();
  if (end_ns - stopwatch.read_ns > (uint64_t)LONGEST_NAP_MS * MS) end_ns = stopwatch.read_ns + MS;
  target->run_ns = end_ns - start_ns - stopwatch.paused_ns;
  target->rejected = feedback->rejected;
  target->unfreed = feedback->unfreed % FF_LEAK_CLASSES;
  if (!ff_read_feedback(target)) return after_corruption(target, count);
  uint32_t cursor = feedback->cursor, last = outcome <= FF_HALTED ? count : count - 1;
  target->cursor = outcome == FF_FINISHED ? count : cursor < first ? first : ff_min(cursor, last);
  uint32_t finished = target->cursor + (outcome == FF_COMPLETED && target->runner_alive);
  target->runner_inputs += finished - first;
  if (target->log && !control->mutate_seed) log_inputs(target, first, finished);
  if (outcome == FF_COMPLETED && feedback->failed_allocation && !feedback->fault.handled)
    outcome = FF_OUT_OF_MEMORY, target->exited = false, target->status = SIGABRT;
  ff_read_fault(target, outcome);
  if ((outcome != FF_HALTED && outcome != FF_LOST) || target->cursor > first) target->idle_deaths = 0;
  target->lost |= outcome == FF_LOST;
  return outcome;
}
