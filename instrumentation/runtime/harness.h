/* What the parts of a libFuzzer harness's driver share. Under the fuzzer, driver.c runs batches. Otherwise
 * as_libfuzzer.c acts on libFuzzer's flags, and if there are none replay.c replays the inputs. */
#ifndef FF_HARNESS_H
#define FF_HARNESS_H

#include "runtime.h"

FF_OPTIONAL void __msan_unpoison(const volatile void *start, size_t size);

/* A function that appears in a report's stack gets a C++ name like libFuzzer's. ClusterFuzz skips those when
 * it tells bugs apart, and would otherwise take every abort for the same bug. */
#define FF_DRIVER_FRAME(name) __asm__("_ZN6fuzzer6DriverEv." #name)

/* driver.c */
typedef int ff_harness(const uint8_t *data, size_t size);
/* LLVMFuzzerRunDriver itself. */
_Noreturn void __ff_drive(int *argc, char ***argv, ff_harness *harness) FF_DRIVER_FRAME(drive);
extern bool ff_in_input;
extern long ff_unfreed; /* the allocations less the frees, once `ff_count_allocations` has been called */
void ff_count_allocations(void);
/* If set, it is called when the harness has written to its input. */
extern void (*ff_on_overwritten_input)(void);
/* Calls the harness on a copy of `data`. */
int __ff_run_input(const uint8_t *data, size_t size) __asm__("_ZN6fuzzer6Fuzzer15ExecuteCallbackEv");

/* replay.c */
extern char **ff_first_arguments; /* as the process got them, less our own flags */
extern int ff_flagged_count;      /* of -replay=PATH */
/* Takes our own flags off the end of the arguments, before the harness sees them. */
void ff_drop_replay_flags(int *argc, char **argv);
/* Each input goes to `run`, with its path or else null. These two return the exit code. */
typedef void ff_replayer(const char *path, const uint8_t *data, size_t size);
int __ff_replay_named(int argc, char **argv, ff_replayer *run) FF_DRIVER_FRAME(replay_named);
int __ff_replay(int argc, char **argv) FF_DRIVER_FRAME(replay);
void ff_say(const char *before, const char *path, const char *after);

/* as_libfuzzer.c. Returns only if the command line has none of libFuzzer's flags. */
void __ff_act_as_libfuzzer(int argc, char **argv) FF_DRIVER_FRAME(act);
/* The last value of one of libFuzzer's flags. */
long ff_flag(const char *name, long fallback);

/* first_state.c */
extern char ff_first_folder[4096];
void ff_restore_first_state(void);
void ff_forget_first_state(void);

/* libfuzzer_replay.c. Makes a failure of what only libFuzzer notices: an exit, a write to the input, or
 * too much memory. */
void ff_watch_as_libfuzzer(void);
/* Runs inputs with libFuzzer's limits, reports and exit codes. */
_Noreturn void __ff_replay_as_libfuzzer(int argc, char **argv) FF_DRIVER_FRAME(replay_as_libfuzzer);

/* named_stack.c */
void __ff_print_named_stack(bool in_handler);

#endif
