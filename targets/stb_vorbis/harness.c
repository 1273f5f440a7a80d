// Decodes the first frames of an Ogg Vorbis file.
#define STB_VORBIS_HEADER_ONLY
#include "harness.h"

#include "stb_vorbis.c"

enum { MOST_FRAMES = 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int error;
  stb_vorbis *decoder = stb_vorbis_open_memory(data, size, &error, NULL);
  if (!decoder) return 0;
  static short samples[8192];
  for (int frame = 0; frame < MOST_FRAMES; frame++)
    if (!stb_vorbis_get_frame_short_interleaved(decoder, 2, samples, sizeof samples / sizeof *samples)) break;
  stb_vorbis_close(decoder);
  return 0;
}
