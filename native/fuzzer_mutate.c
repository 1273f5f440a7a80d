#include "fuzzer_mutate.h"

#include <string.h>

static struct ff_havoc hinted = {.random = {1}, .stack_bits = 1};

void ff_sample_hints(struct ff_havoc *havoc, struct ff_hints *hints) {
  for (unsigned kind = 0; kind < 3; kind++) {
    struct ff_list all = havoc->tokens[kind];
    uint32_t count = 0;
    for (uint32_t index = 0; index < all.count && index < FF_HINTED_TOKENS; index++) {
      struct ff_bytes token =
          all.items[all.count <= FF_HINTED_TOKENS ? index : ff_below(&havoc->random, all.count)];
      struct ff_hinted_token *to = &hints->tokens[kind][count];
      if (token.size <= sizeof to->bytes) memcpy(to->bytes, token.data, to->size = token.size), count++;
    }
    hints->token_counts[kind] = count;
  }
  hints->swap_count = havoc->swap_count < FF_HINTED_SWAPS ? havoc->swap_count : FF_HINTED_SWAPS;
  memcpy(hints->swaps, havoc->swaps, hints->swap_count * sizeof *hints->swaps);
}

void ff_use_hints(const struct ff_hints *hints) {
  static struct ff_bytes tokens[3][FF_HINTED_TOKENS];
  for (unsigned kind = 0; kind < 3; kind++) {
    for (uint32_t index = 0; index < hints->token_counts[kind]; index++)
      tokens[kind][index] =
          (struct ff_bytes){hints->tokens[kind][index].bytes, hints->tokens[kind][index].size};
    hinted.tokens[kind] = (struct ff_list){tokens[kind], hints->token_counts[kind]};
  }
  hinted.swaps = hints->swaps, hinted.swap_count = hints->swap_count;
}

void ff_seed_fuzzer_mutate(uint64_t seed) { hinted.random.state = seed; }

__attribute__((weak, visibility("default"))) void __msan_unpoison(const volatile void *start, size_t size);

__attribute__((weak, visibility("default"))) size_t LLVMFuzzerMutate(uint8_t *data, size_t size,
                                                                     size_t capacity) {
  if (capacity > INT32_MAX) capacity = INT32_MAX; /* havoc counts in 32 bits */
  size = ff_havoc_mutate(&hinted, data, size < capacity ? size : capacity, capacity);
  /* Mutators take 0 for a failure, so an input that ends up empty gains a byte. */
  if (!size && capacity) data[size++] = (uint8_t)ff_next(&hinted.random);
  if (__msan_unpoison) __msan_unpoison(data, size);
  return size;
}
