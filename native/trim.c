/* Shortening a seed: a shorter one runs faster, and more of its mutations land where they matter. */
#include <stdlib.h>
#include <string.h>

#include "executor.h"

static bool keeps(const uint8_t *counters, const uint32_t *features, uint32_t count, uint32_t exact) {
  for (uint32_t index = 0; index < count; index++) {
    uint8_t hits = counters[features[index] >> 3];
    if (index < exact ? ff_bucket(hits) != 1 << (features[index] & 7) : !hits) return false;
  }
  return true;
}

uint32_t ff_trim(struct ff_executor *executor, uint8_t *data, uint32_t size, const uint32_t *features,
                 uint32_t count, uint32_t exact, uint32_t effort) {
  uint8_t *shorter = ff_allocate(NULL, size);
  uint32_t step = 1;
  while (step * 4 <= size) step *= 2;
  for (; step && size / step <= effort; step /= 2)
    /* From the end, where removing a piece shifts nothing that the rest depends on. */
    for (uint32_t end = size; end >= step && size > step && effort && !ff_must_stop(executor);
         end -= step, effort--) {
      memcpy(shorter, data, end - step);
      memcpy(shorter + end - step, data + end, size - end);
      if (ff_probe(executor, shorter, size - step, FF_FAST) != FF_COMPLETED ||
          executor->targets[FF_FAST]->rejected)
        continue;
      if (keeps(executor->targets[FF_FAST]->counters, features, count, exact))
        memcpy(data, shorter, size -= step);
    }
  free(shorter);
  return size;
}
