/* A harness that fails in the way that its input names. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *volatile kept;
static volatile int sink;

/* In lower case and by a hash, so that only a seed meets a failure, and fuzzing does not. */
static int says(const uint8_t *data, size_t size, const char *word) {
  uint64_t theirs = 0, ours = 0;
  size_t length = strlen(word);
  for (size_t at = 0; at < length && at < size; at++)
    theirs = theirs * 1000003 + data[at], ours = ours * 1000003 + (word[at] | 0x20);
  return size >= length && theirs == ours;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (says(data, size, "ABORTING")) abort();
  if (says(data, size, "OVERFLOW")) sink = data[size];
  if (says(data, size, "LEAKING!")) kept = malloc(33), kept = NULL;
  if (says(data, size, "EXITING!")) exit(0);
  if (says(data, size, "WRITING!")) ((volatile uint8_t *)data)[0] = 0;
  if (says(data, size, "TOO MUCH")) kept = malloc(3000u << 20), free(kept);
  while (says(data, size, "SLEEPING")) sleep(1);
  for (size_t at = 0; at < size && at < 4; at++)
    if (data[at] == 'a' + at) sink = at;
  return 0;
}
