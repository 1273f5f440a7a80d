/* Reading `ff_feedback`, the target's half of the shared memory. A wild write may land anywhere in it, so the
 * fuzzer keeps its own copy of the header, detects corruption, and restores the header. */
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "target.h"

enum { MAX_ERRNO = 4095 };

/* The byte before a map is unused, so a write that runs on into the map shows there. */
static bool maps_are_apart(const struct ff_target *target) {
  const uint8_t *start = (const uint8_t *)&target->shared->feedback;
  if (start[offsetof(struct ff_feedback, counters) - 1]) return false;
  return target->edge_count == FF_MAX_EDGES || !(start[offsetof(struct ff_feedback, edges) - 1] |
                                                 start[offsetof(struct ff_feedback, distance_bounds) - 1]);
}

bool ff_feedback_is_intact(const struct ff_target *target) {
  const struct ff_feedback *feedback = &target->shared->feedback;
  /* After an early fork, it is the runner that finds the harness's mutator. */
  bool same_style = !((feedback->style ^ target->style) & ~(FF_STYLE_MUTATOR | FF_STYLE_CROSS_OVER));
  return feedback->protocol == FF_PROTOCOL && feedback->server_pid == target->server && same_style &&
         feedback->threads == target->threads && target->shared->control.spawns - feedback->deaths <= 1 &&
         (uint32_t)feedback->delivery_errno <= MAX_ERRNO && maps_are_apart(target);
}

/* Takes in the table's next module, if its share starts where the last one's ends. */
static bool read_module(struct ff_target *target) {
  if (target->module_count == FF_MAX_MODULES) return false;
  struct ff_module *module = &target->modules[target->module_count];
  *module = target->shared->feedback.modules[target->module_count];
  bool follows = module->first_counter == target->counter_count && module->first_edge == target->edge_count &&
                 module->first_site == target->site_count;
  bool fits = module->counters <= FF_MAX_EDGES - target->counter_count &&
              module->edges <= FF_MAX_EDGES - target->edge_count &&
              module->sites <= FF_MAX_SITES - target->site_count &&
              (module->kind == FF_MODULE_PASS || module->edges <= module->counters);
  if (!follows || !fits || module->path[0] != '/' || !memchr(module->path, 0, sizeof module->path))
    return false;
  target->module_count++;
  target->counter_count += module->counters;
  target->edge_count += module->edges;
  target->site_count += module->sites;
  return true;
}

bool ff_read_feedback(struct ff_target *target) {
  const struct ff_feedback *feedback = &target->shared->feedback;
  target->delivery_errno = 0;
  if (!ff_feedback_is_intact(target)) return false;
  while (target->module_count < feedback->module_count)
    if (!read_module(target)) return false;
  if (feedback->module_count != target->module_count || feedback->counter_count != target->counter_count ||
      feedback->edge_count != target->edge_count || feedback->site_count != target->site_count)
    return false;
  target->style = feedback->style;
  target->ran_program |= feedback->ran_program;
  target->wrote_input |= feedback->wrote_input;
  target->delivery_errno = feedback->delivery_errno;
  return true;
}

void ff_read_fault(struct ff_target *target, enum ff_outcome outcome) {
  const struct ff_fault *fault = &target->shared->feedback.fault;
  if (!fault->kind[0] || outcome < FF_COMPLETED || outcome == FF_HUNG || outcome == FF_LOST) return;
  /* Otherwise it is left from a fault that the program recovered from. */
  bool fatal = outcome == FF_COMPLETED ? target->exited && !fault->signal
                                       : WIFSIGNALED(target->status) && fault->signal;
  fatal |= outcome == FF_OUT_OF_MEMORY && target->shared->feedback.failed_allocation;
  if (!fatal && !fault->handled) return;
  target->exited = outcome == FF_COMPLETED;
  target->fault = *fault;
  target->fault.kind[sizeof fault->kind - 1] = 0;
  target->fault.depth = ff_min(fault->depth, FF_MAX_FRAMES);
}

bool ff_read_hello(struct ff_target *target) {
  const struct ff_feedback *feedback = &target->shared->feedback;
  target->protocol = feedback->protocol;
  target->style = feedback->style;
  target->threads = feedback->threads;
  target->overflow = feedback->overflow;
  return target->server > 0 && ff_read_feedback(target);
}

void ff_restore_modules(struct ff_target *target) {
  memcpy(target->shared->feedback.modules, target->modules, target->module_count * sizeof *target->modules);
}

void ff_restore_feedback(struct ff_target *target) {
  struct ff_feedback *feedback = &target->shared->feedback;
  if (target->shm_corrupted && madvise(feedback, sizeof target->shared->whole_pages, MADV_REMOVE))
    memset(feedback, 0, sizeof *feedback);
  target->shm_corrupted = false;
  memset(feedback, 0, offsetof(struct ff_feedback, modules));
  feedback->module_count = target->module_count;
  feedback->counter_count = target->counter_count;
  feedback->edge_count = target->edge_count;
  feedback->site_count = target->site_count;
  ff_restore_modules(target);
}
