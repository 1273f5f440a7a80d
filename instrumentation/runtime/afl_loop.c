/* __AFL_LOOP: true once for each input. */
#include "runtime.h"

__attribute__((weak, visibility("hidden"))) void ff_refill_buffer(void);

int __ff_loop(unsigned limit) {
  static unsigned done;
  struct ff_process *process = __ff_copy.process;
  if (!process) return !done++;
  ff_serve(0);
  /* A module loaded after the fork point cannot make the process persistent any more. */
  if (!(process->style & FF_STYLE_LOOP)) return !done++;
  if (limit && done++ >= limit) {
    ff_end_input(process);
    _exit(0);
  }
  ff_next_input(process);
  ff_deliver_input(process);
  if (ff_refill_buffer) ff_refill_buffer();
  return 1;
}
