/* Learning a seed's length fields. A number that the target compares is one if raising it loses coverage, and
 * adding as many bytes where it points wins the coverage back. */
#include <stdlib.h>
#include <string.h>

#include "search.h"

/* Whole elements of 1, 2, 3, 4 or 6 bytes. */
enum { GROWTH = 12, LEAST_LOSS = 2 };

struct study {
  struct ff_search *search;
  const uint8_t *seed;
  uint8_t *changed;
  uint32_t size, effort;
  uint32_t *features, feature_count;
  struct ff_length *found;
  uint32_t found_count;
};

/* How many of the seed's counters the changed input does not hit. */
static uint32_t loss(struct study *study, uint32_t size) {
  study->effort -= study->effort > 0;
  if (ff_probe(study->search, study->changed, size, FF_FAST) != FF_LOOK) return study->feature_count;
  const uint8_t *counters = study->search->targets[FF_FAST]->counters;
  uint32_t lost = 0;
  for (uint32_t index = 0; index < study->feature_count; index++)
    lost += !counters[study->features[index] >> 3];
  return lost;
}

static void raise_field(uint8_t *data, struct ff_length field) {
  ff_put(data + field.at, field.width, field.big, ff_get(data + field.at, field.width, field.big) + GROWTH);
}

/* The fields around it were found first, since they stand earlier, and grow with it. */
static uint32_t loss_when_grown(struct study *study, struct ff_length field) {
  memcpy(study->changed, study->seed, field.end);
  memset(study->changed + field.end, study->seed[field.end - 1], GROWTH);
  memcpy(study->changed + field.end + GROWTH, study->seed + field.end, study->size - field.end);
  raise_field(study->changed, field);
  for (const struct ff_length *outer = study->found; outer < study->found + study->found_count; outer++)
    if (outer->start <= field.end && field.end <= outer->end) raise_field(study->changed, *outer);
  return loss(study, study->size + GROWTH);
}

static bool examine(struct study *study, struct ff_length field) {
  raise_field(memcpy(study->changed, study->seed, study->size), field);
  uint32_t broken = loss(study, study->size);
  if (broken < LEAST_LOSS) return false;
  /* It counts from its own end, from after a tag, from itself, from the tag before it, or from the start. */
  uint32_t after = field.at + field.width, least = (broken + 1) / 2;
  const uint32_t starts[] = {after, after + 4, after + 1, after + 2, field.at, field.at - field.width, 0};
  uint32_t value = ff_get(study->seed + field.at, field.width, field.big);
  struct ff_length best = {0};
  for (size_t index = 0; index < sizeof starts / sizeof *starts && least; index++) {
    if (starts[index] > study->size - value || starts[index] + value < after) continue;
    field.start = starts[index], field.end = starts[index] + value;
    uint32_t lost = loss_when_grown(study, field);
    if (lost < least) least = lost, best = field;
  }
  if (best.width) study->found[study->found_count++] = best;
  return best.width;
}

/* For each number up to `size`: whether the last trace compared it. */
static bool *compared_numbers(const struct ff_search *search, uint32_t size) {
  bool *compared = memset(ff_allocate(NULL, size + 1), 0, size + 1);
  for (const struct ff_record *record = search->records; record < search->records + search->record_count;
       record++) {
    const struct ff_site *site = &search->sites[record->site];
    if (site->kind != FF_SITE_INTEGER) continue;
    if (record->left <= size) compared[record->left] = true;
    if (record->right <= size && !(site->flags & FF_SITE_CONSTANT)) compared[record->right] = true;
  }
  return compared;
}

/* The widest field whose lowest byte is at `low`, and that holds a compared number. */
static struct ff_length field_at(const uint8_t *seed, uint32_t size, uint32_t low, const bool *compared) {
  for (unsigned width = 4; width && seed[low]; width /= 2)
    for (int big = width > 1; big >= 0; big--) {
      uint32_t at = big ? low + 1 - width : low;
      if (at > low || at + width > size) continue;
      uint64_t value = ff_get(seed + at, width, big);
      if (value > size || value + GROWTH > ff_mask(width)) continue;
      /* A length that counts itself is often compared only once that is taken off. */
      if (compared[value] || (value > width && compared[value - width]))
        return (struct ff_length){.at = at, .width = width, .big = big};
    }
  return (struct ff_length){0};
}

uint32_t ff_learn_lengths(struct ff_search *search, const uint8_t *seed, uint32_t size, uint32_t effort,
                          struct ff_length found[FF_MAX_LENGTHS]) {
  const struct ff_target *fast = search->targets[FF_FAST];
  if (size + GROWTH > search->max_input || ff_probe(search, seed, size, FF_FAST) != FF_LOOK) return 0;
  struct study study = {search, seed, ff_allocate(NULL, size + GROWTH), size, effort, .found = found};
  study.features = ff_allocate(NULL, fast->counter_count * sizeof *study.features);
  study.feature_count = ff_features(fast->counters, fast->counter_count, study.features);
  ff_trace(search, seed, size, 64, NULL, 0);
  bool *compared = compared_numbers(search, size);
  for (uint32_t low = 0; low < size && study.effort && study.found_count < FF_MAX_LENGTHS; low++) {
    struct ff_length field = field_at(seed, size, low, compared);
    if (!field.width) continue;
    if (ff_must_stop(search)) break;
    if (examine(&study, field)) low = field.at + field.width - 1;
  }
  free(compared), free(study.features), free(study.changed);
  return study.found_count;
}
