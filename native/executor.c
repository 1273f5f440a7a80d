/* Filling batches and running them. */
#include "executor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A batch of about this size stays in the second-level cache between being written and being run. */
enum { BATCH_BYTES = 192 << 10, MAX_EVENTS = 256 };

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

void ff_forget_snapshot_refusal(struct ff_target *target) {
  ff_target_end_runner(target);
  target->shared->feedback.snapshot_refusal = 0;
}

void ff_set_warm_up(struct ff_target *target, const uint8_t *data, uint32_t size) {
  struct ff_control *control = &target->shared->control;
  ff_target_end_runner(target);
  control->warm_up = data != NULL;
  if (data) memcpy(control->warm_up_input, data, control->warm_up_size = ff_min(size, FF_MAX_INPUT));
}

void ff_set_start_variant(struct ff_target *target, enum ff_variant variant) {
  target->shared->control.start_variant = variant;
}

void ff_hash_patterns(struct ff_target *target) { target->shared->control.hash_patterns = true; }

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

/* In whole blocks, as they are tested: a stray byte after the last counter would look like new coverage for
 * ever. */
static void clear_counters(struct ff_target *target) {
  memset(target->counters, 0, (target->counter_count + FF_BLOCK - 1) / FF_BLOCK * FF_BLOCK);
}

/* A module with no graph has no full variant either. Its counters say which edges were taken. */
static void derive_edges(struct ff_target *target) {
  for (const struct ff_module *module = target->modules; module < target->modules + target->module_count;
       module++) {
    const uint8_t *counters = target->counters + module->first_counter + module->counters - module->edges;
    for (uint32_t edge = 0; module->kind != FF_MODULE_PASS && edge < module->edges; edge++)
      target->edges[module->first_edge + edge] = counters[edge] != 0;
  }
}

enum ff_outcome ff_probe(struct ff_executor *executor, const uint8_t *data, uint32_t size,
                         enum ff_variant variant) {
  struct ff_target *target = executor->targets[variant];
  struct ff_control *control = &target->shared->control;
  size = ff_min(size, executor->max_input);
  memmove(control->arena, data, size);
  if (executor->only_ascii) ff_to_ascii(control->arena, size), data = control->arena;
  control->slots[0] = (struct ff_slot){0, size};
  enum ff_outcome outcome;
  do {
    if (variant != FF_TRACE) clear_counters(target);
    if (variant == FF_FULL) memset(target->edges, 0, target->edge_count);
    outcome = ff_target_run(target, 0, 1, variant, FF_INSPECT_ALL, 0);
  } while (outcome == FF_HALTED && !(target->interrupt && *target->interrupt));
  if (variant == FF_FULL) derive_edges(target);
  executor->executions++;
  executor->exits += outcome == FF_COMPLETED && target->exited;
  /* After corruption a target runs nothing more, so its fast variant could not repeat the crash. */
  if (variant == FF_FAST || (target->shm_corrupted && target == executor->targets[FF_FAST])) {
    ff_queue_events(executor, outcome);
    if (outcome == FF_COMPLETED) ff_note_patterns(executor, 0, !target->exited);
    return outcome;
  }
  /* Functions that could not be cloned measure distances in every variant. */
  ff_note_lowered_bounds(executor, (struct ff_bytes){data, size}, outcome == FF_COMPLETED);
  /* Only the fast variant's failures are findings, since it is the code that a fresh process runs. */
  if (outcome == FF_CRASHED || outcome == FF_OUT_OF_MEMORY) ff_probe(executor, data, size, FF_FAST);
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
    enum ff_outcome outcome =
        ff_target_run(fast, next, count, FF_FAST, FF_INSPECT_NEW, executor->deadline_ns);
    ff_queue_events(executor, outcome);
    ff_note_patterns(executor, next, fast->cursor + (outcome == FF_COMPLETED && !fast->exited));
    uint32_t reached = fast->cursor + (outcome >= FF_COMPLETED);
    executor->executions += reached - next;
    executor->exits += outcome == FF_COMPLETED && fast->exited;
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
  if (executor->only_ascii) ff_to_ascii(next_input(executor), size);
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
  control->mutate_limit = executor->max_input, control->only_ascii = executor->only_ascii;
  ff_sample_hints(&executor->havoc, &control->hints);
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

/* Fills the batch from `at` on, and notes where each input starts. Returns where it stopped. */
static size_t fill_batch(struct ff_executor *executor, const uint8_t *packed, size_t size, size_t at,
                         size_t *starts) {
  while (at < size && batch_has_room(executor)) {
    uint64_t length = size - at < 4 ? UINT64_MAX : ff_get(packed + at, 4, false);
    if (length == UINT64_MAX || length > size - at - 4) return starts[executor->batch_count] = size;
    starts[executor->batch_count] = at;
    memcpy(next_input(executor), packed + at + 4, ff_min(length, executor->max_input));
    commit_input(executor, ff_min(length, executor->max_input));
    at += 4 + length;
  }
  return starts[executor->batch_count] = at;
}

enum ff_outcome ff_run_sequence(struct ff_executor *executor, const uint8_t *packed, size_t size,
                                uint32_t *finished) {
  struct ff_target *fast = executor->targets[FF_FAST];
  enum ff_outcome outcome = FF_FINISHED;
  uint32_t batch_limit = executor->batch_limit;
  executor->batch_limit = FF_MAX_BATCH;
  ff_target_end_runner(fast);
  *finished = 0;
  for (size_t starts[FF_MAX_BATCH + 1], at = 0; at < size && outcome == FF_FINISHED;) {
    at = fill_batch(executor, packed, size, at, starts);
    if (!executor->batch_count) break;
    enum ff_inspect inspect =
        !*finished && executor->batch_count == 1 && at == size ? FF_INSPECT_ALL : FF_INSPECT_NONE;
    clear_counters(fast);
    do /* a runner is replaced once if snapshot mode is refused */
      outcome = ff_target_run(fast, 0, executor->batch_count, FF_FAST, inspect, 0);
    while (outcome == FF_HALTED && !*finished && !fast->cursor && !(fast->interrupt && *fast->interrupt));
    *finished += fast->cursor;
    executor->batch_count = executor->batch_bytes = 0;
  }
  executor->batch_limit = batch_limit;
  ff_target_end_runner(fast);
  ff_note_lowered_bounds(executor, (struct ff_bytes){0}, false);
  return outcome == FF_FINISHED ? FF_COMPLETED : outcome;
}

size_t ff_run_packed(struct ff_executor *executor, const uint8_t *packed, size_t size) {
  size_t starts[FF_MAX_BATCH + 1], at = 0;
  while (at < size && !must_return(executor)) {
    fill_batch(executor, packed, size, at, starts);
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
