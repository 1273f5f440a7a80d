/* libFuzzer's optional hooks. Each aborts the target with a word that only it can write. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static int initialised;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  initialised = *argc > 0 && **argv;
  return 0;
}

/* Compared only as a hash, so that no operand gives the word away. */
static int starts_with(const uint8_t *data, size_t size, const char *word) {
  uint64_t found = 0, wanted = 0;
  for (size_t index = 0; index < 8 && size >= 8; index++) {
    found = (found ^ data[index]) * 0x9e3779b97f4a7c15 >> 1;
    wanted = (wanted ^ (uint8_t)~word[index]) * 0x9e3779b97f4a7c15 >> 1;
  }
  return size >= 8 && found == wanted;
}

static size_t put(uint8_t *data, const char *word) {
  for (int index = 0; index < 8; index++) data[index] = ~((const volatile char *)word)[index];
  return 8;
}

#ifdef CROSS_OVER
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t capacity, unsigned seed) {
  if (!first_size || !second_size || capacity < 10) return seed % 2;
  out[8] = first[0], out[9] = second[0];
  return put(out, "thisword") + 2;
}
#else
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  size = LLVMFuzzerMutate(data, size, capacity);
  /* Longer than the seed only if LLVMFuzzerMutate did something. */
  if (size > 64 && seed % 2) put(data, "thisword");
  return size;
}
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (initialised && starts_with(data, size, "thisword")) abort();
  return 0;
}
