/* A harmless harness with many small finds, and words that only a dictionary or a peer can supply. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int sink;

#define STEP(n) \
  if (size > n && data[n] % 16 == n) sink += n

/* Each worker's copy of the target is in a session of its own. */
static void note_word(void) {
  static int noted;
  const char *path = getenv("SESAME_LOG");
  FILE *log = path && !noted++ ? fopen(path, "a") : NULL;
  if (log) fprintf(log, "%d\n", getsid(0)), fclose(log);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  STEP(0);
  STEP(1);
  STEP(2);
  STEP(3);
  STEP(5);
  STEP(8);
  STEP(13);
  uint64_t hash = 0;
  for (size_t index = 0; index < size && index < 8; index++)
    hash = (hash ^ data[index]) * 0x9e3779b97f4a7c15 >> 1;
  if (hash == 0x2e1467e3caec3700) note_word();   /* of sesame!? */
  if (hash == 0x30a21d3d29e8be2b) sink = rand(); /* of peerword */
  return 0;
}
