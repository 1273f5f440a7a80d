/* Filling batches, running them, and turning what comes back into events. */
#include "executor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A batch of about this size stays in the second-level cache between being written and being run. */
enum { BATCH_BYTES = 192 << 10, MAX_EVENTS = 256 };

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

void ff_executor_close(struct ff_executor *executor) {
  ff_clear_events(executor);
  free(executor->records), free(executor->byte_records);
}

void ff_name_input_folder(struct ff_target *target, const char *folder) {
  snprintf(target->shared->control.input_folder, sizeof target->shared->control.input_folder, "%s", folder);
}

void ff_allow_snapshot_mode(struct ff_target *target, bool allowed) {
  if (target->shared->control.snapshot_mode != allowed) ff_target_end_runner(target);
  target->shared->control.snapshot_mode = allowed;
}

int ff_snapshot_refusal(const struct ff_target *target) { return target->shared->feedback.snapshot_refusal; }

void ff_set_distance_bound(struct ff_executor *executor, uint32_t site, uint64_t value) {
  struct ff_shared *shared = executor->targets[FF_FAST]->shared;
  shared->feedback.distance_bounds[site] = value;
  shared->control.bounds_version++;
}

void ff_restore_distance_bounds(struct ff_executor *executor) {
  for (uint32_t site = 0; site < executor->site_count; site++)
    if (executor->sites[site].flags & FF_SITE_BOUNDED)
      ff_set_distance_bound(executor, site, executor->least_distances[site]);
}

bool ff_must_stop(const struct ff_executor *executor) {
  const struct ff_target *fast = executor->targets[FF_FAST];
  return executor->executions >= executor->execution_limit || fast->lost ||
         executor->targets[FF_TRACE]->lost || (fast->interrupt && *fast->interrupt) ||
         (executor->deadline_ns && ff_now_ns() > executor->deadline_ns);
}

static struct ff_bytes input_at(const struct ff_executor *executor, uint32_t slot) {
  const struct ff_shared *shared = executor->targets[FF_FAST]->shared;
  if (shared->control.mutate_seed)
    return (struct ff_bytes){shared->feedback.mutated,
                             ff_min(shared->feedback.mutated_size, executor->max_input)};
  return (struct ff_bytes){shared->control.arena + shared->control.slots[slot].offset,
                           shared->control.slots[slot].size};
}

static void note_coverage(struct ff_executor *executor, struct ff_bytes input) {
  struct ff_target *fast = executor->targets[FF_FAST];
  struct ff_event *event = NULL;
  FF_EACH_HIT(index, fast->counters, fast->counter_count) {
    uint8_t bucket = ff_bucket(fast->counters[index]);
    if (!(bucket & ~fast->runner_seen[index])) continue;
    fast->runner_seen[index] |= bucket;
    if (!event) event = ff_queue_event(executor, FF_EVENT_COVERAGE, input.data, input.size);
    ff_add_key(event, index << 3 | __builtin_ctz(bucket));
  }
}

/* Queues the distance bounds that an input lowered, if it is one to `keep`. Bounds that a failing input
 * lowered are raised again. Those of a rejected input stay low, or similar inputs would keep waking us. */
static void note_lowered_bounds(struct ff_executor *executor, struct ff_bytes input, bool keep) {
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

static void add_history(const struct ff_executor *executor, struct ff_event *event, uint32_t slots) {
  if (executor->targets[FF_FAST]->shared->control.mutate_seed) return;
  event->history = ff_allocate(NULL, executor->batch_bytes + 4 * slots);
  for (uint32_t slot = 0; slot < slots; slot++) {
    struct ff_bytes earlier = input_at(executor, slot);
    ff_put(event->history + event->history_size, 4, false, earlier.size);
    memcpy(event->history + event->history_size + 4, earlier.data, earlier.size);
    event->history_size += 4 + earlier.size;
  }
}

/* A fault is queued if it has an edge, or a signal and place, that no fault of its kind had. Corrupted shared
 * memory shows neither, so of those faults the first, second, fourth and so on are queued. */
static void note_fault(struct ff_executor *executor, enum ff_event_kind kind, struct ff_bytes input) {
  struct ff_target *fast = executor->targets[FF_FAST];
  uint8_t *seen = executor->faults[kind];
  struct ff_event found = {0};
  uint32_t where = fast->shm_corrupted ? (uint32_t)__builtin_clzll(++executor->corruptions)
                                       : (fast->status & 0x7f) << 12 | fast->crash_place;
  uint32_t place = kind == FF_EVENT_CRASH ? ff_mix(where) % FF_FAULT_PLACES : 0;
  uint32_t counter_count = fast->shm_corrupted ? 0 : fast->counter_count;
  if (!seen[place]) ff_add_key(&found, place);
  FF_EACH_HIT(index, fast->counters, counter_count) {
    if (!seen[FF_FAULT_PLACES + index]) ff_add_key(&found, FF_FAULT_PLACES + index);
  }
  if (!found.key_count) return;
  for (uint32_t index = 0; index < found.key_count; index++) seen[found.keys[index]] = 1;
  struct ff_event *event = ff_queue_event(executor, kind, input.data, input.size);
  event->keys = found.keys, event->key_count = found.key_count, event->status = fast->status;
  if (kind == FF_EVENT_CRASH) add_history(executor, event, fast->cursor);
  executor->urgent = true;
}

/* Queues the events of the fast variant's input at the cursor. */
static void queue_events(struct ff_executor *executor, enum ff_outcome outcome) {
  struct ff_target *fast = executor->targets[FF_FAST];
  if (outcome == FF_FINISHED) return;
  bool good = outcome == FF_COMPLETED && !fast->rejected;
  struct ff_bytes input = input_at(executor, ff_min(fast->cursor, FF_MAX_BATCH - 1));
  if (good) note_coverage(executor, input);
  if (outcome == FF_CRASHED) note_fault(executor, FF_EVENT_CRASH, input);
  if (outcome == FF_HUNG) note_fault(executor, FF_EVENT_HANG, input);
  if (outcome == FF_OUT_OF_MEMORY) note_fault(executor, FF_EVENT_OUT_OF_MEMORY, input);
  note_lowered_bounds(executor, input, good);
}

/* In whole blocks, as they are tested: a stray byte after the last counter would look like new coverage for
 * ever. */
static void clear_counters(struct ff_target *target) {
  memset(target->counters, 0, (target->counter_count + FF_BLOCK - 1) / FF_BLOCK * FF_BLOCK);
}

enum ff_outcome ff_probe(struct ff_executor *executor, const uint8_t *data, uint32_t size,
                         enum ff_variant variant) {
  struct ff_target *target = executor->targets[variant];
  struct ff_control *control = &target->shared->control;
  size = ff_min(size, executor->max_input);
  memcpy(control->arena, data, size);
  control->slots[0] = (struct ff_slot){0, size};
  enum ff_outcome outcome;
  do {
    if (variant == FF_FAST) clear_counters(target);
    if (variant == FF_FULL) memset(target->edges, 0, target->edge_count);
    outcome = ff_target_run(target, 0, 1, variant, true, 0);
  } while (outcome == FF_HALTED && !(target->interrupt && *target->interrupt));
  executor->executions++;
  /* After corruption a target runs nothing more, so its fast variant could not repeat the crash. */
  if (variant == FF_FAST || (target->shm_corrupted && target == executor->targets[FF_FAST]))
    queue_events(executor, outcome);
  else /* Functions that could not be cloned measure distances in every variant. */
    note_lowered_bounds(executor, (struct ff_bytes){data, size}, outcome == FF_COMPLETED);
  return outcome;
}

static bool must_return(const struct ff_executor *executor) {
  return executor->urgent || executor->event_count >= MAX_EVENTS || ff_must_stop(executor);
}

/* Runs the batch from slot `first` and empties it. Returns the first slot that did not run. */
static uint32_t run_batch(struct ff_executor *executor, uint32_t first) {
  struct ff_target *fast = executor->targets[FF_FAST];
  uint32_t next = first;
  while (next < executor->batch_count && !must_return(executor)) {
    uint64_t allowed = executor->execution_limit - executor->executions;
    uint32_t count = allowed < executor->batch_count - next ? next + allowed : executor->batch_count;
    clear_counters(fast);
    enum ff_outcome outcome = ff_target_run(fast, next, count, FF_FAST, false, executor->deadline_ns);
    queue_events(executor, outcome);
    uint32_t reached = fast->cursor + (outcome >= FF_COMPLETED);
    executor->executions += reached - next;
    next = reached;
  }
  executor->batch_count = executor->batch_bytes = 0;
  return next;
}

static bool batch_has_room(const struct ff_executor *executor) {
  return executor->batch_count < ff_min(executor->batch_limit, FF_MAX_BATCH) &&
         executor->batch_bytes < BATCH_BYTES;
}

/* Where the next input goes; there is room for the largest. */
static uint8_t *next_input(const struct ff_executor *executor) {
  return executor->targets[FF_FAST]->shared->control.arena + executor->batch_bytes;
}

static void commit_input(struct ff_executor *executor, uint32_t size) {
  executor->targets[FF_FAST]->shared->control.slots[executor->batch_count++] =
      (struct ff_slot){executor->batch_bytes, size};
  executor->batch_bytes += size;
}

static uint32_t havoc_into(struct ff_executor *executor, uint8_t *out, const uint8_t *seed, uint32_t size,
                           uint32_t capacity) {
  capacity = ff_min(capacity, executor->max_input);
  size = ff_min(size, capacity);
  return ff_havoc_mutate(&executor->havoc, memcpy(out, seed, size), size, capacity);
}

void ff_run_havoc(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t count) {
  while (count && !must_return(executor)) {
    for (; count && batch_has_room(executor); count--)
      commit_input(executor, havoc_into(executor, next_input(executor), seed, size, executor->max_input));
    run_batch(executor, 0);
  }
}

size_t ff_pack_havoc(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t capacity,
                     uint32_t count, uint8_t *packed, size_t room) {
  size_t used = 0;
  for (; count && used + 4 + capacity <= room; count--) {
    uint32_t made = havoc_into(executor, packed + used + 4, seed, size, capacity);
    ff_put(packed + used, 4, false, made);
    used += 4 + made;
  }
  return used;
}

void ff_run_custom(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t count) {
  struct ff_control *control = &executor->targets[FF_FAST]->shared->control;
  struct ff_list corpus = executor->havoc.corpus;
  control->mutate_limit = executor->max_input;
  size = ff_min(size, control->mutate_limit);
  while (count && !must_return(executor)) {
    struct ff_bytes partner = corpus.count ? corpus.items[ff_below(&executor->havoc.random, corpus.count)]
                                           : (struct ff_bytes){seed, size};
    memcpy(next_input(executor), partner.data, ff_min(partner.size, executor->max_input));
    commit_input(executor, ff_min(partner.size, executor->max_input));
    memcpy(next_input(executor), seed, size);
    uint32_t copies = ff_min(ff_min(count, executor->batch_limit), FF_MAX_BATCH - 1);
    for (count -= copies; copies; copies--)
      control->slots[executor->batch_count++] = (struct ff_slot){executor->batch_bytes, size};
    control->mutate_seed = ff_next(&executor->havoc.random) | 1;
    run_batch(executor, 1);
  }
  control->mutate_seed = 0;
}

size_t ff_run_packed(struct ff_executor *executor, const uint8_t *packed, size_t size) {
  size_t starts[FF_MAX_BATCH + 1], at = 0;
  while (at < size && !must_return(executor)) {
    while (at < size && batch_has_room(executor)) {
      uint64_t length = size - at < 4 ? UINT64_MAX : ff_get(packed + at, 4, false);
      if (length == UINT64_MAX || length > size - at - 4) {
        at = size;
        break;
      }
      starts[executor->batch_count] = at;
      memcpy(next_input(executor), packed + at + 4, ff_min(length, executor->max_input));
      commit_input(executor, ff_min(length, executor->max_input));
      at += 4 + length;
    }
    starts[executor->batch_count] = at;
    at = starts[run_batch(executor, 0)];
  }
  return at;
}

uint32_t ff_run_patches(struct ff_executor *executor, const uint8_t *seed, uint32_t size,
                        const struct ff_patch *patches, uint32_t count) {
  uint32_t done = 0;
  while (done < count && !must_return(executor)) {
    for (const struct ff_patch *patch = patches + done; patch < patches + count && batch_has_room(executor);
         patch++) {
      uint8_t *out = next_input(executor);
      uint32_t tail = size - patch->at - patch->removed;
      memcpy(out, seed, patch->at);
      memset(out + patch->at, 0, patch->added);
      memcpy(out + patch->at, patch->bytes, ff_min(patch->added, sizeof patch->bytes));
      memcpy(out + patch->at + patch->added, seed + size - tail, tail);
      commit_input(executor, patch->at + patch->added + tail);
    }
    done += run_batch(executor, 0);
  }
  return done;
}
