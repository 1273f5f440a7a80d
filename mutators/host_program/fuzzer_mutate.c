/* LLVMFuzzerMutate, which libFuzzer mutators call on the bytes that they decoded: the engine's havoc, with no
 * dictionary or corpus. The caller owns data. */
#include "havoc.h"
#include "host.h"

__attribute__((visibility("default"))) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity) {
  struct ff_havoc havoc = {.random = {frontier_random(current_context)}};
  size = ff_havoc_mutate(&havoc, data, size < capacity ? size : capacity, capacity);
  /* Mutators take 0 for a failure, so an empty input that no operator applied to still gains a byte. */
  if (!size && capacity) data[size++] = (uint8_t)frontier_random(current_context);
  return size;
}
