// Loads EXIF data, and formats the value of each entry and of each maker note.
#include "harness.h"

#include <libexif/exif-data.h>

static char text[1024];

static void format_entry(ExifEntry *entry, void *unused) { exif_entry_get_value(entry, text, sizeof text); }

static void format_content(ExifContent *content, void *unused) {
  exif_content_foreach_entry(content, format_entry, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ExifData *exif = exif_data_new_from_data(data, min_size(size, 1 << 14));
  if (!exif) return 0;
  exif_data_foreach_content(exif, format_content, NULL);
  ExifMnoteData *notes = exif_data_get_mnote_data(exif);
  for (unsigned note = 0; note < min_size(exif_mnote_data_count(notes), 256); note++) {
    exif_mnote_data_get_value(notes, note, text, sizeof text);
  }
  exif_data_unref(exif);
  return 0;
}
