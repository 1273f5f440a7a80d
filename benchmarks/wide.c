/* A harness with very many edges: COPIES copies of a generated library in FOLDER, each with FUNCTIONS. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void (**tables[COPIES])(const uint8_t *);

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  for (int number = 0; number < COPIES; number++) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.so", FOLDER, number);
    void *library = dlopen(path, RTLD_NOW);
    if (!library || !(tables[number] = dlsym(library, "table"))) abort();
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size >= 64) tables[data[0] % COPIES][(data[1] | data[2] << 8) % FUNCTIONS](data);
  return 0;
}
