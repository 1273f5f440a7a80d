/* A computed value whose bytes lie far inside the input, where blind mutation seldom lands. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint32_t part[2];
  if (size < 700) return 0;
  memcpy(part, data + 611, sizeof part);
  if ((uint64_t)part[0] * 5 + part[1] / 3 == 12345678901ULL) abort();
  return 0;
}
