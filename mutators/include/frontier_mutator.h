/* The interface of a frontier-fuzzer mutator: include this and define frontier_mutate.
 * The host owns every buffer here, and each is valid for one call only. */
#ifndef FRONTIER_MUTATOR_H
#define FRONTIER_MUTATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FRONTIER_ABI_VERSION 1

enum { FRONTIER_INTEGER = 0, FRONTIER_FLOAT = 1, FRONTIER_MEMORY = 2 };

/* The two sides of one comparison that the target made. This layout never changes. */
typedef struct frontier_operands {
  const uint8_t *left, *right; /* numbers are little-endian, in their own width */
  size_t left_size, right_size;
  uint64_t left_int, right_int;   /* FRONTIER_INTEGER: the low 64 bits, zero-extended */
  double left_float, right_float; /* FRONTIER_FLOAT of 4 or 8 bytes */
  uint32_t kind;
} frontier_operands;

/* No pointer in it is ever NULL. Fields are only added at the end: context_size says which exist. */
typedef struct frontier_context {
  size_t context_size;
  uint64_t seed;        /* differs for each call */
  size_t capacity;      /* data has room for this many bytes */
  const uint8_t *other; /* another input of the corpus, to splice from; may be empty */
  size_t other_size;
  const frontier_operands *operands; /* what the branch compared when the target ran data; may be none */
  size_t operand_count;
  uint64_t *random_state; /* for frontier_random */
} frontier_context;

#pragma GCC visibility push(default)

/* Change data in place and return its new size, at most ctx->capacity, or 0 to offer nothing. */
size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx);

/* Optional. Make an input valid again after random mutation, in place. Return its new size, or 0 to have it
 * run as it came. There are no operands here. */
size_t frontier_repair(uint8_t *data, size_t size, const frontier_context *ctx);

/* Weak, so that several files of one plugin may include this header. */
extern __attribute__((weak)) const uint32_t frontier_abi_version;
const uint32_t frontier_abi_version = FRONTIER_ABI_VERSION;

#pragma GCC visibility pop

/* 64 random bits (SplitMix64). */
static inline uint64_t frontier_random(const frontier_context *ctx) {
  uint64_t bits = *ctx->random_state += 0x9e3779b97f4a7c15u;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

/* A random number under limit, or 0 when limit is 0. */
static inline size_t frontier_below(const frontier_context *ctx, size_t limit) {
  return limit ? (size_t)(frontier_random(ctx) % limit) : 0;
}

#ifdef __cplusplus
}
#endif
#endif
