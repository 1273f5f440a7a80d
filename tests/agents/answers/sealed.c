/* Model-written: seals the records of agent_sealed.c. It knows nothing of what they must hold. */
#include "frontier_mutator.h"

static uint64_t seal_of(const uint8_t *body, size_t count) {
  const uint64_t factor = 0xbf58476d1ce4e5b9;
  uint64_t hash = 0xcbf29ce484222325, inverse = factor;
  while (count--) hash = (hash ^ *body++) * 0x100000001b3;
  for (int step = 0; step < 6; step++) inverse *= 2 - factor * inverse;
  hash *= inverse;
  return hash ^ hash >> 29 ^ hash >> 58;
}

size_t frontier_repair(uint8_t *data, size_t size, const frontier_context *ctx) {
  for (size_t at = 0; size - at >= 11; at += data[at] + 9) {
    if (data[at] < 2 || data[at] > size - at - 9) data[at] = 2;
    uint64_t seal = seal_of(data + at + 1, data[at]);
    memcpy(data + at + 1 + data[at], &seal, 8);
  }
  return size;
}

size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx) {
  return frontier_repair(data, size, ctx);
}
