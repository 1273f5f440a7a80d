// The judge's main: runs a harness on each file named, and writes one byte to standard output after each.
// A process that dies writes no profile, and the count of bytes names the input that killed it.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);

static void replay(const char *path) {
  struct stat status;
  FILE *file = fopen(path, "rb");
  if (!file || fstat(fileno(file), &status)) abort();
  uint8_t *data = malloc(status.st_size);
  size_t size = fread(data, 1, status.st_size, file);
  fclose(file);
  LLVMFuzzerTestOneInput(data, size);
  free(data);
}

// Arguments: the seconds that one input may take, then the files.
int main(int argc, char **argv) {
  if (argc < 2) return 2;
  int progress = dup(STDOUT_FILENO);
  dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  for (int i = 2; i < argc; i++) {
    alarm(atoi(argv[1]));
    replay(argv[i]);
    alarm(0);
    if (write(progress, ".", 1) != 1) abort();
  }
  return 0;
}
