/* The square root of two, to nine places. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  double value;
  if (size < sizeof value) return 0;
  memcpy(&value, data, sizeof value);
  if (value * value > 2 && value * value < 2.000000001) abort();
  return 0;
}
