/* LLVMFuzzerMutate, which a custom mutator calls on the bytes that it has decoded: one round of our havoc.
 * Targets and the plugin host link the same code.
 *
 * Havoc's tokens and compared values live in the fuzzer's process, so it sends a sample of them, the *hints*,
 * with each batch. The caller owns the hints, and keeps them until it gives others. */
#ifndef FF_FUZZER_MUTATE_H
#define FF_FUZZER_MUTATE_H

#include "havoc.h"

/* cffi: begin */
#define FF_HINTED_TOKENS 64
#define FF_HINTED_SWAPS 128

struct ff_hinted_token {
  uint8_t size, bytes[127];
};

struct ff_hints {
  uint32_t token_counts[3], swap_count;
  struct ff_hinted_token tokens[3][FF_HINTED_TOKENS]; /* of each of ff_havoc.tokens */
  struct ff_swap swaps[FF_HINTED_SWAPS];
};

void ff_sample_hints(struct ff_havoc *havoc, struct ff_hints *hints);
/* cffi: end */

void ff_use_hints(const struct ff_hints *hints);
void ff_seed_fuzzer_mutate(uint64_t seed);

#endif
