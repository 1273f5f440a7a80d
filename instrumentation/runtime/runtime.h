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

/* For a function that --wrap sends calls to. The linker refuses a hidden one if a library that it reads has
 * such a call, though that call is left as it is. */
#define FF_WRAPPER __attribute__((weak, visibility("protected")))
/* Defined by a sanitizer or by the user, possibly in another module, or not at all. */
#define FF_OPTIONAL __attribute__((weak, visibility("default")))
FF_OPTIONAL void __sanitizer_print_stack_trace(void), __sanitizer_set_report_fd(void *descriptor);
FF_OPTIONAL int __lsan_do_recoverable_leak_check(void);
FF_OPTIONAL int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                                          void (*on_free)(const volatile void *));
/* Every sanitizer has this function, and no_sanitizer.c does not. */
FF_OPTIONAL void __sanitizer_sandbox_on_notify(void *arguments);
static inline bool ff_has_sanitizer(void) { return __sanitizer_sandbox_on_notify; }

/* Defined in this module, or not at all. */
#define FF_LOCAL_WEAK __attribute__((weak, visibility("hidden")))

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
  uintptr_t base;        /* where the module is loaded */
  void (*collect)(void); /* if set, it must be called before the counters are read */
  /* Addresses of weak symbols: not null where this module uses the feature. */
  const void *has_main, *harness, *loop, *deferred, *buffer, *sancov_hooks, *starts_paused;
};

struct ff_process {
  struct ff_feedback *feedback;
  const struct ff_control *control;
  struct ff_copy *copies;
  uint32_t style, bounds_version;
  bool serving, in_batch, warm;
  bool coverage_off;                                  /* by __AFL_COVERAGE_OFF */
  int (*run_input)(const uint8_t *data, size_t size); /* a harness's; null once the server is warmed up */
  const uint8_t *input; /* in shared memory; valid until the next ff_next_input */
  size_t input_size;
  uintptr_t bases[FF_MAX_MODULES]; /* by the shared table's index: 1 more than where it is loaded, or 0 */
};

extern struct ff_copy __ff_copy;

/* In a shared library from gold, a missing hidden symbol is at the library's base address, not at null. */
#define ff_is_linked(symbol) ((uintptr_t)(symbol) && (uintptr_t)(symbol) != __ff_copy.base)

static inline void ff_collect(const struct ff_process *process) {
  for (const struct ff_copy *copy = process->copies; copy; copy = copy->next)
    if (copy->collect) copy->collect();
}

/* modules.c */
extern uint8_t __ff_variant, __ff_watched;
extern uint64_t __ff_allocation_limit;
extern pid_t ff_loaded_by; /* the process that loaded this module, and not one forked from it */
uint32_t ff_style(void);
bool ff_is_program(void); /* and not a shared library */
/* Null if there is no room, or if the file has been rebuilt. An empty path is the program's. */
const struct ff_module *ff_find_share(enum ff_module_kind kind, const char *path, uintptr_t base,
                                      uint32_t counters, uint32_t edges, uint32_t sites);
void ff_stay_loaded(const char *path);
void *ff_map_apart(size_t size, int flags, int descriptor);
void ff_sync_distance_bounds(struct ff_process *process);

/* sancov.c */
void ff_join_sancov(const char *path);

/* trace.c */
void __ff_trace_numbers(const struct ff_function *function, uint32_t local_site, uint64_t left,
                        uint64_t right);
void __ff_trace_bytes(const struct ff_function *function, uint32_t local_site, const uint8_t *left,
                      const uint8_t *right, uint64_t limit, enum ff_site_kind kind);

/* server.c. Returns in a process that is to run inputs. Does nothing outside the fuzzer or a second time. */
void ff_serve(uint32_t extra_style);
typedef int ff_main(int argc, char **argv, char **environment);
void __ff_enter_main(ff_main *main_function);

/* runner.c. Ends the previous input, if any, and waits for the next. */
void ff_next_input(struct ff_process *process);
void ff_end_input(struct ff_process *process);
void ff_deliver_input(const struct ff_process *process);
void ff_fork_for_each_input(struct ff_process *process);
void ff_pause_coverage(struct ff_feedback *feedback);
void ff_resume_coverage(struct ff_feedback *feedback);

/* snapshot_mode.c. Returns only if snapshot mode is not wanted. */
void ff_snapshot_loop(struct ff_process *process, ff_main *main_function);

/* faults.c */
void ff_watch_faults(void);
/* With no `on_excess`, the process reports it and aborts. */
void ff_limit_resident_memory(long limit_mb, void (*on_excess)(long used_mb, long limit_mb));
void __ff_allocation_too_large(uint64_t size);
bool ff_is_fault_signal(int number);
int ff_real_sigaction(int number, const struct sigaction *action, struct sigaction *old);
int __ff_sigaction(int number, const struct sigaction *action, struct sigaction *old);
sighandler_t __ff_signal(int number, sighandler_t handler),
    __ff_sysv_signal(int number, sighandler_t handler);
void __ff_note_exit(void);
void ff_die_with_parent(int signal_number, long parent);

#endif
