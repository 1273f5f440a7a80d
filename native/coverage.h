/* Hit-count buckets and the novelty test, for the fuzzer and for the runtime inside targets.
 *
 * The caller owns every map. Maps are read in blocks of FF_BLOCK bytes, so they are padded to that. */
#ifndef FF_COVERAGE_H
#define FF_COVERAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FF_BLOCK 128

/* cffi: begin */
enum ff_sweeper { FF_SWEEP_PORTABLE, FF_SWEEP_AVX2 };

/* One bit for each of 1, 2, 3, 4-7, 8-15, 16-31, 32-127 and 128-255 hits. */
uint8_t ff_bucket(uint8_t count);

/* Whether a counter is in a bucket that `runner_seen` lacks. Clears all counters if not; if so, it leaves
 * alone the first block with a new bucket and all after it. */
bool ff_sweep(uint8_t *counters, const uint8_t *runner_seen, size_t size);
bool ff_sweep_with(enum ff_sweeper sweeper, uint8_t *counters, const uint8_t *runner_seen, size_t size);
enum ff_sweeper ff_best_sweeper(void);

/* A hash of which counters were hit, and of their buckets. */
uint64_t ff_path_hash(const uint8_t *counters, size_t size);

/* Lists the counters that were hit as `index << 3 | bucket number`, and returns how many. */
size_t ff_features(const uint8_t *counters, size_t size, uint32_t *features);
/* cffi: end */

/* A hash of which counters were hit, however often: an *execution pattern*. */
uint32_t ff_pattern_hash(const uint8_t *counters, size_t size);

/* The index of the first counter from `index` on that was hit, or `size`. */
static inline size_t ff_next_hit(const uint8_t *counters, size_t index, size_t size) {
  for (uint64_t word; index < size; index = (index | 7) + 1) {
    __builtin_memcpy(&word, counters + (index & ~(size_t)7), sizeof word);
    word >>= index % 8 * 8;
    if (word) return index + __builtin_ctzll(word) / 8;
  }
  return size;
}

#define FF_EACH_HIT(index, counters, size) \
  for (size_t index = 0; (index = ff_next_hit(counters, index, size)) < (size); index++)

#endif
