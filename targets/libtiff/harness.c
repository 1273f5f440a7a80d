// Opens a TIFF file in memory, and decodes its first image to RGBA.
#include "harness.h"

#include <stdio.h>
#include <string.h>
#include <tiffio.h>

#define MAX_SIDE 256

typedef struct {
  const uint8_t *data;
  size_t size, at;
} File;

static tmsize_t on_read(thandle_t handle, void *into, tmsize_t count) {
  File *file = handle;
  if (file->at >= file->size) return 0;
  count = min_size(count, file->size - file->at);
  memcpy(into, file->data + file->at, count);
  file->at += count;
  return count;
}

static toff_t on_seek(thandle_t handle, toff_t offset, int whence) {
  File *file = handle;
  return file->at = offset + (whence == SEEK_CUR ? file->at : whence == SEEK_END ? file->size : 0);
}

static tmsize_t on_write(thandle_t handle, void *from, tmsize_t count) { return -1; }
static int on_close(thandle_t handle) { return 0; }
static toff_t on_size(thandle_t handle) { return ((File *)handle)->size; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static uint32_t pixels[MAX_SIDE * MAX_SIDE];
  File file = {data, size, 0};
  TIFFSetErrorHandler(NULL);
  TIFFSetWarningHandler(NULL);
  TIFF *tiff = TIFFClientOpen("input", "r", &file, on_read, on_write, on_seek, on_close, on_size, NULL, NULL);
  if (!tiff) return 0;
  uint32_t width = 0, height = 0;
  TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
  uint64_t block = TIFFIsTiled(tiff) ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff);
  if (width <= MAX_SIDE && height <= MAX_SIDE && block <= MAX_OUTPUT_BYTES) {
    TIFFReadRGBAImage(tiff, width, height, pixels, 0);
  }
  TIFFClose(tiff);
  return 0;
}
