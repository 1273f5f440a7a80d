/* A Rust program that panics unwinds and exits with 101, which would pass for a tidy error. So, as in
 * cargo-fuzz, every panic aborts while the fuzzer runs the program. */
#ifndef FF_RUST_PANICS_H
#define FF_RUST_PANICS_H

#include <stdlib.h>
#include <unwind.h>

#include "runtime.h"

static inline __attribute__((always_inline)) void abort_on_panic(const struct _Unwind_Exception *exception) {
  const uint64_t rust = 0x4d4f5a0052555354; /* "MOZ\0RUST"; its byte order changed between versions */
  bool is_panic = exception->exception_class == rust || exception->exception_class == __builtin_bswap64(rust);
  if (is_panic && getenv("FUZZER_ABORT_ON_PANIC")) abort();
}

#endif
