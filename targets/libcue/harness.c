// Parses a CUE sheet, and reads each track's fields.
#include "harness.h"

#include <stdlib.h>
#include <string.h>

#include "libcue.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  Cd *disc = cue_parse_string(text);
  free(text);
  if (!disc) return 0;
  for (int number = 1; number <= cd_get_ntrack(disc); number++) {
    Track *track = cd_get_track(disc, number);
    track_get_start(track), track_get_length(track), track_get_index(track, 1);
    cdtext_get(PTI_TITLE, track_get_cdtext(track));
  }
  cd_delete(disc);
  return 0;
}
