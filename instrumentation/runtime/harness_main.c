/* `main` for libFuzzer harnesses: runs batches under the fuzzer, and replays files and folders otherwise. */
#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
FF_OPTIONAL int LLVMFuzzerInitialize(int *argc, char ***argv);
FF_OPTIONAL size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
FF_OPTIONAL size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                             size_t second_size, uint8_t *out, size_t capacity,
                                             unsigned seed);
FF_OPTIONAL void __msan_unpoison_param(size_t count);
FF_OPTIONAL void __msan_unpoison(const void *start, size_t size);

const char __ff_harness = 1;

static void trust_arguments(size_t count) {
  if (__msan_unpoison_param) __msan_unpoison_param(count);
}

/* The copy is exactly as long as the input, so that a sanitizer sees a read past its end. */
static int run_one(const uint8_t *data, size_t size) {
  uint8_t *copy = malloc(size);
  if (size) memcpy(copy, data, size);
  trust_arguments(2);
  int result = LLVMFuzzerTestOneInput(copy, size);
  free(copy);
  return result;
}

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

static void replay_stream(FILE *stream) {
  uint8_t *data = NULL;
  size_t size = 0;
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    data = realloc(data, capacity);
    size += fread(data + size, 1, capacity - size, stream);
    if (size < capacity) break;
  }
  run_one(data, size);
  free(data);
}

static bool name_each;
static unsigned replayed;

static void say(const char *before, const char *path, const char *after) {
  fputs(before, stderr);
  for (; *path; path++) fputc((uint8_t)*path < ' ' || *path == 0x7f ? '?' : *path, stderr);
  fputs(after, stderr);
}

static int replay_file(const char *path, const struct stat *details, int kind) {
  (void)details;
  name_each |= kind == FTW_D;
  if (kind == FTW_D) return 0;
  FILE *stream = kind == FTW_DNR ? NULL : fopen(path, "rb");
  if (!stream) return -1;
  /* The last one named is the one that failed. */
  if (name_each) say("Running: ", path, "\n");
  replay_stream(stream);
  replayed++;
  return fclose(stream);
}

/* libFuzzer would fuzz or merge. A script that asks for that must not pass by replaying instead. */
static bool asks_for_a_campaign(const char *flag) {
  static const char *const names[] = {"-max_total_time=", "-jobs=", "-fork=", "-merge=", "-minimize_crash="};
  for (size_t index = 0; index < sizeof names / sizeof *names; index++)
    if (!strncmp(flag, names[index], strlen(names[index]))) return atoi(flag + strlen(names[index]));
  return false;
}

static int usage(const char *program) {
  say("To replay inputs: ", program, " FILE|FOLDER...\n");
  say("To fuzz: fuzzer -i SEEDS -o OUT -- ", program, "\n");
  return 2;
}

static int replay(int argc, char **argv) {
  int named = 0;
  for (int index = 1; index < argc; index++) {
    named += argv[index][0] != '-'; /* libFuzzer's other flags, such as -runs=0, are passed over */
    if (!asks_for_a_campaign(argv[index])) continue;
    say("", argv[index], " is libFuzzer's, and this harness was built by fuzzer-cc.\n");
    return usage(argv[0]);
  }
  if (!named && isatty(STDIN_FILENO)) return usage(argv[0]);
  if (!named) replay_stream(stdin);
  name_each = named > 1;
  for (int index = 1; index < argc; index++) {
    if (argv[index][0] == '-' || !ftw(argv[index], replay_file, 16)) continue;
    const char *cause = strerror(errno);
    say("", argv[index], ": ");
    say("", cause, "\n");
    return 2;
  }
  if (name_each) {
    fprintf(stderr, "Replayed %u inputs. ", replayed);
    say("To fuzz: fuzzer -i SEEDS -o OUT -- ", argv[0], "\n");
  }
  return 0;
}

static bool forked;
static void note_fork(void) { forked = true; }

int main(int argc, char **argv) {
  trust_arguments(2);
  if (__msan_unpoison) __msan_unpoison(&argc, sizeof argc), __msan_unpoison(&argv, sizeof argv);
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  struct ff_process *process = __ff_copy.process;
  if (!process) return replay(argc, argv);
  ff_serve(LLVMFuzzerCustomMutator || LLVMFuzzerCustomCrossOver ? FF_STYLE_MUTATOR : 0);
  /* If the harness forks and both sides return, only the runner may go on. */
  pthread_atfork(NULL, NULL, note_fork);
  while (!forked) {
    ff_next_input(process);
    if (process->control->mutate_seed) apply_custom_mutator(process);
    if (run_one(process->input, process->input_size) == -1 && !forked) process->feedback->rejected = 1;
  }
  _exit(0);
}
