/* What the parts of the plugin host share. The messages are mirrored in mutators/host.py.
 * Python owns the shared memory; the host owns the work buffer that a plugin changes. */
#ifndef FRONTIER_HOST_H
#define FRONTIER_HOST_H

#include "frontier_mutator.h"

enum { ABI_FRONTIER = 1, ABI_LIBFUZZER, ABI_AFL };
enum { REQUEST_MUTATE = 1, REQUEST_REPAIR };

/* The input area holds data_size bytes (a seed, or a packed batch to repair), then the other input, then for
 * each pair of operands three u32 (kind, left size, right size) and the two sides; then hints_size bytes,
 * which are LLVMFuzzerMutate's hints or nothing. */
typedef struct {
  uint64_t action, rng_seed, first_call, count, slice_ns, data_size, other_size, operand_count, hints_size;
} request;

/* The output area holds a u32 for each record's size, max_records of them, and then the packed batch. */
typedef struct {
  uint64_t calls, records, packed_size, consumed_size;
} reply;

/* Sent once, when the plugin is loaded. */
typedef struct {
  uint64_t abi, has_mutate, has_repair;
} greeting;

/* Every ABI is adapted to the shape of ours. */
typedef size_t (*plugin_function)(uint8_t *data, size_t size, const frontier_context *ctx);
typedef struct {
  int abi;
  plugin_function mutate, repair;
  void (*begin_batch)(uint64_t rng_seed);
  void (*end)(void);
} plugin;

/* The exit code of a host that has explained itself on the last line of its standard error. */
#define EXIT_EXPLAINED 86
_Noreturn __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

plugin load_plugin(const char *path, size_t capacity);
void restrict_system_calls(void);

#endif
