// Decompresses a bzip2 stream with the fast decoder, and one that passes its CRCs with the small one too.
#include "harness.h"

#include <bzlib.h>
#include <stdlib.h>

// Zeroed, because the decoder can read table entries that a damaged stream never set.
static void *allocate(void *context, int count, int size) { return calloc(count, size); }

static int decompress(const uint8_t *data, size_t size, int small) {
  char output[4096];
  bz_stream stream = {.bzalloc = allocate, .next_in = (char *)data, .avail_in = (unsigned)size};
  if (BZ2_bzDecompressInit(&stream, 0, small) != BZ_OK) abort();
  int status;
  do {
    stream.next_out = output;
    stream.avail_out = sizeof output;
    status = BZ2_bzDecompress(&stream);
  } while (status == BZ_OK && stream.avail_out == 0 && stream.total_out_lo32 < MAX_OUTPUT_BYTES);
  BZ2_bzDecompressEnd(&stream);
  return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (decompress(data, size, 0) == BZ_STREAM_END) decompress(data, size, 1);
  return 0;
}
