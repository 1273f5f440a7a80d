/* The executor's inner loops. Python picks an input, a stage and a budget. These functions mutate and run,
 * and queue an event for each input with new coverage, a smaller branch distance or a new failure.
 *
 * Python owns the `ff_executor`, its targets and every array that it points at, except the events and the
 * trace records, which ff_executor_close frees. Input buffers belong to the caller. A *packed batch* is a run
 * of inputs, each after its length as 32 little-endian bits. */
#ifndef FF_EXECUTOR_H
#define FF_EXECUTOR_H

#include "coverage.h"
#include "havoc.h"
#include "target.h"

/* cffi: begin */
#define FF_KNOWN_FAULTS 65536
#define FF_PATTERN_BYTES 8388608
#define FF_GUARD_BYTES 4

enum ff_event_kind {
  FF_EVENT_CRASH,
  FF_EVENT_HANG,
  FF_EVENT_OUT_OF_MEMORY,
  FF_EVENT_EXIT,
  FF_EVENT_UNFREED,
  FF_EVENT_COVERAGE,
  FF_EVENT_CLOSER
};

struct ff_event {
  enum ff_event_kind kind;
  int status; /* of a failure, as from waitpid; for FF_EVENT_UNFREED, whether it has new coverage */
  uint8_t *data, *history; /* history: for a failure, the latest of its runner's earlier inputs, packed */
  uint32_t size, history_size, earlier_inputs;
  struct ff_fault fault;
  uint64_t hash;  /* of the fault */
  uint32_t *keys; /* what was new: packed hit counts, a failure's counters, or cmp sites */
  uint32_t key_count;
};

struct ff_site {
  uint8_t kind, bytes, flags;
  uint8_t open; /* it may decide a branch that has an untaken side */
  uint32_t first_case, case_count;
};

struct ff_patch {
  uint32_t at, removed, added; /* added bytes past the end of `bytes` are zeros */
  uint8_t bytes[68];
};

/* `copies` more of the `size` bytes at `at`. */
struct ff_stretch {
  uint32_t at, size, copies;
};

/* The bytes that move a comparison's operands; and the last few without which it is not reached. */
struct ff_influence {
  uint32_t hot[64], hot_count, guards[FF_GUARD_BYTES], guard_count;
};

struct ff_executor {
  struct ff_target *targets[3]; /* by variant; one target usually serves all three */
  struct ff_havoc havoc;
  uint32_t max_input;
  bool plain_operands; /* input-to-state looks for an operand's own bytes only, and tries no encodings */
  bool only_ascii;     /* every input is turned into ASCII before it runs */

  uint32_t site_count;
  const struct ff_site *sites;
  const uint64_t *case_values;
  const uint8_t *case_open;
  uint64_t *least_distances;   /* for each site, the least distance so far; 0 if it is not watched */
  uint8_t *failed_counters[4]; /* by event kind: the counters that such failures have hit */
  uint64_t known_faults[FF_KNOWN_FAULTS]; /* a cache of the hashes of faults that were queued */

  const uint32_t *fault_sites;
  uint32_t fault_site_count;
  uint8_t *stretch_tries, recursion_tries[1024]; /* by site, and by a hash of the recursion */
  bool traces_faults;

  /* If `patterns` is set: a bit for each execution pattern met, and the inputs that first had one, packed. */
  uint8_t *patterns, *pattern_inputs;
  size_t pattern_size, pattern_room;

  uint64_t executions, execution_limit, deadline_ns;
  uint64_t corruptions, exits, crashes, hangs;
  uint32_t batch_limit, batch_count, batch_bytes;

  struct ff_event *events;
  uint32_t event_count, event_capacity;
  bool urgent; /* a fault is queued, and should be saved before anything else runs */

  struct ff_record *records; /* of the last trace */
  struct ff_byte_record *byte_records;
  uint32_t record_count;
  uint64_t stack_depth;
};

/* executor.c */
bool ff_must_stop(const struct ff_executor *executor);
void ff_clear_events(struct ff_executor *executor);
void ff_executor_close(struct ff_executor *executor);
void ff_name_input_folder(struct ff_target *target, const char *folder);
void ff_allow_snapshot_mode(struct ff_target *target, bool allowed);
int ff_snapshot_refusal(const struct ff_target *target);
void ff_forget_snapshot_refusal(struct ff_target *target);
/* The server runs this input before it forks the next runner. Null asks a later server not to. */
void ff_set_warm_up(struct ff_target *target, const uint8_t *data, uint32_t size);
void ff_set_start_variant(struct ff_target *target, enum ff_variant variant);
void ff_hash_patterns(struct ff_target *target);
void ff_set_distance_bound(struct ff_executor *executor, uint32_t site, uint64_t value);
void ff_restore_distance_bounds(struct ff_executor *executor);
/* Runs one input and leaves its maps to be read. Anything new in them is queued too. */
enum ff_outcome ff_probe(struct ff_executor *executor, const uint8_t *data, uint32_t size,
                         enum ff_variant variant);
void ff_run_havoc(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t count);
void ff_run_custom(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t count);
/* Runs packed inputs in a new runner, until one fails or exits. It queues no events. */
enum ff_outcome ff_run_sequence(struct ff_executor *executor, const uint8_t *packed, size_t size,
                                uint32_t *finished);
/* These two return how far they got, in bytes and in patches, so that the caller can go on from there. */
size_t ff_run_packed(struct ff_executor *executor, const uint8_t *packed, size_t size);
uint32_t ff_run_patches(struct ff_executor *executor, const uint8_t *seed, uint32_t size,
                        const struct ff_patch *patches, uint32_t count);
size_t ff_pack_havoc(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t capacity,
                     uint32_t count, uint8_t *packed, size_t room);

/* trace.c. Each site writes at most `budget` records; with `only`, the others write none. */
bool ff_trace(struct ff_executor *executor, const uint8_t *data, uint32_t size, uint8_t budget,
              const uint32_t *only, uint32_t only_count);
uint64_t ff_distance(const struct ff_executor *executor, const struct ff_record *record);
/* From the last trace: the index of each site's closest record. */
uint32_t ff_closest_records(const struct ff_executor *executor, uint32_t *indexes, uint32_t room);
/* From the last trace: queues the watched sites that `data` comes closer to. */
void ff_note_distances(struct ff_executor *executor, const uint8_t *data, uint32_t size);
/* From the last trace, which was of `data`. With null, also swaps of values that are not in the input. */
uint32_t ff_collect_swaps(struct ff_executor *executor, const uint8_t *data, uint32_t size,
                          struct ff_swap *swaps, uint32_t room);

/* input_to_state.c. Patches that put a wanted operand where the input supplies the other, the best first. */
uint32_t ff_input_to_state_patches(struct ff_executor *executor, const uint8_t *seed, uint32_t size,
                                   uint32_t effort, struct ff_patch *patches, uint32_t room);

/* trim.c. Shortens `data` while the first `exact` features keep their bucket and the rest are still hit. */
uint32_t ff_trim(struct ff_executor *executor, uint8_t *data, uint32_t size, const uint32_t *features,
                 uint32_t count, uint32_t exact, uint32_t effort);

/* descent.c */
struct ff_influence ff_find_influence(struct ff_executor *executor, const uint8_t *seed, uint32_t size,
                                      uint32_t site, uint32_t effort);
void ff_descend(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t site,
                const struct ff_influence *influence, uint32_t effort);

/* stretch.c. Tries `effort` pieces of the seed, and lists the repetitions that should make it fault. */
uint32_t ff_plan_stretches(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t effort,
                           struct ff_stretch *stretches, uint32_t room);

/* repair.c. Rewrites stored values until the sites compare equal. Returns how many; *failed is a site that it
 * could not satisfy, or UINT32_MAX. */
uint32_t ff_repair(struct ff_executor *executor, uint8_t *data, uint32_t size, const uint32_t *sites,
                   uint32_t count, uint32_t *failed);
/* cffi: end */

#define FF_UNREACHED UINT64_MAX

/* events.c. The first queues the events of the fast variant's input at the cursor. */
void ff_queue_events(struct ff_executor *executor, enum ff_outcome outcome);
void ff_note_patterns(struct ff_executor *executor, uint32_t first, uint32_t end);
void ff_note_lowered_bounds(struct ff_executor *executor, struct ff_bytes input, bool keep);
struct ff_event *ff_queue_event(struct ff_executor *executor, enum ff_event_kind kind, const uint8_t *data,
                                uint32_t size);
void ff_add_key(struct ff_event *event, uint32_t value);
void *ff_allocate(void *old, size_t size);

double ff_real(uint64_t bits, unsigned bytes);
/* The record's bytes, or NULL if it is about numbers. */
const struct ff_byte_record *ff_record_bytes(const struct ff_executor *executor,
                                             const struct ff_record *record);

static inline uint64_t ff_mask(unsigned bytes) {
  return bytes >= 8 ? UINT64_MAX : ((uint64_t)1 << bytes * 8) - 1;
}

static inline int64_t ff_extend(uint64_t value, unsigned bytes) {
  unsigned spare = bytes >= 8 ? 0 : 64 - bytes * 8;
  return (int64_t)(value << spare) >> spare;
}

/* Whether a value of `bytes` bytes could have been extended, with zeros or its sign, from `width` bytes. */
static inline bool ff_fits(uint64_t value, unsigned width, unsigned bytes) {
  return value <= ff_mask(width) || ((uint64_t)ff_extend(value, width) & ff_mask(bytes)) == value;
}

#endif
