// The target wants a payload, then the sum of its bytes as a little-endian u32.
#include "frontier_mutator.h"

size_t frontier_repair(uint8_t *data, size_t size, const frontier_context *ctx) {
  if (size < 4) return 0;
  uint32_t sum = 0;
  for (size_t i = 0; i < size - 4; i++) sum += data[i];
  memcpy(data + size - 4, &sum, 4);
  return size;
}

size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx) {
  if (ctx->capacity < 8) return 0;
  while (size < 8) data[size++] = 0;
  size_t at = frontier_below(ctx, size - 4);
  data[at] = (uint8_t)frontier_random(ctx);
  return frontier_repair(data, size, ctx);
}
