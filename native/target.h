/* The fuzzer's side of the protocol: runs a batch, and watches its time and memory.
 *
 * An `ff_target` owns its shared memory from ff_target_open to ff_target_close; the pointers in it are views
 * of that. Python starts and reaps the server process. */
#ifndef FF_TARGET_H
#define FF_TARGET_H

#include <stdbool.h>

#include "../instrumentation/protocol.h"

/* cffi: begin */
enum ff_outcome {
  FF_FINISHED,  /* every input ran */
  FF_HALTED,    /* the deadline came; `cursor` has not run */
  FF_COMPLETED, /* `cursor` ran to its end, and its maps are left to be read */
  FF_CRASHED,
  FF_HUNG,
  FF_OUT_OF_MEMORY,
  FF_LOST /* the server must be started again */
};

struct ff_target {
  struct ff_shared *shared;
  int descriptor;
  int process,
      server;    /* the process that Python started, and the server: the same unless a script is between */
  char proc[48]; /* if the target has process ids of its own: the path of its /proc */
  uint32_t timeout_ms, start_limit_ms, limit_mb;
  const volatile uint8_t *interrupt; /* if set and not 0, give up the batch */
  bool runner_alive, lost;
  bool shm_corrupted;     /* lost because it overwrote the shared memory; a crash with a status of 0 */
  uint32_t idle_deaths;   /* runners in a row that died with no input to blame */
  uint32_t runner_inputs; /* how many this runner has run */
  uint32_t peak_mb;       /* the most resident memory that a check has seen */
  bool may_fill_memory;   /* a runner is replaced at the memory limit, and not at half of it */
  bool outgrew_memory;    /* one has been replaced for that */
  uint64_t memory_checked_ns, wear_checked_ns;

  /* Of the last run. */
  uint32_t cursor;
  int status, delivery_errno;
  uint64_t run_ns;
  bool rejected; /* the harness returned -1 */
  bool exited;   /* it completed, but by an exit in a harness or by a fault that the program hid */
  uint8_t unfreed;
  struct ff_fault fault; /* empty unless it belongs to this ending */

  /* If `log` is set: every input that this runner has finished, packed. A runner ends at half the room. */
  uint8_t *log;
  size_t log_size, log_room;

  /* Copied from the shared memory, and checked. The table grows when it loads a library. */
  uint32_t protocol, style, threads, overflow, ran_program, wrote_input;
  uint32_t module_count, counter_count, edge_count, site_count;
  struct ff_module modules[FF_MAX_MODULES];

  uint8_t *counters, *edges, *runner_seen;
  uint32_t *edge_offsets;
};

struct ff_launch {
  const char *program, *cwd;
  char **argv, **environment;
  int streams[3];
  int shared; /* one more descriptor that the target inherits, or -1 */
};

/* spawn.c. The target leads a new session, and dies with the calling thread. Returns its id, or -errno. */
int ff_spawn(const struct ff_launch *launch);

bool ff_target_open(struct ff_target *target, const char *input_path, uint32_t max_input);
void ff_target_close(struct ff_target *target);
/* Call before each start of a server. Keeps `runner_seen`, the modules and any uncorrupted bounds. */
void ff_target_reset(struct ff_target *target, bool fork_early);
bool ff_target_await_server(struct ff_target *target, uint32_t limit_ms);
/* The next input starts from the fork point. */
void ff_target_end_runner(struct ff_target *target);
/* Has a harness count allocations, and hand back that many inputs for each number of blocks left over. */
void ff_want_leaks(struct ff_target *target, uint8_t inputs);
uint64_t ff_now_ns(void);
/* cffi: end */

/* Runs slots `first` to `count` - 1. A deadline of 0 is none. */
enum ff_outcome ff_target_run(struct ff_target *target, uint32_t first, uint32_t count,
                              enum ff_variant variant, enum ff_inspect inspect, uint64_t deadline_ns);

/* feedback.c. The readers copy the header into `target`, and return false if it is corrupted. */
bool ff_read_hello(struct ff_target *target);
bool ff_read_feedback(struct ff_target *target);
/* Copies the target's record of a fault, if it explains this outcome. */
void ff_read_fault(struct ff_target *target, enum ff_outcome outcome);
/* The part of the readers' check which also holds while an input runs. */
bool ff_feedback_is_intact(const struct ff_target *target);
/* The first needs the runner to be gone, and the second the server too. */
void ff_restore_modules(struct ff_target *target);
void ff_restore_feedback(struct ff_target *target);

static inline uint32_t ff_min(uint32_t a, uint32_t b) { return a < b ? a : b; }

#endif
