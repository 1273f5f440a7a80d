/* What the two halves of a libFuzzer harness's `main` share: harness_main.c fuzzes, and replay.c replays. */
#ifndef FF_HARNESS_H
#define FF_HARNESS_H

#include "runtime.h"

FF_OPTIONAL void __msan_unpoison(const void *start, size_t size);

/* Calls LLVMFuzzerTestOneInput on a copy of `data`. */
int __ff_run_input(const uint8_t *data, size_t size);

/* Takes our own flags off the end of the arguments, before the harness sees them. */
void ff_take_replay_flags(int *argc, char **argv);
/* Returns the exit code. */
int __ff_replay(int argc, char **argv);

#endif
