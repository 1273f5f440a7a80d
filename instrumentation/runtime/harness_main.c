/* `main` for libFuzzer harnesses: runs batches under the fuzzer, and replays files and folders otherwise. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
FF_OPTIONAL int LLVMFuzzerInitialize(int *argc, char ***argv);
FF_OPTIONAL size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
FF_OPTIONAL size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                             size_t second_size, uint8_t *out, size_t capacity,
                                             unsigned seed);
FF_OPTIONAL void __msan_unpoison_param(size_t count);
FF_OPTIONAL int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                                          void (*on_free)(const volatile void *));
FF_OPTIONAL void *__interceptor_malloc(size_t size), *__real_malloc(size_t size);
FF_OPTIONAL void __interceptor_free(void *block), __real_free(void *block);
#pragma weak dlsym

extern uint8_t __ff_watched;
const char __ff_harness = 1;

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

static bool in_input;

static void on_exit_call(void) {
  if (in_input) __ff_note_exit();
}

/* The copy is exactly as long as the input, so that a sanitizer sees a read past its end. */
int __ff_run_input(const uint8_t *data, size_t size) {
  uint8_t *copy = allocate(size);
  if (size) memcpy(copy, data, size);
  trust_arguments(2);
  in_input = true;
  int result = LLVMFuzzerTestOneInput(copy, size);
  in_input = false;
  release(copy);
  return result;
}

/* An input that allocates more blocks than it frees may leak. LeakSanitizer is too slow to ask each time. */
static long unfreed;
static void on_malloc(const volatile void *block, size_t size) { (void)block, (void)size, unfreed++; }
static void on_free(const volatile void *block) { unfreed -= block != NULL; }

/* Slot 0 is the partner for crossing over. */
static void apply_custom_mutator(struct ff_process *process) {
  const struct ff_control *control = process->control;
  struct ff_feedback *feedback = process->feedback;
  unsigned seed = control->mutate_seed + feedback->cursor * 0x9e3779b9u;
  size_t size = process->input_size, capacity = control->mutate_limit;
  ff_seed_fuzzer_mutate(seed);
  memcpy(feedback->mutated, process->input, size);
  feedback->mutated_size = size;
  trust_arguments(7);
  if (LLVMFuzzerCustomCrossOver && (!LLVMFuzzerCustomMutator || seed >> 29 == 0))
    size = LLVMFuzzerCustomCrossOver(process->input, size, control->arena + control->slots[0].offset,
                                     control->slots[0].size, feedback->mutated, capacity, seed);
  else
    size = LLVMFuzzerCustomMutator(feedback->mutated, size, capacity, seed);
  process->input = feedback->mutated;
  process->input_size = feedback->mutated_size = size < capacity ? size : capacity;
  if (__msan_unpoison) __msan_unpoison(process->input, process->input_size);
  memset(feedback->counters, 0, feedback->counter_count);
}

static bool forked;
static void note_fork(void) { forked = true; }

int main(int argc, char **argv) {
  trust_arguments(2);
  if (__msan_unpoison) __msan_unpoison(&argc, sizeof argc), __msan_unpoison(&argv, sizeof argv);
  ff_take_replay_flags(&argc, argv);
  choose_allocator();
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  if (__ff_watched) atexit(on_exit_call); /* for an exit in code that is not instrumented */
  struct ff_process *process = __ff_copy.process;
  if (!process) return __ff_replay(argc, argv);
  process->run_input = __ff_run_input;
  ff_serve(LLVMFuzzerCustomMutator || LLVMFuzzerCustomCrossOver ? FF_STYLE_MUTATOR : 0);
  if (process->control->count_allocations && __sanitizer_install_malloc_and_free_hooks)
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
  /* If the harness forks and both sides return, only the runner may go on. */
  pthread_atfork(NULL, NULL, note_fork);
  struct ff_feedback *feedback = process->feedback;
  for (;;) {
    ff_next_input(process);
    if (process->control->mutate_seed) apply_custom_mutator(process);
    unfreed = 0;
    int result = __ff_run_input(process->input, process->input_size);
    if (forked) _exit(0);
    feedback->rejected = result == -1;
    feedback->unfreed = unfreed < 0 ? 0 : unfreed < FF_LEAK_CLASSES ? unfreed : FF_LEAK_CLASSES - 1;
  }
}
