/* Turning what a run left behind into events. */
#include <stdlib.h>
#include <string.h>

#include "executor.h"

void *ff_allocate(void *old, size_t size) {
  void *memory = realloc(old, size ? size : 1);
  if (!memory) abort();
  return memory;
}

struct ff_event *ff_queue_event(struct ff_executor *executor, enum ff_event_kind kind, const uint8_t *data,
                                uint32_t size) {
  if (executor->event_count == executor->event_capacity) {
    executor->event_capacity = executor->event_capacity * 2 + 16;
    executor->events = ff_allocate(executor->events, executor->event_capacity * sizeof *executor->events);
  }
  struct ff_event *event = &executor->events[executor->event_count++];
  *event = (struct ff_event){.kind = kind, .data = memcpy(ff_allocate(NULL, size), data, size), .size = size};
  return event;
}

void ff_add_key(struct ff_event *event, uint32_t value) {
  uint32_t count = event->key_count++;
  if (!(count & (count - 1))) event->keys = ff_allocate(event->keys, (count * 2 + 1) * sizeof *event->keys);
  event->keys[count] = value;
}

void ff_clear_events(struct ff_executor *executor) {
  for (uint32_t index = 0; index < executor->event_count; index++) {
    free(executor->events[index].data);
    free(executor->events[index].history);
    free(executor->events[index].keys);
  }
  free(executor->events);
  executor->events = NULL;
  executor->event_count = executor->event_capacity = executor->urgent = 0;
}

static struct ff_bytes input_at(const struct ff_executor *executor, uint32_t slot) {
  const struct ff_shared *shared = executor->targets[FF_FAST]->shared;
  if (shared->control.mutate_seed)
    return (struct ff_bytes){shared->feedback.mutated,
                             ff_min(shared->feedback.mutated_size, executor->max_input)};
  return (struct ff_bytes){shared->control.arena + shared->control.slots[slot].offset,
                           shared->control.slots[slot].size};
}

static bool note_coverage(struct ff_executor *executor, struct ff_bytes input) {
  struct ff_target *fast = executor->targets[FF_FAST];
  struct ff_event *event = NULL;
  FF_EACH_HIT(index, fast->counters, fast->counter_count) {
    uint8_t bucket = ff_bucket(fast->counters[index]);
    if (!(bucket & ~fast->runner_seen[index])) continue;
    fast->runner_seen[index] |= bucket;
    if (!event) event = ff_queue_event(executor, FF_EVENT_COVERAGE, input.data, input.size);
    ff_add_key(event, index << 3 | __builtin_ctz(bucket));
  }
  return event;
}

/* Queues the distance bounds that an input lowered, if it is one to `keep`. Bounds that a failing input
 * lowered are raised again. Those of a rejected input stay low, or similar inputs would keep waking us. */
void ff_note_lowered_bounds(struct ff_executor *executor, struct ff_bytes input, bool keep) {
  struct ff_feedback *feedback = &executor->targets[FF_FAST]->shared->feedback;
  if (!feedback->closer || executor->targets[FF_FAST]->shm_corrupted) return;
  feedback->closer = 0;
  struct ff_event *event = NULL;
  for (uint32_t site = 0; site < executor->site_count; site++) {
    uint64_t least = executor->least_distances[site];
    if (!least || feedback->distance_bounds[site] >= least ||
        !(executor->sites[site].flags & FF_SITE_BOUNDED))
      continue;
    if (keep) {
      executor->least_distances[site] = least = feedback->distance_bounds[site];
      if (!event) event = ff_queue_event(executor, FF_EVENT_CLOSER, input.data, input.size);
      ff_add_key(event, site);
    } else if (executor->targets[FF_FAST]->runner_alive) {
      executor->least_distances[site] = least = feedback->distance_bounds[site];
    }
    ff_set_distance_bound(executor, site, least);
  }
}

/* What the runner ran before the input at the cursor: all of it if that was logged, or else this batch's. */
static void add_history(const struct ff_executor *executor, struct ff_event *event) {
  const struct ff_target *fast = executor->targets[FF_FAST];
  event->earlier_inputs = fast->runner_inputs;
  if (fast->log && !fast->shm_corrupted) {
    event->history = memcpy(ff_allocate(NULL, fast->log_size), fast->log, fast->log_size);
    event->history_size = fast->log_size;
    return;
  }
  if (fast->shared->control.mutate_seed) return;
  event->history = ff_allocate(NULL, executor->batch_bytes + 4 * fast->cursor);
  for (uint32_t slot = 0; slot < fast->cursor; slot++) {
    struct ff_bytes earlier = input_at(executor, slot);
    ff_put(event->history + event->history_size, 4, false, earlier.size);
    memcpy(event->history + event->history_size + 4, earlier.data, earlier.size);
    event->history_size += 4 + earlier.size;
  }
}

/* Corrupted shared memory shows no stack, so of those faults the first, second, fourth and so on differ. */
static uint64_t hash_fault(struct ff_executor *executor, enum ff_event_kind kind) {
  const struct ff_target *fast = executor->targets[FF_FAST];
  if (fast->shm_corrupted) return ff_mix(~(uint64_t)__builtin_clzll(++executor->corruptions));
  const struct ff_fault *fault = &fast->fault;
  bool has_status = kind == FF_EVENT_CRASH || (kind == FF_EVENT_EXIT && !fault->kind[0]);
  uint64_t hash = ff_mix((uint64_t)(kind + 1) << 32 | (has_status ? (uint32_t)fast->status : 0));
  if (!fault->kind[0]) return hash;
  for (const char *letter = fault->kind; *letter; letter++) hash = ff_mix(hash + *letter);
  hash = ff_mix(hash + fault->writes);
  for (const struct ff_frame *frame = fault->frames; frame < fault->frames + fault->depth; frame++)
    hash = ff_mix(hash + ((uint64_t)frame->module << 32 | frame->offset));
  return hash;
}

/* A failure is queued if it has a stack, or hits a counter, that no failure of its kind had. */
static void note_fault(struct ff_executor *executor, enum ff_event_kind kind, struct ff_bytes input) {
  struct ff_target *fast = executor->targets[FF_FAST];
  uint8_t *seen = executor->failed_counters[kind];
  struct ff_event found = {0};
  uint64_t hash = hash_fault(executor, kind), *known = &executor->known_faults[hash % FF_KNOWN_FAULTS];
  uint32_t counter_count = fast->shm_corrupted ? 0 : fast->counter_count;
  FF_EACH_HIT(index, fast->counters, counter_count) {
    if (!seen[index]) ff_add_key(&found, index);
    seen[index] = 1;
  }
  if (!found.key_count && *known == hash) return;
  struct ff_event *event = ff_queue_event(executor, kind, input.data, input.size);
  event->keys = found.keys, event->key_count = found.key_count, event->status = fast->status;
  event->fault = fast->fault, event->hash = *known = hash;
  if (kind != FF_EVENT_HANG) add_history(executor, event);
  executor->urgent = true;
}

/* An input that left blocks allocated is queued if it has new coverage, or if more like it are wanted. */
static void note_unfreed(struct ff_executor *executor, struct ff_bytes input, bool has_new_coverage) {
  struct ff_target *fast = executor->targets[FF_FAST];
  uint8_t *wanted = &fast->shared->control.wanted_leaks[fast->unfreed];
  if (!fast->unfreed || !(has_new_coverage || *wanted)) return;
  *wanted -= *wanted > 0;
  ff_queue_event(executor, FF_EVENT_UNFREED, input.data, input.size)->status = has_new_coverage;
}

/* An input for which there is no room stays unmarked, so that the next one with its pattern is taken. */
void ff_note_patterns(struct ff_executor *executor, uint32_t first, uint32_t end) {
  const struct ff_shared *shared = executor->targets[FF_FAST]->shared;
  if (!executor->patterns || shared->control.mutate_seed) return;
  for (uint32_t slot = first; slot < ff_min(end, FF_MAX_BATCH); slot++) {
    uint32_t pattern = shared->feedback.patterns[slot] % (8 * FF_PATTERN_BYTES);
    struct ff_bytes input = input_at(executor, slot);
    if (executor->patterns[pattern / 8] >> pattern % 8 & 1 ||
        executor->pattern_size + 4 + input.size > executor->pattern_room)
      continue;
    executor->patterns[pattern / 8] |= 1 << pattern % 8;
    uint8_t *to = executor->pattern_inputs + executor->pattern_size;
    ff_put(to, 4, false, input.size);
    memcpy(to + 4, input.data, input.size);
    executor->pattern_size += 4 + input.size;
  }
}

void ff_queue_events(struct ff_executor *executor, enum ff_outcome outcome) {
  struct ff_target *fast = executor->targets[FF_FAST];
  if (outcome == FF_FINISHED) return;
  executor->crashes += outcome == FF_CRASHED || outcome == FF_OUT_OF_MEMORY;
  executor->hangs += outcome == FF_HUNG;
  bool good = outcome == FF_COMPLETED && !fast->rejected;
  struct ff_bytes input = input_at(executor, ff_min(fast->cursor, FF_MAX_BATCH - 1));
  bool has_new_coverage = good && note_coverage(executor, input);
  if (outcome == FF_COMPLETED && fast->exited) note_fault(executor, FF_EVENT_EXIT, input);
  if (outcome == FF_COMPLETED && !fast->exited) note_unfreed(executor, input, has_new_coverage);
  if (outcome == FF_CRASHED) note_fault(executor, FF_EVENT_CRASH, input);
  if (outcome == FF_HUNG) note_fault(executor, FF_EVENT_HANG, input);
  if (outcome == FF_OUT_OF_MEMORY) note_fault(executor, FF_EVENT_OUT_OF_MEMORY, input);
  ff_note_lowered_bounds(executor, input, good);
}
