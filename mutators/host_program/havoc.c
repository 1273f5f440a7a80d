/* LLVMFuzzerMutate, which libFuzzer mutators call on the bytes that they decoded. The caller owns data. */
#include "host.h"

#define MAX_RUN_BYTES 16
#define MAX_STEP 16

enum { FLIP_BIT, SET_BYTE, ADD, SET_BOUNDARY, ERASE, INSERT_RANDOM, INSERT_COPY, OVERWRITE_COPY, CHANGES };

static size_t below(size_t limit) { return frontier_below(current_context, limit); }

/* From 1 to limit, which is not 0, and mostly short. */
static size_t run_length(size_t limit) {
  return 1 + below(limit > MAX_RUN_BYTES && below(8) ? MAX_RUN_BYTES : limit);
}

/* The integer of 1, 2, 4 or 8 bytes at the start of data, in either byte order. */
static void change_integer(uint8_t *data, size_t size, bool to_boundary) {
  size_t width = (size_t)1 << below(4);
  while (width > size) width /= 2;
  bool big_endian = below(2);
  uint64_t value = 0;
  for (size_t i = 0; i < width; i++) value |= (uint64_t)data[big_endian ? width - 1 - i : i] << 8 * i;
  if (to_boundary) {
    value = (below(4) ? (uint64_t)1 << below(8 * width) : 0) - below(2);
  } else {
    uint64_t step = 1 + below(MAX_STEP);
    value += below(2) ? step : -step;
  }
  for (size_t i = 0; i < width; i++) data[big_endian ? width - 1 - i : i] = (uint8_t)(value >> 8 * i);
}

static size_t insert(uint8_t *data, size_t size, size_t capacity, bool copy) {
  size_t most = copy ? size : MAX_RUN_BYTES;
  size_t length = run_length(most < capacity - size ? most : capacity - size), at = below(size + 1);
  memmove(data + at + length, data + at, size - at);
  if (copy) {
    memmove(data + at, data + below(size - length + 1), length);
  } else {
    for (size_t i = 0; i < length; i++) data[at + i] = (uint8_t)below(256);
  }
  return size + length;
}

__attribute__((visibility("default"))) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) {
  if (size > capacity) size = capacity;
  if (size == 0) return capacity ? insert(data, 0, capacity, false) : 0;
  size_t at = below(size), length = run_length(size - at), change = below(CHANGES);
  if (change == SET_BYTE) {
    data[at] ^= (uint8_t)(1 + below(255));
  } else if (change == ADD || change == SET_BOUNDARY) {
    change_integer(data + at, size - at, change == SET_BOUNDARY);
  } else if (change == ERASE && length < size) {
    memmove(data + at, data + at + length, size - at - length);
    size -= length;
  } else if ((change == INSERT_RANDOM || change == INSERT_COPY) && size < capacity) {
    size = insert(data, size, capacity, change == INSERT_COPY);
  } else if (change == OVERWRITE_COPY && length < size) {
    memmove(data + at, data + below(size - length + 1), length);
  } else {
    data[at] ^= (uint8_t)(1u << below(8));
  }
  return size;
}
