// What every harness defines, and what several of them need.
#ifndef TARGETS_HARNESS_H
#define TARGETS_HARNESS_H

#include <stddef.h>
#include <stdint.h>

// `data` belongs to the caller and is valid only during the call.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// A decompressor is stopped after this much output, since a few bytes can expand to gigabytes.
#define MAX_OUTPUT_BYTES (1u << 20)

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }

#endif
