/* A small seeded generator (splitmix64) and the hash that goes with it. */
#ifndef FF_RANDOM_H
#define FF_RANDOM_H

#include <stdint.h>

/* cffi: begin */
struct ff_random {
  uint64_t state;
};
/* cffi: end */

static inline uint64_t ff_mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

static inline uint64_t ff_next(struct ff_random *random) {
  return ff_mix(random->state += 0x9e3779b97f4a7c15);
}

/* A number from 0 to limit - 1, or 0 if the limit is 0. */
static inline uint32_t ff_below(struct ff_random *random, uint32_t limit) {
  return (ff_next(random) >> 32) * limit >> 32;
}

#endif
