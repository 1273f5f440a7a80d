/* The root of a quadratic: no offset or encoding turns the compared value into the input's. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint32_t value;
  if (size < 8) return 0;
  memcpy(&value, data + 2, sizeof value);
  if ((uint64_t)value * value + value == 2718281828ULL * 2718281829ULL) abort();
  return 0;
}
