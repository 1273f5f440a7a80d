/* LLVMFuzzerMutate, for a harness's own mutator to call: one round of our havoc. */
#include "../../native/havoc.h"
#include "runtime.h"

static struct ff_havoc havoc = {.random = {1}, .stack_bits = 1};

void ff_seed_fuzzer_mutate(unsigned seed) { havoc.random.state = seed; }

__attribute__((visibility("default"))) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) {
  return ff_havoc_mutate(&havoc, data, size < capacity ? size : capacity, capacity);
}
