/* Random mutation of one input in place.
 *
 * The caller owns the input and everything that `ff_havoc` points at; any of the lists may be empty. */
#ifndef FF_HAVOC_H
#define FF_HAVOC_H

#include <stddef.h>
#include <stdint.h>

#include "random.h"

/* cffi: begin */
enum ff_operator {
  FF_FLIP_BIT,
  FF_SET_BYTE,
  FF_SET_BOUNDARY,
  FF_ADD,
  FF_INSERT_BYTES,
  FF_INSERT_RUN,
  FF_ERASE,
  FF_TRUNCATE,
  FF_COPY_OVER,
  FF_COPY_INSERT,
  FF_REPEAT,
  FF_SWAP,
  FF_NUMBER_TEXT,
  FF_TOKEN_OVER,
  FF_TOKEN_INSERT,
  FF_TOKEN_FOR_WORD,
  FF_OPERAND,
  FF_SPLICE_OVER,
  FF_SPLICE_INSERT,
  FF_SPLICE_TAIL,
  FF_SPLICE_PHRASE,
  FF_OPERATOR_COUNT
};

struct ff_bytes {
  const uint8_t *data;
  uint32_t size;
};

struct ff_list {
  const struct ff_bytes *items;
  uint32_t count;
};

/* A value that the target compared, and what it compared it with. */
struct ff_swap {
  uint8_t seen_size, wanted_size;
  uint8_t seen[31], wanted[31];
};

struct ff_havoc {
  struct ff_random random;
  uint32_t stack_bits;      /* an input gets 1, 2, 4 ... or 2^stack_bits operators */
  const uint8_t *operators; /* drawn from evenly, so repeats give weight; none: all alike */
  uint32_t operator_count;
  struct ff_list corpus;
  struct ff_list tokens[3]; /* the user's, the target's compared constants, and its other words */
  const struct ff_swap *swaps;
  uint32_t swap_count;
  const uint32_t *focus; /* offsets that most operators should aim at */
  uint32_t focus_count;
};

/* Returns the new size, at most `capacity`. `size` must not exceed `capacity`. */
size_t ff_havoc_mutate(struct ff_havoc *havoc, uint8_t *data, size_t size, size_t capacity);
/* cffi: end */

/* Leaves only printable characters and white space. */
static inline void ff_to_ascii(uint8_t *data, size_t size) {
  for (uint8_t *at = data; at < data + size; at++) {
    *at &= 0x7f;
    if (*at == 0x7f || (*at < ' ' && (*at < '\t' || *at > '\r'))) *at = ' ';
  }
}

/* Integers of 1 to 8 bytes in either byte order. */
static inline uint64_t ff_get(const uint8_t *at, unsigned width, int big_endian) {
  uint64_t value = 0;
  for (unsigned index = 0; index < width; index++)
    value = value << 8 | at[big_endian ? index : width - 1 - index];
  return value;
}

static inline void ff_put(uint8_t *at, unsigned width, int big_endian, uint64_t value) {
  for (unsigned index = 0; index < width; index++, value >>= 8)
    at[big_endian ? width - 1 - index : index] = value;
}

#endif
