/* Each record carries a seal. The bug needs ordinary mutation inside sealed records. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static uint64_t fold(const uint8_t *bytes, size_t count) {
  uint64_t hash = 0xcbf29ce484222325;
  while (count--) hash = (hash ^ *bytes++) * 0x100000001b3;
  return hash;
}

static int sealed(const uint8_t *body, size_t count) {
  uint64_t seal;
  memcpy(&seal, body + count, 8);
  seal = (seal ^ seal >> 29) * 0xbf58476d1ce4e5b9;
  return seal == fold(body, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int depth = 0;
  while (size > 0 && size >= data[0] + 9u) {
    size_t count = data[0];
    const uint8_t *body = data + 1;
    if (count < 2 || !sealed(body, count)) return 0;
    if (body[0] == '(' && body[1] == 'a' + depth)
      depth++;
    else if (body[0] == ')' && depth == 3)
      abort();
    data += count + 9;
    size -= count + 9;
  }
  return 0;
}
