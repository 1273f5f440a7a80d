/* A sparse switch, then an exact input length. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static volatile int kind;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint32_t opcode;
  if (size < 4) return 0;
  memcpy(&opcode, data, 4);
  switch (opcode) {
    case 0x11c3a207:
      kind = 1;
      break;
    case 0x5e0b77f1:
      kind = 2;
      break;
    case 0x7ac4d913:
      if (size == 1777) abort();
      break;
    case 0xe2196b44:
      kind = 3;
      break;
  }
  return 0;
}
