/* Running a plain program's `main` again and again in one process, in place of a fork for each input.
 *
 * Memory is put back from a snapshot. What lives in the kernel is guarded by a seccomp filter: a system call
 * is either harmless, or undone after the run, or it ends snapshot mode for good. All of this state is in one
 * shared mapping, which the snapshot leaves alone and which lasts as long as the runner. */
#ifndef FF_SNAPSHOT_MODE_H
#define FF_SNAPSHOT_MODE_H

#include "runtime.h"

enum { FF_MAX_REGIONS = 1 << 16, FF_MAX_MAPPINGS = 1024 };

struct ff_region {
  uint8_t *live, *saved;
  size_t size;
  bool sparse;
};

struct ff_snapshot {
  struct ff_region regions[FF_MAX_REGIONS];
  size_t count, mapped;
  void *heap_end; /* null under AddressSanitizer, whose heap is elsewhere */
  void *(*copy)(void *to, const void *from, size_t size);
  char scratch[1 << 18]; /* a byte for each page of the largest region */
};

/* Finds the regions and saves them. False if there is too much for restoring to beat a fork. */
bool ff_snapshot_plan(struct ff_snapshot *snapshot, bool under_asan);
bool ff_snapshot_add(struct ff_snapshot *snapshot, uintptr_t start, uintptr_t end, bool anonymous);
/* Saves, or restores. Returns the bytes copied. */
size_t ff_snapshot_copy(struct ff_snapshot *snapshot, bool save);

/* guard.c */
bool ff_guard_start(void);
void ff_guard_undo(void);
_Noreturn void ff_really_exit(int code);

/* snapshot_mode.c. Goes on to the next input. */
_Noreturn void ff_end_snapshot_run(void);
/* Ends this runner without blaming the input; the next one forks. */
_Noreturn void ff_refuse_snapshot_mode(int reason);

#endif
