// Decompresses .xz, .lzma and .lz streams.
#include "harness.h"

#include <lzma.h>
#include <stdlib.h>

#define MAX_MEMORY_BYTES (16 << 20)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint8_t output[4096];
  lzma_stream stream = LZMA_STREAM_INIT;
  if (lzma_auto_decoder(&stream, MAX_MEMORY_BYTES, LZMA_CONCATENATED) != LZMA_OK) abort();
  stream.next_in = data;
  stream.avail_in = size;
  do {
    stream.next_out = output;
    stream.avail_out = sizeof output;
  } while (lzma_code(&stream, LZMA_FINISH) == LZMA_OK && stream.total_out < MAX_OUTPUT_BYTES);
  lzma_end(&stream);
  return 0;
}
