// Decodes an image in any of stb_image's formats. The input's last byte chooses the channels and depth.
#include "harness.h"

#include <stdlib.h>
#include <string.h>

#include "allocator.h"
#include "stb_image.h"

#define MAX_INPUT_BYTES (1 << 20)
#define MAX_BLOCK_BYTES (2 << 20)
#define MAX_PIXELS (1 << 16)

void *bounded_realloc(void *block, size_t old_size, size_t new_size) {
  if (new_size > MAX_BLOCK_BYTES) return NULL;
  char *grown = realloc(block, new_size);
  if (grown && new_size > old_size) memset(grown + old_size, 0, new_size - old_size);
  return grown;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int width, height, channels;
  if (size == 0 || size > MAX_INPUT_BYTES) return 0;
  if (!stbi_info_from_memory(data, (int)size, &width, &height, &channels)) return 0;
  if (llabs((long long)width * height) > MAX_PIXELS) return 0;

  uint8_t options = data[size - 1];
  int wanted = (options & 7) % 5;
  stbi_set_flip_vertically_on_load(options >> 3 & 1);
  stbi_convert_iphone_png_to_rgb(options >> 4 & 1);
  stbi_set_unpremultiply_on_load(options >> 5 & 1);
  void *pixels;
  if (options >> 6 == 1) {
    pixels = stbi_load_16_from_memory(data, (int)size, &width, &height, &channels, wanted);
  } else if (options >> 6 == 2) {
    pixels = stbi_loadf_from_memory(data, (int)size, &width, &height, &channels, wanted);
  } else {
    pixels = stbi_load_from_memory(data, (int)size, &width, &height, &channels, wanted);
  }
  stbi_image_free(pixels);
  stbi_is_16_bit_from_memory(data, (int)size);
  return 0;
}
