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

struct ff_event *ff_queue_event(struct ff_search *search, enum ff_event_kind kind, const uint8_t *data,
                                uint32_t size) {
  if (search->event_count == search->event_capacity) {
    search->event_capacity = search->event_capacity * 2 + 16;
    search->events = ff_allocate(search->events, search->event_capacity * sizeof *search->events);
  }
  struct ff_event *event = &search->events[search->event_count++];
  *event = (struct ff_event){.kind = kind, .data = memcpy(ff_allocate(NULL, size), data, size), .size = size};
  return event;
}

void ff_add_news(struct ff_event *event, uint32_t value) {
  uint32_t count = event->news_count++;
  if (!(count & (count - 1))) event->news = ff_allocate(event->news, (count * 2 + 1) * sizeof *event->news);
  event->news[count] = value;
}

void ff_clear_events(struct ff_search *search) {
  for (uint32_t index = 0; index < search->event_count; index++) {
    free(search->events[index].data);
    free(search->events[index].history);
    free(search->events[index].news);
  }
  free(search->events);
  search->events = NULL;
  search->event_count = search->event_capacity = search->urgent = 0;
}

void ff_name_input_folder(struct ff_target *target, const char *folder) {
  snprintf(target->shared->orders.input_folder, sizeof target->shared->orders.input_folder, "%s", folder);
}

void ff_allow_reentry(struct ff_target *target, bool allowed) {
  if (target->shared->orders.reenter != allowed) ff_target_end_runner(target);
  target->shared->orders.reenter = allowed;
}

int ff_reentry_refusal(const struct ff_target *target) { return target->shared->reports.reentry_refusal; }

void ff_set_gate(struct ff_search *search, uint32_t site, uint64_t value) {
  struct ff_shared *shared = search->targets[FF_FAST]->shared;
  shared->reports.gates[site] = value;
  shared->orders.gates_version++;
}

void ff_restore_gates(struct ff_search *search) {
  for (uint32_t site = 0; site < search->site_count; site++)
    if (search->sites[site].flags & FF_SITE_GATED) ff_set_gate(search, site, search->nearest[site]);
}

bool ff_must_stop(const struct ff_search *search) {
  const struct ff_target *fast = search->targets[FF_FAST];
  return search->executions >= search->execution_limit || fast->lost || search->targets[FF_TRACE]->lost ||
         (fast->interrupt && *fast->interrupt) || (search->deadline_ns && ff_now_ns() > search->deadline_ns);
}

static struct ff_bytes input_at(const struct ff_search *search, uint32_t slot) {
  const struct ff_shared *shared = search->targets[FF_FAST]->shared;
  if (shared->orders.mutate_seed)
    return (struct ff_bytes){shared->reports.mutated,
                             ff_min(shared->reports.mutated_size, search->max_input)};
  return (struct ff_bytes){shared->orders.arena + shared->orders.slots[slot].offset,
                           shared->orders.slots[slot].size};
}

static void note_coverage(struct ff_search *search, struct ff_bytes input) {
  struct ff_target *fast = search->targets[FF_FAST];
  struct ff_event *event = NULL;
  FF_EACH_HIT(index, fast->counters, fast->counter_count) {
    uint8_t bucket = ff_bucket(fast->counters[index]);
    if (!(bucket & ~fast->known[index])) continue;
    fast->known[index] |= bucket;
    if (!event) event = ff_queue_event(search, FF_EVENT_FIND, input.data, input.size);
    ff_add_news(event, index << 3 | __builtin_ctz(bucket));
  }
}

/* An input that failed, or that the harness rejected, is no seed. The gates that a failure lowered are put
 * back; a rejected input's stay low, or its like would keep waking us. */
static void note_gates(struct ff_search *search, struct ff_bytes input, bool keep) {
  struct ff_reports *reports = &search->targets[FF_FAST]->shared->reports;
  if (!reports->closer || search->targets[FF_FAST]->garbled) return;
  reports->closer = 0;
  struct ff_event *event = NULL;
  for (uint32_t site = 0; site < search->site_count; site++) {
    uint64_t nearest = search->nearest[site];
    if (!nearest || reports->gates[site] >= nearest || !(search->sites[site].flags & FF_SITE_GATED)) continue;
    if (keep) {
      search->nearest[site] = nearest = reports->gates[site];
      if (!event) event = ff_queue_event(search, FF_EVENT_CLOSER, input.data, input.size);
      ff_add_news(event, site);
    } else if (search->targets[FF_FAST]->runner_alive) {
      search->nearest[site] = nearest = reports->gates[site];
    }
    ff_set_gate(search, site, nearest);
  }
}

static void add_history(const struct ff_search *search, struct ff_event *event, uint32_t slots) {
  if (search->targets[FF_FAST]->shared->orders.mutate_seed) return;
  event->history = ff_allocate(NULL, search->batch_bytes + 4 * slots);
  for (uint32_t slot = 0; slot < slots; slot++) {
    struct ff_bytes earlier = input_at(search, slot);
    ff_put(event->history + event->history_size, 4, false, earlier.size);
    memcpy(event->history + event->history_size + 4, earlier.data, earlier.size);
    event->history_size += 4 + earlier.size;
  }
}

/* A fault is news if it has an edge, or a signal and place, that no fault of its kind had. Garbled reports
 * tell neither, so the first, second, fourth and so on of those are news. */
static void note_fault(struct ff_search *search, enum ff_event_kind kind, struct ff_bytes input) {
  struct ff_target *fast = search->targets[FF_FAST];
  uint8_t *seen = search->faults[kind];
  struct ff_event found = {0};
  uint32_t where = fast->garbled ? (uint32_t)__builtin_clzll(++search->garblings)
                                 : (fast->status & 0x7f) << 12 | fast->crash_place;
  uint32_t place = kind == FF_EVENT_CRASH ? ff_mix(where) % FF_FAULT_PLACES : 0;
  uint32_t counter_count = fast->garbled ? 0 : fast->counter_count;
  search->fault_counts[kind]++;
  if (!seen[place]) ff_add_news(&found, place);
  FF_EACH_HIT(index, fast->counters, counter_count) {
    if (!seen[FF_FAULT_PLACES + index]) ff_add_news(&found, FF_FAULT_PLACES + index);
  }
  if (!found.news_count) return;
  for (uint32_t index = 0; index < found.news_count; index++) seen[found.news[index]] = 1;
  struct ff_event *event = ff_queue_event(search, kind, input.data, input.size);
  event->news = found.news, event->news_count = found.news_count, event->status = fast->status;
  if (kind == FF_EVENT_CRASH) add_history(search, event, fast->cursor);
  search->urgent = true;
}

/* Takes in what the fast variant's input at the cursor left behind. */
static void absorb(struct ff_search *search, enum ff_outcome outcome) {
  struct ff_target *fast = search->targets[FF_FAST];
  if (outcome == FF_FINISHED) return;
  bool good = outcome == FF_LOOK && !fast->rejected;
  struct ff_bytes input = input_at(search, ff_min(fast->cursor, FF_MAX_BATCH - 1));
  if (good) note_coverage(search, input);
  if (outcome == FF_CRASHED) note_fault(search, FF_EVENT_CRASH, input);
  if (outcome == FF_HUNG) note_fault(search, FF_EVENT_HANG, input);
  if (outcome == FF_OUT_OF_MEMORY) note_fault(search, FF_EVENT_OUT_OF_MEMORY, input);
  note_gates(search, input, good);
}

/* In whole blocks, as they are tested: a stray byte after the last counter would be news for ever. */
static void clear_counters(struct ff_target *target) {
  memset(target->counters, 0, (target->counter_count + FF_BLOCK - 1) / FF_BLOCK * FF_BLOCK);
}

enum ff_outcome ff_probe(struct ff_search *search, const uint8_t *data, uint32_t size,
                         enum ff_variant variant) {
  struct ff_target *target = search->targets[variant];
  struct ff_orders *orders = &target->shared->orders;
  size = ff_min(size, search->max_input);
  memcpy(orders->arena, data, size);
  orders->slots[0] = (struct ff_slot){0, size};
  enum ff_outcome outcome;
  do {
    if (variant == FF_FAST) clear_counters(target);
    if (variant == FF_FULL) memset(target->edges, 0, target->edge_count);
    outcome = ff_target_run(target, 0, 1, variant, true, 0);
  } while (outcome == FF_HALTED && !(target->interrupt && *target->interrupt));
  search->executions++;
  /* A garbled target runs nothing more, so its fast variant could not repeat the crash. */
  if (variant == FF_FAST || (target->garbled && target == search->targets[FF_FAST]))
    absorb(search, outcome);
  else /* Functions that could not be cloned run their gates in every variant. */
    note_gates(search, (struct ff_bytes){data, size}, outcome == FF_LOOK);
  return outcome;
}

static bool must_return(const struct ff_search *search) {
  return search->urgent || search->event_count >= MAX_EVENTS || ff_must_stop(search);
}

/* Runs the batch from slot `first` and empties it. Returns the first slot that did not run. */
static uint32_t run_batch(struct ff_search *search, uint32_t first) {
  struct ff_target *fast = search->targets[FF_FAST];
  uint32_t next = first;
  while (next < search->batch_count && !must_return(search)) {
    uint64_t allowed = search->execution_limit - search->executions;
    uint32_t count = allowed < search->batch_count - next ? next + allowed : search->batch_count;
    clear_counters(fast);
    enum ff_outcome outcome = ff_target_run(fast, next, count, FF_FAST, false, search->deadline_ns);
    absorb(search, outcome);
    uint32_t reached = fast->cursor + (outcome >= FF_LOOK);
    search->executions += reached - next;
    next = reached;
  }
  search->batch_count = search->batch_bytes = 0;
  return next;
}

static bool batch_has_room(const struct ff_search *search) {
  return search->batch_count < ff_min(search->batch_limit, FF_MAX_BATCH) && search->batch_bytes < BATCH_BYTES;
}

/* Where the next input goes; there is room for the largest. */
static uint8_t *next_input(const struct ff_search *search) {
  return search->targets[FF_FAST]->shared->orders.arena + search->batch_bytes;
}

static void commit_input(struct ff_search *search, uint32_t size) {
  search->targets[FF_FAST]->shared->orders.slots[search->batch_count++] =
      (struct ff_slot){search->batch_bytes, size};
  search->batch_bytes += size;
}

static uint32_t havoc_into(struct ff_search *search, uint8_t *out, const uint8_t *seed, uint32_t size,
                           uint32_t capacity) {
  capacity = ff_min(capacity, search->max_input);
  size = ff_min(size, capacity);
  return ff_havoc_mutate(&search->havoc, memcpy(out, seed, size), size, capacity);
}

void ff_run_havoc(struct ff_search *search, const uint8_t *seed, uint32_t size, uint32_t count) {
  while (count && !must_return(search)) {
    for (; count && batch_has_room(search); count--)
      commit_input(search, havoc_into(search, next_input(search), seed, size, search->max_input));
    run_batch(search, 0);
  }
}

size_t ff_pack_havoc(struct ff_search *search, const uint8_t *seed, uint32_t size, uint32_t capacity,
                     uint32_t count, uint8_t *packed, size_t room) {
  size_t used = 0;
  for (; count && used + 4 + capacity <= room; count--) {
    uint32_t made = havoc_into(search, packed + used + 4, seed, size, capacity);
    ff_put(packed + used, 4, false, made);
    used += 4 + made;
  }
  return used;
}

void ff_run_custom(struct ff_search *search, const uint8_t *seed, uint32_t size, uint32_t count) {
  struct ff_orders *orders = &search->targets[FF_FAST]->shared->orders;
  struct ff_list corpus = search->havoc.corpus;
  orders->mutate_limit = search->max_input;
  size = ff_min(size, orders->mutate_limit);
  while (count && !must_return(search)) {
    struct ff_bytes partner = corpus.count ? corpus.items[ff_below(&search->havoc.random, corpus.count)]
                                           : (struct ff_bytes){seed, size};
    memcpy(next_input(search), partner.data, ff_min(partner.size, search->max_input));
    commit_input(search, ff_min(partner.size, search->max_input));
    memcpy(next_input(search), seed, size);
    uint32_t copies = ff_min(ff_min(count, search->batch_limit), FF_MAX_BATCH - 1);
    for (count -= copies; copies; copies--)
      orders->slots[search->batch_count++] = (struct ff_slot){search->batch_bytes, size};
    orders->mutate_seed = ff_next(&search->havoc.random) | 1;
    run_batch(search, 1);
  }
  orders->mutate_seed = 0;
}

size_t ff_run_packed(struct ff_search *search, const uint8_t *packed, size_t size) {
  size_t starts[FF_MAX_BATCH + 1], at = 0;
  while (at < size && !must_return(search)) {
    while (at < size && batch_has_room(search)) {
      uint64_t length = size - at < 4 ? UINT64_MAX : ff_get(packed + at, 4, false);
      if (length == UINT64_MAX || length > size - at - 4) {
        at = size;
        break;
      }
      starts[search->batch_count] = at;
      memcpy(next_input(search), packed + at + 4, ff_min(length, search->max_input));
      commit_input(search, ff_min(length, search->max_input));
      at += 4 + length;
    }
    starts[search->batch_count] = at;
    at = starts[run_batch(search, 0)];
  }
  return at;
}

uint32_t ff_run_patches(struct ff_search *search, const uint8_t *seed, uint32_t size,
                        const struct ff_patch *patches, uint32_t count) {
  uint32_t done = 0;
  while (done < count && !must_return(search)) {
    for (const struct ff_patch *patch = patches + done; patch < patches + count && batch_has_room(search);
         patch++) {
      uint8_t *out = next_input(search);
      uint32_t tail = size - patch->at - patch->removed;
      memcpy(out, seed, patch->at);
      memset(out + patch->at, 0, patch->added);
      memcpy(out + patch->at, patch->bytes, ff_min(patch->added, sizeof patch->bytes));
      memcpy(out + patch->at + patch->added, seed + size - tail, tail);
      commit_input(search, patch->at + patch->added + tail);
    }
    done += run_batch(search, 0);
  }
  return done;
}
