// Turns a harness into a plain program that reads the file named first, or standard input.
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"

// The caller frees the result. It is exactly as long as the input, so that ASan sees overreads.
static uint8_t *read_all(FILE *file, size_t *size) {
  uint8_t *data = NULL;
  *size = 0;
  for (size_t capacity = 4096;; capacity *= 2) {
    data = realloc(data, capacity);
    if (!data) return NULL;
    *size += fread(data + *size, 1, capacity - *size, file);
    if (*size < capacity) return realloc(data, *size ? *size : 1);
  }
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  size_t size = 0;
  uint8_t *data = file ? read_all(file, &size) : NULL;
  if (!data || ferror(file)) {
    perror(argc > 1 ? argv[1] : "standard input");
    free(data);
    return 2;
  }
  fclose(file);
  LLVMFuzzerTestOneInput(data, size);
  free(data);
  return 0;
}
