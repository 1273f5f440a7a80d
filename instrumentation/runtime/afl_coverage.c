/* __AFL_COVERAGE_ON, _OFF, _DISCARD and _SKIP. Probes cannot be switched off, so turning coverage off saves
 * the maps, and turning it on puts them back. runner.c does that for an input that ends with it off. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

extern uint8_t *__ff_lookups;

void __afl_coverage_off(void) {
  struct ff_process *process = __ff_copy.process;
  if (!process || process->coverage_off) return;
  process->coverage_off = true;
  if (process->feedback->running) ff_collect(process), ff_pause_coverage(process->feedback);
}

void __afl_coverage_on(void) {
  struct ff_process *process = __ff_copy.process;
  if (!process) return;
  process->coverage_off = false;
  ff_collect(process), ff_resume_coverage(process->feedback);
}

void __afl_coverage_discard(void) {
  struct ff_process *process = __ff_copy.process;
  if (!process) return;
  struct ff_feedback *feedback = process->feedback;
  ff_collect(process);
  memset(feedback->counters, 0, feedback->counter_count);
  if (__ff_variant == FF_FULL) memset(feedback->edges, 0, feedback->edge_count);
  if (feedback->coverage_paused) ff_pause_coverage(feedback);
}

/* The input is not kept, whatever it covers. As in AFL++, a program that is not persistent ends here. */
void __afl_coverage_skip(void) {
  if (__ff_copy.process) __ff_copy.process->feedback->rejected = 1;
  if (!(ff_style() & (FF_STYLE_HARNESS | FF_STYLE_LOOP))) exit(0);
}

void __afl_coverage_interesting(uint8_t value, uint32_t id) {
  __ff_lookups[id % (1 << FF_LOOKUP_BITS)] = value;
}
