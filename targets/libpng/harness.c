// Reads a PNG through libpng's sequential, progressive and simplified interfaces.
// The input's last four bytes choose the transforms; after IEND they leave the file valid.
#include "harness.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SIDE 4096
#define MAX_PIXELS (1u << 16)
#define MAX_CHUNK_BYTES (1u << 18)
#define MAX_ROW_BYTES (MAX_SIDE * 8)
#define PALETTE_SIZE 256

enum Option {
  EXPAND,
  EXPAND_16,
  SCALE_16,
  STRIP_16,
  STRIP_ALPHA,
  GRAY_TO_RGB,
  RGB_TO_GRAY,
  GAMMA,
  BACKGROUND,
  ALPHA_MODE,
  ALPHA_BROKEN,
  QUANTIZE,
  PACKING,
  PACKSWAP,
  SHIFT,
  BGR,
  SWAP_BYTES,
  SWAP_ALPHA,
  INVERT_ALPHA,
  INVERT_MONO,
  FILLER,
  FILLER_FIRST,
  KEEP_UNKNOWN,
  MNG_FEATURES,
  PROGRESSIVE,
  SIMPLIFIED,
  SIMPLIFIED_FORMAT,  // this bit and those above it
};

typedef struct {
  const uint8_t *data;
  size_t left;
  uint32_t options;
  png_color palette[PALETTE_SIZE];  // png_set_quantize keeps a pointer to it
} Reader;

static png_byte row[MAX_ROW_BYTES];

static int chosen(const Reader *reader, enum Option option) { return reader->options >> option & 1; }

static void on_error(png_structp png, png_const_charp message) { png_longjmp(png, 1); }

static void on_warning(png_structp png, png_const_charp message) {}

static void on_read(png_structp png, png_bytep into, size_t count) {
  Reader *reader = png_get_io_ptr(png);
  if (count > reader->left) png_error(png, "input ends early");
  memcpy(into, reader->data, count);
  reader->data += count;
  reader->left -= count;
}

static void query_chunks(png_structp png, png_infop info) {
  double x[8];
  png_uint_32 width, height;
  png_int_32 left, top;
  int unit, count;
  png_charp name, units, *parameters;
  png_bytep bytes;
  png_textp text;
  png_timep time;
  png_sPLT_tp palettes;
  png_unknown_chunkp unknown;
  png_color_16p color;
  char date[29];
  png_get_gAMA(png, info, x);
  png_get_cHRM(png, info, x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7);
  png_get_sRGB(png, info, &unit);
  png_get_iCCP(png, info, &name, &unit, &bytes, &width);
  png_get_pHYs_dpi(png, info, &width, &height, &unit);
  png_get_pixel_aspect_ratio_fixed(png, info);
  png_get_pixels_per_inch(png, info);
  png_get_oFFs(png, info, &left, &top, &unit);
  png_get_x_offset_inches_fixed(png, info);
  png_get_pCAL(png, info, &name, &left, &top, &unit, &count, &units, &parameters);
  png_get_sCAL(png, info, &unit, x, x + 1);
  png_get_eXIf_1(png, info, &width, &bytes);
  png_get_text(png, info, &text, &count);
  png_get_sPLT(png, info, &palettes);
  png_get_tRNS(png, info, &bytes, &count, &color);
  png_get_unknown_chunks(png, info, &unknown);
  if (png_get_tIME(png, info, &time)) png_convert_to_rfc1123_buffer(date, time);
}

static void set_color_transforms(png_structp png, png_infop info, Reader *reader) {
  if (chosen(reader, GRAY_TO_RGB)) png_set_gray_to_rgb(png);
  if (chosen(reader, RGB_TO_GRAY)) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, -1, -1);
  if (chosen(reader, GAMMA)) png_set_gamma(png, 1.8, 0.45455);
  if (chosen(reader, ALPHA_MODE)) {
    png_set_alpha_mode(png, chosen(reader, ALPHA_BROKEN) ? PNG_ALPHA_BROKEN : PNG_ALPHA_OPTIMIZED, 2.2);
  }
  if (chosen(reader, BACKGROUND)) {
    png_color_16 fallback = {.red = 40, .green = 90, .blue = 200, .gray = 90}, *own;
    if (png_get_bKGD(png, info, &own)) {
      png_set_background(png, own, PNG_BACKGROUND_GAMMA_FILE, 1, 1.0);
    } else {
      png_set_background(png, &fallback, PNG_BACKGROUND_GAMMA_SCREEN, 0, 1.0);
    }
  }
  png_colorp palette;
  int colors;
  if (chosen(reader, QUANTIZE) && png_get_PLTE(png, info, &palette, &colors)) {
    png_uint_16p histogram = NULL;
    png_get_hIST(png, info, &histogram);
    memcpy(reader->palette, palette, colors * sizeof *palette);
    int full = png_get_color_type(png, info) != PNG_COLOR_TYPE_PALETTE;
    png_set_quantize(png, reader->palette, colors, 4, histogram, full);
  }
}

static void set_layout_transforms(png_structp png, png_infop info, const Reader *reader) {
  png_color_8p bits;
  if (chosen(reader, EXPAND)) png_set_expand(png);
  if (chosen(reader, EXPAND_16)) png_set_expand_16(png);
  if (chosen(reader, SCALE_16)) png_set_scale_16(png);
  if (chosen(reader, STRIP_16)) png_set_strip_16(png);
  if (chosen(reader, STRIP_ALPHA)) png_set_strip_alpha(png);
  if (chosen(reader, PACKING)) png_set_packing(png);
  if (chosen(reader, PACKSWAP)) png_set_packswap(png);
  if (chosen(reader, SHIFT) && png_get_sBIT(png, info, &bits)) png_set_shift(png, bits);
  if (chosen(reader, BGR)) png_set_bgr(png);
  if (chosen(reader, SWAP_BYTES)) png_set_swap(png);
  if (chosen(reader, SWAP_ALPHA)) png_set_swap_alpha(png);
  if (chosen(reader, INVERT_ALPHA)) png_set_invert_alpha(png);
  if (chosen(reader, INVERT_MONO)) png_set_invert_mono(png);
  if (chosen(reader, FILLER)) {
    png_set_add_alpha(png, 0xffff, chosen(reader, FILLER_FIRST) ? PNG_FILLER_BEFORE : PNG_FILLER_AFTER);
  }
}

// Returns the number of interlace passes.
static int start_image(png_structp png, png_infop info, Reader *reader) {
  if (png_get_image_width(png, info) * png_get_image_height(png, info) > MAX_PIXELS) {
    png_error(png, "too many pixels");
  }
  set_color_transforms(png, info, reader);
  set_layout_transforms(png, info, reader);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  if (png_get_rowbytes(png, info) > sizeof row) png_error(png, "row too long");
  return passes;
}

static void read_sequential(png_structp png, png_infop info, Reader *reader) {
  png_set_read_fn(png, reader, on_read);
  png_read_info(png, info);
  int passes = start_image(png, info, reader);
  for (png_uint_32 rows = passes * png_get_image_height(png, info); rows > 0; rows--) {
    png_read_row(png, row, NULL);
  }
  png_read_end(png, info);
}

static void on_header(png_structp png, png_infop info) {
  start_image(png, info, png_get_progressive_ptr(png));
}

static void on_row(png_structp png, png_bytep fresh, png_uint_32 number, int pass) {
  png_progressive_combine_row(png, row, fresh);
}

static void read_progressive(png_structp png, png_infop info, Reader *reader) {
  png_byte piece[61];  // an odd size, so that chunks straddle pieces
  png_set_progressive_read_fn(png, reader, on_header, on_row, NULL);
  for (size_t at = 0; at < reader->left; at += sizeof piece) {
    size_t count = min_size(sizeof piece, reader->left - at);
    memcpy(piece, reader->data + at, count);
    png_process_data(png, info, piece, count);
  }
}

static void read_simplified(const uint8_t *data, size_t size, uint32_t format) {
  png_image image = {.version = PNG_IMAGE_VERSION};
  if (png_image_begin_read_from_memory(&image, data, size) &&
      (uint64_t)image.width * image.height <= MAX_PIXELS) {
    png_uint_16 colormap[PALETTE_SIZE * 4];
    const png_color background = {40, 90, 200};
    image.format = format;
    void *pixels = calloc(1, PNG_IMAGE_SIZE(image));
    if (pixels) png_image_finish_read(&image, &background, pixels, 0, colormap);
    free(pixels);
  }
  png_image_free(&image);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Reader reader = {.data = data, .left = size, .options = size < 4 ? 0 : png_get_uint_32(data + size - 4)};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning);
  png_infop info = png_create_info_struct(png);
  if (!info) abort();
  if (!setjmp(png_jmpbuf(png))) {
    png_set_user_limits(png, MAX_SIDE, MAX_SIDE);
    png_set_chunk_malloc_max(png, MAX_CHUNK_BYTES);
    png_set_chunk_cache_max(png, 64);
    if (chosen(&reader, KEEP_UNKNOWN)) png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, NULL, 0);
    if (chosen(&reader, MNG_FEATURES)) png_permit_mng_features(png, PNG_ALL_MNG_FEATURES);
    (chosen(&reader, PROGRESSIVE) ? read_progressive : read_sequential)(png, info, &reader);
    query_chunks(png, info);
    // The simplified interface has no memory limit to set, so it sees only files that passed ours.
    if (chosen(&reader, SIMPLIFIED) && png_get_rowbytes(png, info) && !chosen(&reader, PROGRESSIVE)) {
      read_simplified(data, size, reader.options >> SIMPLIFIED_FORMAT);
    }
  }
  png_destroy_read_struct(&png, &info, NULL);
  return 0;
}
