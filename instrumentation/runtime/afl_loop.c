/* __AFL_LOOP: true once for each input. */
#include <pthread.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/stat.h>

#include "runtime.h"

/* afl_buffer.c replaces this, where the harness uses the buffer. */
__attribute__((weak)) void ff_refill_buffer(void) {}

static bool forked;
static void note_fork(void) { forked = true; }

static bool reads_standard_input(const struct ff_process *process) {
  return !(process->style & FF_STYLE_BUFFER) && !*process->control->input_path;
}

/* If the target closed it, the next input would be written to nothing, or over a file of the target's. */
static bool standard_input_changed(void) {
  static struct stat first, now;
  if (syscall(SYS_fstat, STDIN_FILENO, &now)) return true;
  if (!first.st_ino) first = now;
  return now.st_ino != first.st_ino || now.st_dev != first.st_dev;
}

int __ff_loop(unsigned limit) {
  static unsigned done;
  struct ff_process *process = __ff_copy.process;
  if (!process) return !done++;
  ff_serve(0);
  /* A module loaded after the fork point cannot make the process persistent any more. */
  if (!(process->style & FF_STYLE_LOOP)) return !done++;
  /* If the target forks and both sides come back, only the runner may go on. */
  if (forked) _exit(0);
  if (!done) pthread_atfork(NULL, NULL, note_fork);
  bool from_stdin = reads_standard_input(process);
  if ((from_stdin && standard_input_changed()) || (limit && done >= limit)) {
    ff_end_input(process);
    _exit(0);
  }
  done += done < UINT32_MAX;
  ff_next_input(process);
  ff_deliver_input(process);
  if (from_stdin) { /* stdio remembers the last input's end, and what it read ahead */
    __fpurge(stdin);
    clearerr(stdin);
  }
  ff_refill_buffer();
  return 1;
}
