// Decompresses LZ4 frames twice: all at once, and through small buffers, which takes other paths.
#include "harness.h"

#include <lz4frame.h>
#include <stdlib.h>

static uint8_t output[1 << 17];

static void decompress(const uint8_t *data, size_t size, size_t piece_bytes, size_t output_bytes) {
  LZ4F_dctx *decoder;
  if (LZ4F_isError(LZ4F_createDecompressionContext(&decoder, LZ4F_VERSION))) abort();
  for (size_t at = 0, total = 0; total < MAX_OUTPUT_BYTES;) {
    size_t read = min_size(piece_bytes, size - at), written = output_bytes;
    if (LZ4F_isError(LZ4F_decompress(decoder, output, &written, data + at, &read, NULL))) break;
    if (read == 0 && written == 0) break;
    at += read;
    total += written;
  }
  LZ4F_freeDecompressionContext(decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  decompress(data, size, size, sizeof output);
  decompress(data, size, 13, 1024);
  return 0;
}
