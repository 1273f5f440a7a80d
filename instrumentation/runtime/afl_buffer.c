/* __AFL_FUZZ_TESTCASE_BUF and _LEN. The buffer is made once and never moves: harnesses keep its address. */
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

FF_OPTIONAL void __asan_poison_memory_region(const void *start, size_t size);
FF_OPTIONAL void __asan_unpoison_memory_region(const void *start, size_t size);

enum { GUARD_BYTES = 256 };
static size_t length;
static bool filled;

unsigned char *__ff_buffer(void) {
  static unsigned char *buffer;
  if (!buffer)
    buffer = mmap(NULL, FF_MAX_INPUT + GUARD_BYTES, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return buffer;
}

void ff_refill_buffer(void) {
  unsigned char *buffer = __ff_buffer();
  const struct ff_process *process = __ff_copy.process;
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(buffer, length + GUARD_BYTES);
  if (process) {
    length = process->input_size;
    if (length) memcpy(buffer, process->input, length);
  } else {
    for (ssize_t got; (got = read(STDIN_FILENO, buffer + length, FF_MAX_INPUT - length)) > 0;) length += got;
  }
  if (__asan_poison_memory_region) __asan_poison_memory_region(buffer + length, GUARD_BYTES);
  filled = true;
}

unsigned __ff_buffer_length(void) {
  if (!filled) ff_refill_buffer();
  return length;
}
