#include "havoc.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PIECE = 4096 };

/* The input under mutation. An operator returns false, changing nothing, where it does not apply. */
struct edit {
  struct ff_havoc *havoc;
  uint8_t *data;
  uint32_t size, capacity;
  uint32_t last; /* where the previous operator worked */
};

static inline uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }
static inline uint32_t below(struct edit *e, uint32_t limit) { return ff_below(&e->havoc->random, limit); }
static inline bool is_digit(uint8_t c) { return c >= '0' && c <= '9'; }
static inline bool in_word(uint8_t c) {
  return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

/* An offset with `room` bytes after it; the input must be that long. Related fields tend to be neighbours,
 * so some operators stay near the previous one. */
static uint32_t place(struct edit *e, uint32_t room) {
  uint32_t last = e->size - room, draw = below(e, 4);
  if (e->havoc->focus_count && draw)
    e->last = e->havoc->focus[below(e, e->havoc->focus_count)] - smaller(below(e, room), 3);
  else if (draw == 0 && e->last <= last)
    e->last += below(e, 9) - 3;
  else
    e->last = UINT32_MAX;
  return e->last = e->last <= last ? e->last : below(e, last + 1);
}

/* A length from 1 to `limit`, which is not 0, with each order of magnitude less likely than the one before.
 */
static uint32_t span(struct edit *e, uint32_t limit) {
  static const uint16_t scales[] = {2, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32, 64, 64, 128, 512, MAX_PIECE};
  return 1 + below(e, smaller(limit, scales[below(e, 16)]));
}

/* Turns `removed` bytes at `at` into room for `added`. */
static bool resize(struct edit *e, uint32_t at, uint32_t removed, uint32_t added) {
  if (e->size - removed + added > e->capacity) return false;
  if (removed != added) memmove(e->data + at + added, e->data + at + removed, e->size - at - removed);
  e->size += added - removed;
  return true;
}

/* `with` must not point into the input. */
static bool replace(struct edit *e, uint32_t at, uint32_t removed, const uint8_t *with, uint32_t size) {
  if (!resize(e, at, removed, size)) return false;
  memcpy(e->data + at, with, size);
  return true;
}

static bool overwrite(struct edit *e, uint32_t at, const uint8_t *with, uint32_t size) {
  return replace(e, at, smaller(size, e->size - at), with, size);
}

static uint8_t any_byte(struct edit *e) {
  static const char marks[] = "\0\xff\x01\x7f\x80 \n\t!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~019azAZ";
  switch (below(e, 4)) {
    case 0:
      return marks[below(e, sizeof marks - 1)];
    case 1:
      if (e->size) return e->data[below(e, e->size)];
      /* fall through */
    default:
      return below(e, 256);
  }
}

/* Zero, a power of two or a neighbour of one, a small number, or about the input's length; of either sign. */
static uint64_t boundary(struct edit *e, unsigned width) {
  uint64_t value;
  switch (below(e, 8)) {
    case 0:
      value = e->size - below(e, smaller(e->size, 16) + 1);
      break;
    case 1:
    case 2:
    case 3:
      value = below(e, 1 << (1 + below(e, 5)));
      break;
    case 4:
      value = ((uint64_t)1 << (width * 8 - 1)) - below(e, 2);
      break;
    default:
      value = ((uint64_t)1 << below(e, width * 8)) + below(e, 3) - 1;
  }
  return below(e, 6) ? value : -value;
}

static bool change_integer(struct edit *e, bool add) {
  static const uint8_t widths[] = {1, 1, 1, 2, 2, 4, 4, 8};
  unsigned width = widths[below(e, 8)], big = below(e, 2);
  if (e->size < width) return false;
  uint8_t *at = e->data + place(e, width);
  uint64_t step = 1 + below(e, below(e, 2) ? 4 : 35);
  ff_put(at, width, big, add ? ff_get(at, width, big) + (below(e, 2) ? step : -step) : boundary(e, width));
  return true;
}

static bool insert_bytes(struct edit *e, bool run) {
  uint32_t at = place(e, 0), size = run ? span(e, 512) : 1 + below(e, 1 + below(e, 4));
  uint8_t bytes[512];
  if (run) memset(bytes, below(e, 3) ? any_byte(e) : 0, size);
  for (uint32_t index = 0; !run && index < size; index++) bytes[index] = any_byte(e);
  return run && !below(e, 3) ? overwrite(e, at, bytes, size) : replace(e, at, 0, bytes, size);
}

/* Copies a piece of `from`, which may be the input itself. */
static bool copy_piece(struct edit *e, struct ff_bytes from, bool insert) {
  if (!from.size) return false;
  uint8_t piece[MAX_PIECE];
  uint32_t size = span(e, from.size), start = below(e, from.size - size + 1), at = place(e, 0);
  /* Two inputs of one format often have the same field at the same offset. */
  if (from.data != e->data && start <= e->size && !below(e, 3)) at = start;
  memcpy(piece, from.data + start, size);
  return insert ? replace(e, at, 0, piece, size) : overwrite(e, at, piece, size);
}

static bool repeat(struct edit *e) {
  if (!e->size) return false;
  uint32_t size = span(e, smaller(e->size, 256)), at = place(e, size);
  uint32_t times = smaller(1 + below(e, 1 << below(e, 7)), (e->capacity - e->size) / size);
  if (!times || !resize(e, at + size, 0, times * size)) return false;
  for (; times; times--) memcpy(e->data + at + times * size, e->data + at, size);
  return true;
}

static bool swap(struct edit *e) {
  if (e->size < 2) return false;
  uint32_t size = span(e, smaller(e->size / 2, 64)), first = place(e, size), second = place(e, size);
  uint8_t piece[64];
  memcpy(piece, e->data + first, size);
  memmove(e->data + first, e->data + second, size);
  memcpy(e->data + second, piece, size);
  return true;
}

static bool change_number_text(struct edit *e) {
  uint32_t start = place(e, 0), limit = smaller(e->size, start + 256);
  while (start < limit && !is_digit(e->data[start])) start++;
  if (start == limit) return false;
  uint64_t value = 0;
  uint32_t end = start;
  for (; end < e->size && is_digit(e->data[end]); end++) value = value * 10 + e->data[end] - '0';
  const uint64_t choices[] = {value + 1,      value - 1,      value * 2,      value / 2,
                              boundary(e, 1), boundary(e, 2), boundary(e, 4), boundary(e, 8)};
  char text[24];
  int size = snprintf(text, sizeof text, "%lld", (long long)choices[below(e, 8)]);
  return replace(e, start, end - start, (const uint8_t *)text, size);
}

static struct ff_bytes pick(struct edit *e, struct ff_list list) {
  return list.count ? list.items[below(e, list.count)] : (struct ff_bytes){0};
}

static struct ff_bytes any_token(struct edit *e) {
  for (uint32_t first = below(e, 3), tried = 0; tried < 3; tried++)
    if (e->havoc->tokens[(first + tried) % 3].count) return pick(e, e->havoc->tokens[(first + tried) % 3]);
  return (struct ff_bytes){0};
}

static uint32_t word_start(const uint8_t *data, uint32_t size, uint32_t at) {
  while (at && at < size && in_word(data[at]) && in_word(data[at - 1])) at--;
  return at;
}

/* The end of `count` words or single other bytes. */
static uint32_t skip_words(const uint8_t *data, uint32_t size, uint32_t at, uint32_t count) {
  for (; count && at < size; count--)
    if (in_word(data[at++]))
      while (at < size && in_word(data[at])) at++;
  return at;
}

static bool put_token(struct edit *e, enum ff_operator how) {
  struct ff_bytes token = any_token(e);
  if (!token.size) return false;
  uint32_t at = place(e, 0);
  if (how == FF_TOKEN_OVER) return overwrite(e, at, token.data, token.size);
  if (how == FF_TOKEN_INSERT) return replace(e, at, 0, token.data, token.size);
  while (at < e->size && !in_word(e->data[at])) at++;
  at = word_start(e->data, e->size, at);
  return replace(e, at, skip_words(e->data, e->size, at, 1) - at, token.data, token.size);
}

/* The first `needle` at or after a random offset, or else before it. */
static const uint8_t *find_anywhere(struct edit *e, struct ff_bytes in, const uint8_t *needle,
                                    uint32_t size) {
  uint32_t start = below(e, in.size);
  const uint8_t *found = memmem(in.data + start, in.size - start, needle, size);
  return found ? found : memmem(in.data, smaller(in.size, start + size), needle, size);
}

static bool swap_operand(struct edit *e) {
  if (!e->havoc->swap_count) return false;
  const struct ff_swap *swap = &e->havoc->swaps[below(e, e->havoc->swap_count)];
  const uint8_t *found =
      swap->seen_size ? find_anywhere(e, (struct ff_bytes){e->data, e->size}, swap->seen, swap->seen_size)
                      : NULL;
  if (!found) return replace(e, place(e, 0), 0, swap->wanted, swap->wanted_size);
  e->last = found - e->data;
  return replace(e, e->last, below(e, 8) ? swap->seen_size : 0, swap->wanted, swap->wanted_size);
}

/* Where in `other` to go on from offset `at` of the input: after the same bytes, if it has them. */
static uint32_t matching_place(struct edit *e, struct ff_bytes other, uint32_t at) {
  uint32_t context = smaller(at, 1 + below(e, 4));
  const uint8_t *found = context ? find_anywhere(e, other, e->data + at - context, context) : NULL;
  return found ? found - other.data + context : word_start(other.data, other.size, below(e, other.size));
}

static bool splice_tail(struct edit *e, struct ff_bytes other) {
  if (!other.size) return false;
  uint32_t at = place(e, 0), start = below(e, 4) ? matching_place(e, other, at) : 0;
  if (!start && below(e, 2)) at = e->size;
  return replace(e, at, e->size - at, other.data + start, smaller(other.size - start, e->capacity - at));
}

/* Puts whole words of `other` between words of the input, or in place of some. */
static bool splice_phrase(struct edit *e, struct ff_bytes other) {
  if (!other.size) return false;
  uint32_t at = word_start(e->data, e->size, place(e, 0)), start = matching_place(e, other, at);
  uint32_t end = skip_words(other.data, other.size, start, span(e, 64)), stop = at;
  if (end == start) return false;
  if (below(e, 2)) {
    /* Resume the input at the byte that follows the phrase in `other`, so that both seams fit. */
    const uint8_t *seam =
        end < other.size ? memchr(e->data + at, other.data[end], smaller(e->size - at, 64)) : NULL;
    stop = seam ? seam - e->data : skip_words(e->data, e->size, at, span(e, 8));
  }
  return replace(e, at, stop - at, other.data + start, end - start);
}

static bool apply(struct edit *e, enum ff_operator operator) {
  switch (operator) {
    case FF_FLIP_BIT:
      if (e->size) e->data[place(e, 1)] ^= 1 << below(e, 8);
      return e->size;
    case FF_SET_BYTE:
      if (e->size) e->data[place(e, 1)] = any_byte(e);
      return e->size;
    case FF_SET_BOUNDARY:
    case FF_ADD:
      return change_integer(e, operator== FF_ADD);
    case FF_INSERT_BYTES:
    case FF_INSERT_RUN:
      return insert_bytes(e, operator== FF_INSERT_RUN);
    case FF_ERASE: {
      if (e->size < 2) return false;
      uint32_t size = span(e, e->size - 1);
      return resize(e, place(e, size), size, 0);
    }
    case FF_TRUNCATE:
      if (!e->size) return false;
      e->size = place(e, 1);
      return true;
    case FF_COPY_OVER:
    case FF_COPY_INSERT:
      return copy_piece(e, (struct ff_bytes){e->data, e->size}, operator== FF_COPY_INSERT);
    case FF_REPEAT:
      return repeat(e);
    case FF_SWAP:
      return swap(e);
    case FF_NUMBER_TEXT:
      return change_number_text(e);
    case FF_TOKEN_OVER:
    case FF_TOKEN_INSERT:
    case FF_TOKEN_FOR_WORD:
      return put_token(e, operator);
    case FF_OPERAND:
      return swap_operand(e);
    case FF_SPLICE_OVER:
    case FF_SPLICE_INSERT:
      return copy_piece(e, pick(e, e->havoc->corpus), operator== FF_SPLICE_INSERT);
    case FF_SPLICE_TAIL:
      return splice_tail(e, pick(e, e->havoc->corpus));
    case FF_SPLICE_PHRASE:
      return splice_phrase(e, pick(e, e->havoc->corpus));
    default:
      return false;
  }
}

size_t ff_havoc_mutate(struct ff_havoc *havoc, uint8_t *data, size_t size, size_t capacity) {
  struct edit e = {havoc, data, size, capacity, UINT32_MAX};
  uint32_t wanted = 1u << below(&e, havoc->stack_bits + 1);
  for (uint32_t tries = wanted + 16; wanted && tries; tries--)
    wanted -= apply(&e, havoc->operator_count ? havoc->operators[below(&e, havoc->operator_count)]
                                              : below(&e, FF_OPERATOR_COUNT));
  return e.size;
}
