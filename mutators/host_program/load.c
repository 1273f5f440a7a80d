/* Recognising a plugin's ABI, and adapting libFuzzer's and AFL++'s to ours.
 * An AFL++ mutator owns the buffer that it returns; it is copied at once. */
#include <dlfcn.h>

#include "host.h"

/* Larger than AFL++'s own state, which some mutators write settings to. */
#define AFL_STATE_BYTES (4 << 20)
#define CROSS_OVER_ONE_IN 4

static struct {
  size_t (*mutate)(uint8_t *data, size_t size, size_t capacity, unsigned seed);
  size_t (*cross_over)(const uint8_t *first, size_t first_size, const uint8_t *second, size_t second_size,
                       uint8_t *out, size_t capacity, unsigned seed);
  uint8_t *first;
} libfuzzer;

static struct {
  void *(*init)(void *afl, unsigned seed);
  unsigned (*fuzz_count)(void *state, const uint8_t *data, size_t size);
  size_t (*fuzz)(void *state, uint8_t *data, size_t size, uint8_t **out, uint8_t *other, size_t other_size,
                 size_t capacity);
  size_t (*post_process)(void *state, uint8_t *data, size_t size, uint8_t **out);
  void (*deinit)(void *state);
  void *state;
  uint8_t *other;
  unsigned calls_left;
  bool started;
} afl;

static void *allocate(size_t size) {
  void *area = calloc(1, size);
  if (!area) fail("ran out of memory");
  return area;
}

static size_t libfuzzer_mutate(uint8_t *data, size_t size, const frontier_context *ctx) {
  unsigned seed = (unsigned)ctx->seed;
  bool cross = libfuzzer.cross_over && ctx->other_size && frontier_below(ctx, CROSS_OVER_ONE_IN) == 0;
  if (libfuzzer.mutate && !cross) return libfuzzer.mutate(data, size, ctx->capacity, seed);
  memcpy(libfuzzer.first, data, size);
  const uint8_t *second = ctx->other_size ? ctx->other : libfuzzer.first;
  size_t second_size = ctx->other_size ? ctx->other_size : size;
  return libfuzzer.cross_over(libfuzzer.first, size, second, second_size, data, ctx->capacity, seed);
}

/* Its state lasts for the whole campaign, as under AFL++, so only the first batch seeds it. */
static void afl_begin_batch(uint64_t rng_seed) {
  if (!afl.started && afl.init) afl.state = afl.init(allocate(AFL_STATE_BYTES), (unsigned)rng_seed);
  afl.started = true;
  afl.calls_left = 0;
}

static void afl_end(void) {
  if (afl.started && afl.deinit) afl.deinit(afl.state);
}

static size_t afl_result(uint8_t *data, const uint8_t *out, size_t size, const frontier_context *ctx) {
  if (!out) return 0;
  if (size <= ctx->capacity) memmove(data, out, size);
  return size;
}

static size_t afl_repair(uint8_t *data, size_t size, const frontier_context *ctx) {
  uint8_t *out = data;
  size = afl.post_process(afl.state, data, size, &out);
  /* This function is never told the capacity, so a long result is no fault of its own. */
  return size > ctx->capacity ? 0 : afl_result(data, out, size, ctx);
}

/* AFL++ runs no input that has not been through afl_custom_post_process. */
static size_t afl_mutate(uint8_t *data, size_t size, const frontier_context *ctx) {
  /* Mutators that have this function parse the seed in it. */
  if (afl.fuzz_count) {
    if (!afl.calls_left) afl.calls_left = afl.fuzz_count(afl.state, data, size);
    if (!afl.calls_left) return 0;
    afl.calls_left--;
  }
  memcpy(afl.other, ctx->other, ctx->other_size); /* This ABI lets it be written to. */
  uint8_t *out = NULL, *other = ctx->other_size ? afl.other : NULL;
  size = afl.fuzz(afl.state, data, size, &out, other, ctx->other_size, ctx->capacity);
  size = afl_result(data, out, size, ctx);
  return afl.post_process && size && size <= ctx->capacity ? afl_repair(data, size, ctx) : size;
}

plugin load_plugin(const char *path, size_t capacity) {
  /* Lazily, since a libFuzzer mutator's file may also hold a harness that calls the target. */
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) fail("cannot be loaded: %s", dlerror());

  plugin ours = {.abi = ABI_FRONTIER};
  ours.mutate = (plugin_function)dlsym(library, "frontier_mutate");
  ours.repair = (plugin_function)dlsym(library, "frontier_repair");
  if (ours.mutate || ours.repair) {
    const uint32_t *version = dlsym(library, "frontier_abi_version");
    if (!version) fail("exports no frontier_abi_version; include \"frontier_mutator.h\"");
    if (*version < 1 || *version > FRONTIER_ABI_VERSION) {
      fail("has ABI version %u, and this release knows up to %d; upgrade frontier-fuzzer", *version,
           FRONTIER_ABI_VERSION);
    }
    return ours;
  }

  libfuzzer.mutate = dlsym(library, "LLVMFuzzerCustomMutator");
  libfuzzer.cross_over = dlsym(library, "LLVMFuzzerCustomCrossOver");
  if (libfuzzer.mutate || libfuzzer.cross_over) {
    libfuzzer.first = allocate(capacity);
    return (plugin){.abi = ABI_LIBFUZZER, .mutate = libfuzzer_mutate};
  }

  afl.init = dlsym(library, "afl_custom_init");
  afl.fuzz_count = dlsym(library, "afl_custom_fuzz_count");
  afl.fuzz = dlsym(library, "afl_custom_fuzz");
  afl.post_process = dlsym(library, "afl_custom_post_process");
  afl.deinit = dlsym(library, "afl_custom_deinit");
  if (afl.fuzz || afl.post_process) {
    afl.other = allocate(capacity);
    return (plugin){
        .abi = ABI_AFL,
        .mutate = afl.fuzz ? afl_mutate : NULL,
        .repair = afl.post_process ? afl_repair : NULL,
        .begin_batch = afl_begin_batch,
        .end = afl_end,
    };
  }
  fail(
      "exports no mutator; define frontier_mutate (in Rust, add `frontier::export!(mutate);`), "
      "LLVMFuzzerCustomMutator or afl_custom_fuzz");
}
