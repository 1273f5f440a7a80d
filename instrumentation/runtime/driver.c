/* LLVMFuzzerRunDriver: runs a libFuzzer harness on the fuzzer's batches, or else as its arguments say. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "../stack_walk.h"
#include "harness.h"

FF_OPTIONAL int LLVMFuzzerInitialize(int *argc, char ***argv);
FF_OPTIONAL size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
FF_OPTIONAL size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                             size_t second_size, uint8_t *out, size_t capacity,
                                             unsigned seed);
FF_OPTIONAL void __msan_unpoison_param(size_t count);
FF_OPTIONAL void *__interceptor_malloc(size_t size), *__real_malloc(size_t size);
FF_OPTIONAL void __interceptor_free(void *block), __real_free(void *block);
#pragma weak dlsym
#pragma weak _Unwind_Backtrace
#pragma weak _Unwind_GetIPInfo

enum { MOST_STACKED = 4 };

const char __ff_harness = 1;
static ff_harness *harness;

static void trust_arguments(size_t count) {
  if (__msan_unpoison_param) __msan_unpoison_param(count);
}

static void *(*allocate)(size_t);
static void (*release)(void *);

/* A target may wrap or define malloc, to make it fail or to count its calls. Inputs come from the allocator
 * behind that: a sanitizer's, a preloaded one, or libc's. */
static void choose_allocator(void) {
  allocate = __interceptor_malloc, release = __interceptor_free;
  if (!allocate && dlsym)
    *(void **)&allocate = dlsym(RTLD_NEXT, "malloc"), *(void **)&release = dlsym(RTLD_NEXT, "free");
  if (allocate && release) return;
  allocate = __real_malloc ? __real_malloc : malloc, release = __real_free ? __real_free : free;
}

bool ff_in_input;
void (*ff_on_overwritten_input)(void);

static void on_exit_call(void) {
  if (ff_in_input) __ff_note_exit();
}

/* Not memcmp, which a sanitizer or the target may have replaced, and whose operands would be traced. */
static bool differ(const uint8_t *a, const uint8_t *b, size_t size) {
  typedef uint64_t block __attribute__((vector_size(16), aligned(1), may_alias));
  block differing = {0};
  size_t at = 0;
  for (; at + sizeof differing <= size; at += sizeof differing)
    differing |= *(block *)(a + at) ^ *(block *)(b + at);
  for (; at < size; at++) differing[0] |= a[at] ^ b[at];
  return differing[0] | differing[1];
}

/* The copy is exactly as long as the input, so that a sanitizer sees a read past its end. */
int __ff_run_input(const uint8_t *data, size_t size) {
  uint8_t *copy = allocate(size);
  if (size) memcpy(copy, data, size);
  trust_arguments(2);
  ff_in_input = true;
  int result = harness(copy, size);
  ff_in_input = false;
  if (ff_on_overwritten_input && differ(copy, data, size)) ff_on_overwritten_input();
  release(copy);
  return result;
}

static void note_overwritten_input(void) {
  __ff_copy.process->feedback->wrote_input = 1;
  ff_on_overwritten_input = NULL;
}

static void die_of_overwritten_input(void) {
  SAY_ERROR("%s", "fuzz target overwrites its const input");
  if (!__ff_copy.process) signal(SIGABRT, SIG_DFL);
  abort();
}

/* An input that allocates more blocks than it frees may leak. LeakSanitizer is too slow to ask each time. */
long ff_unfreed;
static void on_malloc(const volatile void *block, size_t size) { (void)block, (void)size, ff_unfreed++; }
static void on_free(const volatile void *block) { ff_unfreed -= block != NULL; }

void ff_count_allocations(void) {
  if (__sanitizer_install_malloc_and_free_hooks)
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
}

/* Slot 0 is the partner for crossing over. As in libFuzzer, an input gets up to a few mutations in a row, and
 * a size of 0 means that one did not apply. */
static void apply_custom_mutator(struct ff_process *process) {
  const struct ff_control *control = process->control;
  struct ff_feedback *feedback = process->feedback;
  static uint32_t hinted_seed;
  if (hinted_seed != control->mutate_seed) hinted_seed = control->mutate_seed, ff_use_hints(&control->hints);
  struct ff_random random = {(uint64_t)control->mutate_seed << 32 | feedback->cursor};
  size_t size = process->input_size, capacity = control->mutate_limit;
  ff_seed_fuzzer_mutate(ff_next(&random));
  memcpy(feedback->mutated, process->input, size);
  feedback->mutated_size = size;
  trust_arguments(7);
  if (LLVMFuzzerCustomCrossOver && (!LLVMFuzzerCustomMutator || !ff_below(&random, 8))) {
    size = LLVMFuzzerCustomCrossOver(process->input, size, control->arena + control->slots[0].offset,
                                     control->slots[0].size, feedback->mutated, capacity, ff_next(&random));
  } else {
    for (uint32_t left = ff_below(&random, 2) ? 1 : 1 + ff_below(&random, MOST_STACKED); left; left--) {
      trust_arguments(4);
      size_t made = LLVMFuzzerCustomMutator(feedback->mutated, size, capacity, ff_next(&random));
      if (made) feedback->mutated_size = size = made < capacity ? made : capacity;
    }
  }
  process->input = feedback->mutated;
  process->input_size = feedback->mutated_size = size < capacity ? size : capacity;
  if (control->only_ascii) ff_to_ascii(feedback->mutated, process->input_size);
  if (__msan_unpoison) __msan_unpoison(process->input, process->input_size);
  ff_collect(process);
  memset(feedback->counters, 0, feedback->counter_count);
}

static bool forked;
static void note_fork(void) { forked = true; }

static _Noreturn void __ff_run_batches(struct ff_process *process) {
  process->run_input = __ff_run_input;
  if (!ff_on_overwritten_input) ff_on_overwritten_input = note_overwritten_input;
  ff_serve(FF_STYLE_MUTATOR * !!LLVMFuzzerCustomMutator | FF_STYLE_CROSS_OVER * !!LLVMFuzzerCustomCrossOver);
  if (process->control->count_allocations) ff_count_allocations();
  /* If the harness forks and both sides return, only the runner may go on. */
  pthread_atfork(NULL, NULL, note_fork);
  struct ff_feedback *feedback = process->feedback;
  for (;;) {
    ff_next_input(process);
    if (process->control->mutate_seed) apply_custom_mutator(process);
    ff_unfreed = 0;
    int result = __ff_run_input(process->input, process->input_size);
    if (forked) _exit(0);
    feedback->rejected |= result == -1;
    feedback->unfreed = ff_unfreed < 0 ? 0 : ff_unfreed < FF_LEAK_CLASSES ? ff_unfreed : FF_LEAK_CLASSES - 1;
  }
}

_Noreturn void __ff_drive(int *argc, char ***argv, ff_harness *given) {
  harness = given;
  ff_drop_replay_flags(argc, *argv);
  choose_allocator();
  trust_arguments(2);
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(argc, argv);
  if (__ff_watched) atexit(on_exit_call); /* for an exit in code that is not instrumented */
  if (getenv("FUZZER_CONST_INPUT")) ff_on_overwritten_input = die_of_overwritten_input;
  if (__ff_copy.process) __ff_run_batches(__ff_copy.process);
  __ff_act_as_libfuzzer(*argc, *argv);
  exit(__ff_replay(*argc, *argv));
}

/* It never returns, as libFuzzer's does not. */
__attribute__((visibility("default"))) int LLVMFuzzerRunDriver(int *argc, char ***argv, ff_harness *given) {
  __ff_drive(argc, argv, given);
}
