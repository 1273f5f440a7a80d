// One `parse` function as a harness and, with -DVERDICT_PROGRAM, as a program for `fuzzer grammar loop`,
// which exits with the verdict and prints the parser's diagnostics.
#ifndef TARGETS_VERDICT_H
#define TARGETS_VERDICT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum verdict { ACCEPTED = 0, REJECTED = 1, HARNESS_ERROR = 2, ACCEPTED_WITH_DIAGNOSTICS = 3 };

// Whether the parser accepts `text`. It belongs to the caller, and a zero byte follows its `size` bytes.
static bool parse(const char *text, size_t size);

static bool diagnosed;

__attribute__((format(printf, 1, 2))) static inline void diagnose(const char *format, ...) {
  diagnosed = true;
#ifdef VERDICT_PROGRAM
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
#endif
}

#ifdef __cplusplus
extern "C"
#endif
    int
    LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = (char *)calloc(size + 1, 1);
  if (!text) exit(HARNESS_ERROR);
  if (size) memcpy(text, data, size);
  diagnosed = false;
  bool accepted = parse(text, size);
  free(text);
#ifdef VERDICT_PROGRAM
  exit(!accepted ? REJECTED : diagnosed ? ACCEPTED_WITH_DIAGNOSTICS : ACCEPTED);
#endif
  (void)accepted;
  return 0;
}

#endif
