// Opens an Ogg Vorbis file, decodes its start, seeks to its middle and decodes again.
#include "harness.h"

#include <stdio.h>
#include <string.h>
#define OV_EXCLUDE_STATIC_CALLBACKS
#include <vorbis/vorbisfile.h>

#define MAX_READS 32

typedef struct {
  const uint8_t *data;
  size_t size, at;
} Memory;

static size_t on_read(void *into, size_t item_bytes, size_t items, void *source) {
  Memory *memory = source;
  items = min_size(items, (memory->size - memory->at) / item_bytes);
  memcpy(into, memory->data + memory->at, items * item_bytes);
  memory->at += items * item_bytes;
  return items;
}

static int on_seek(void *source, ogg_int64_t offset, int whence) {
  Memory *memory = source;
  size_t at = (size_t)offset + (whence == SEEK_SET ? 0 : whence == SEEK_CUR ? memory->at : memory->size);
  if (at > memory->size) return -1;
  memory->at = at;
  return 0;
}

static long on_tell(void *source) { return (long)((Memory *)source)->at; }

static void decode(OggVorbis_File *file) {
  char samples[4096];
  int link;
  for (int i = 0; i < MAX_READS; i++) {
    long count = ov_read(file, samples, sizeof samples, 0, 2, 1, &link);
    if (count <= 0 && count != OV_HOLE) return;
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Memory memory = {.data = data, .size = size};
  const ov_callbacks callbacks = {.read_func = on_read, .seek_func = on_seek, .tell_func = on_tell};
  OggVorbis_File file;
  if (ov_open_callbacks(&memory, &file, NULL, 0, callbacks) != 0) return 0;
  vorbis_comment_query(ov_comment(&file, -1), "title", 0);
  ov_bitrate(&file, -1);
  decode(&file);
  if (ov_pcm_seek(&file, ov_pcm_total(&file, -1) / 2) == 0) decode(&file);
  ov_clear(&file);
  return 0;
}
