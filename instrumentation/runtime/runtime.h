/* What the parts of the runtime share.
 *
 * Every executable and shared library gets its own hidden copy of the runtime, so none exports or lacks a
 * symbol. The copies find one another through an ELF note and share one `ff_process`, which is mapped once
 * and never freed. Outside the fuzzer there is no `ff_process`, and the runtime does nothing unasked.
 *
 * This code is not sanitized, and a sanitizer's wrappers would distrust memory that it wrote. So it makes raw
 * system calls, and keeps what it passes to libc in static storage. */
#ifndef FF_RUNTIME_H
#define FF_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>

#include "../protocol.h"

/* Defined by a sanitizer or by the user, possibly in another module, or not at all. */
#define FF_OPTIONAL __attribute__((weak, visibility("default")))
FF_OPTIONAL void __sanitizer_print_stack_trace(void);

/* The pass emits one for each function, in the section `ff_functions`. */
struct ff_function {
  uint8_t *counters, *edges;
  uint64_t *distance_bounds; /* private, so that the fast variant reaches them without a register */
  uint64_t *shared_bounds;
  uint64_t key;
  uint32_t counter_count, edge_count, site_count, first_site;
};

/* One copy of the runtime. */
struct ff_copy {
  struct ff_process *process;
  struct ff_copy *next;
  struct ff_function *functions, *functions_end;
  uint8_t *variant;
  uintptr_t base;  /* where the module is loaded */
  uint32_t module; /* its index in the shared table */
  /* Addresses of weak symbols: not null where this module uses the feature. */
  const void *has_main, *harness, *loop, *deferred, *buffer;
};

struct ff_process {
  struct ff_feedback *feedback;
  const struct ff_control *control;
  struct ff_copy *copies;
  uint32_t style, bounds_version;
  bool serving, in_batch, warm;
  int (*run_input)(const uint8_t *data, size_t size); /* a harness's; null once the server is warmed up */
  const uint8_t *input; /* in shared memory; valid until the next ff_next_input */
  size_t input_size;
};

extern struct ff_copy __ff_copy;

/* modules.c */
extern pid_t ff_loaded_by; /* the process that loaded this module, and not one forked from it */
uint32_t ff_style(void);
void *ff_map_apart(size_t size, int flags, int descriptor);
void ff_sync_distance_bounds(struct ff_process *process);

/* server.c. Returns in a process that is to run inputs. Does nothing outside the fuzzer or a second time. */
void ff_serve(uint32_t extra_style);

/* runner.c. Ends the previous input, if any, and waits for the next. */
void ff_next_input(struct ff_process *process);
void ff_end_input(struct ff_process *process);
void ff_deliver_input(const struct ff_process *process);
void ff_fork_for_each_input(struct ff_process *process);

/* snapshot_mode.c. Returns only if snapshot mode is not wanted. */
typedef int ff_main(int argc, char **argv, char **environment);
void ff_snapshot_loop(struct ff_process *process, ff_main *main_function);

/* fuzzer_mutate.c */
void ff_seed_fuzzer_mutate(unsigned seed);

/* faults.c */
void ff_watch_faults(void);
void ff_limit_resident_memory(long limit_mb);
void __ff_note_exit(void);
void ff_die_with_parent(int signal_number, long parent);

#endif
