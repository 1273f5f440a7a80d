/* Finding the bytes that move one comparison's operands, and searching on those along its distance. */
#include <stdlib.h>
#include <string.h>

#include "executor.h"

struct climb {
  struct ff_executor *executor;
  uint8_t *data;
  uint32_t size, site, effort;
  uint64_t best;
  bool moved; /* some change has moved the distance, either way */
};

static bool exhausted(const struct climb *climb) { return !climb->effort || ff_must_stop(climb->executor); }

static uint64_t measure(struct climb *climb) {
  struct ff_executor *executor = climb->executor;
  if (exhausted(climb)) return FF_UNREACHED;
  climb->effort--;
  /* A crash in the trace variant is a finding too, and only the fast variant reports those. */
  if (!ff_trace(executor, climb->data, climb->size, UINT8_MAX, &climb->site, 1)) {
    ff_probe(executor, climb->data, climb->size, FF_FAST);
    return FF_UNREACHED;
  }
  uint64_t least = FF_UNREACHED;
  for (uint32_t index = 0; index < executor->record_count; index++) {
    uint64_t distance = ff_distance(executor, &executor->records[index]);
    if (distance < least) least = distance;
  }
  return least;
}

static struct climb start(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t site,
                          uint32_t effort) {
  struct climb climb = {executor, memcpy(ff_allocate(NULL, size), seed, size), size, site, effort, 0, false};
  climb.best = measure(&climb);
  return climb;
}

static uint64_t measure_flipped(struct climb *climb, struct ff_slot range, uint8_t bits) {
  for (uint32_t at = range.offset; at < range.offset + range.size; at++) climb->data[at] ^= bits;
  uint64_t distance = measure(climb);
  for (uint32_t at = range.offset; at < range.offset + range.size; at++) climb->data[at] ^= bits;
  return distance;
}

/* Halves every range that makes a difference. A byte whose change only loses the site is not hot. */
struct ff_influence ff_find_influence(struct ff_executor *executor, const uint8_t *seed, uint32_t size,
                                      uint32_t site, uint32_t effort) {
  struct ff_influence found = {0};
  struct climb climb = start(executor, seed, size, site, effort);
  struct ff_slot ranges[64] = {{0, size}};
  uint32_t pending = size && climb.best != FF_UNREACHED && measure(&climb) == climb.best;
  while (pending && found.hot_count < sizeof found.hot / sizeof *found.hot && !exhausted(&climb)) {
    struct ff_slot range = ranges[--pending];
    uint64_t distance = measure_flipped(&climb, range, range.size > 1 ? 0x19 : 0x01);
    if (range.size == 1 && distance == climb.best) distance = measure_flipped(&climb, range, 0x98);
    if (distance == climb.best) continue;
    if (range.size == 1) {
      if (distance != FF_UNREACHED)
        found.hot[found.hot_count++] = range.offset;
      else if (found.guard_count < FF_GUARD_BYTES)
        found.guards[found.guard_count++] = range.offset;
      continue;
    }
    /* The later half first: parsers read forwards, so what a deep branch tests tends to come late. */
    ranges[pending++] = (struct ff_slot){range.offset, range.size / 2};
    ranges[pending++] = (struct ff_slot){range.offset + range.size / 2, range.size - range.size / 2};
  }
  free(climb.data);
  return found;
}

/* Keeps the change if it comes closer. The fast variant then sees it, and so reports a side newly taken. */
static bool try_adding(struct climb *climb, uint32_t at, unsigned width, bool big, uint64_t step) {
  uint64_t old = ff_get(climb->data + at, width, big);
  ff_put(climb->data + at, width, big, old + step);
  uint64_t distance = measure(climb);
  climb->moved |= distance != climb->best && distance != FF_UNREACHED;
  if (distance < climb->best) {
    climb->best = distance;
    return true;
  }
  /* An ordering is passed by overshooting, which the distance does not show. */
  if (distance != FF_UNREACHED && distance != climb->best &&
      climb->executor->sites[climb->site].flags & FF_SITE_ORDERED)
    ff_probe(climb->executor, climb->data, climb->size, FF_FAST);
  ff_put(climb->data + at, width, big, old);
  return false;
}

/* Steps of every power of two, from the largest, each repeated for as long as it helps. */
static void descend_field(struct climb *climb, uint32_t at, unsigned width, bool big) {
  uint64_t before = climb->best;
  for (uint64_t step = (uint64_t)1 << (width * 8 - 1); step && climb->best && !exhausted(climb); step /= 2)
    for (int sign = -1; sign <= 1; sign += 2)
      for (int repeats = 0; repeats < 4 && try_adding(climb, at, width, big, step * sign); repeats++)
        continue;
  if (climb->best < before) ff_probe(climb->executor, climb->data, climb->size, FF_FAST);
}

static bool all_hot(const uint32_t *offsets, uint32_t count, uint32_t at, unsigned width) {
  unsigned hot = 0;
  for (uint32_t index = 0; index < count; index++) hot += offsets[index] - at < width;
  return hot == width;
}

/* A string is compared from its start, so only one more byte is ever hot. If each byte was transformed by
 * itself, as by an exclusive or, the one to solve next is its neighbour. */
static void walk_string(struct climb *climb, uint32_t at) {
  enum { EFFORT_A_BYTE = 384, MOST_MISSES = 2 };
  for (uint32_t misses = 0; at < climb->size && climb->best && misses < MOST_MISSES; at++) {
    uint64_t before = climb->best;
    climb->effort = EFFORT_A_BYTE;
    climb->moved = false;
    descend_field(climb, at, 1, false);
    /* It moves the distance, though not smoothly, so try every value. */
    uint8_t nearest = climb->data[at];
    for (unsigned step = 1; step < 256 && climb->moved && climb->best >> 8 == before >> 8; step++)
      try_adding(climb, at, 1, false, (uint8_t)(nearest + step - climb->data[at]));
    if (!climb->best) ff_probe(climb->executor, climb->data, climb->size, FF_FAST);
    misses = climb->best >> 8 < before >> 8 ? 0 : misses + 1;
  }
}

/* Changes two bytes so that their sum, their difference or their exclusive or stays the same. */
static uint64_t measure_pair(struct climb *climb, uint32_t first, uint32_t second, int way, uint8_t step) {
  uint8_t *a = &climb->data[first], *b = &climb->data[second], old_a = *a, old_b = *b;
  *a = way == 2 ? *a ^ step : *a + step;
  *b = way == 2 ? *b ^ step : way ? *b + step : *b - step;
  uint64_t distance = measure(climb);
  if (distance < climb->best)
    ff_probe(climb->executor, climb->data, climb->size, FF_FAST), climb->best = distance;
  *a = old_a, *b = old_b;
  return distance;
}

/* Where earlier tests constrain the same bytes, no single one can change without losing the site. */
static void move_pairs(struct climb *climb, const uint32_t *guards, uint32_t count) {
  uint64_t unmoved = climb->best;
  for (uint32_t first = 0; first < count; first++)
    for (uint32_t second = 0; second < first; second++)
      for (int way = 0; way < 3; way++) {
        uint64_t distance = measure_pair(climb, guards[first], guards[second], way, 1);
        if (distance == FF_UNREACHED) distance = measure_pair(climb, guards[first], guards[second], way, 255);
        if (distance == FF_UNREACHED || distance == unmoved) continue;
        for (uint32_t step = 2; step < 256 && climb->best && !exhausted(climb); step++)
          measure_pair(climb, guards[first], guards[second], way, step);
      }
}

void ff_descend(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t site,
                const struct ff_influence *influence, uint32_t effort) {
  const uint32_t *offsets = influence->hot, count = influence->hot_count;
  struct climb climb = start(executor, seed, size, site, effort);
  if (!count && climb.best != FF_UNREACHED) move_pairs(&climb, influence->guards, influence->guard_count);
  /* The first is the last in the input. */
  if (count && climb.best != FF_UNREACHED && executor->sites[site].kind >= FF_SITE_MEMORY) {
    walk_string(&climb, offsets[0]);
    climb.effort = effort;
    /* The fast variant does not measure strings, so it has not reported the progress. */
    if (measure(&climb) != FF_UNREACHED) ff_note_distances(executor, climb.data, size);
  }
  /* Single bytes are cheapest. Wider fields carry between bytes, which gets out of the corners that those
   * reach. */
  for (unsigned width = 1; width <= 8 && climb.best && climb.best != FF_UNREACHED && !exhausted(&climb);) {
    uint64_t before = climb.best;
    for (uint32_t index = 0; index < count; index++)
      for (int big = 0; big <= (width > 1) && all_hot(offsets, count, offsets[index], width); big++)
        descend_field(&climb, offsets[index], width, big);
    width = climb.best < before ? 1 : width * 2;
  }
  for (uint32_t index = 0; !climb.best && index < count; index++)
    for (int step = -1; step <= 1; step += 2) try_adding(&climb, offsets[index], 1, false, step);
  free(climb.data);
}
