/* A harness without the fuzzer: replays the files and folders on its command line, or standard input.
 *
 * Files are read by system calls into a mapping, since the target may wrap or replace libc's functions. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "harness.h"

FF_OPTIONAL void __real_free(void *block);

/* For a harness with arguments of its own: `./harness ARGUMENTS -replay=FILE` replays FILE and nothing else.
 * The fuzzer looks for this text in a program to learn that it takes the flag. */
static const char replay_help[] = "With arguments of its own, it takes inputs as -replay=FILE|FOLDER.\n";
static const char replay_flag[] = "-replay=";
enum { MOST_FLAGS = 1024 };
static const char *flagged[MOST_FLAGS];
int ff_flagged_count;
char **ff_first_arguments;

static bool name_each;
static unsigned replayed;
static size_t last_size;
static ff_replayer *replayer;

static bool __ff_replay_descriptor(int descriptor, const char *name) FF_DRIVER_FRAME(replay_descriptor);
static bool __ff_replay_path(size_t length) FF_DRIVER_FRAME(replay_path);
static bool __ff_replay_one(const char *name) FF_DRIVER_FRAME(replay_one);
static void __ff_run_plainly(const char *name, const uint8_t *data, size_t size) FF_DRIVER_FRAME(run_plainly);

void ff_say(const char *before, const char *path, const char *after) {
  fputs(before, stderr);
  for (; *path; path++) fputc((uint8_t)*path < ' ' || *path == 0x7f ? '?' : *path, stderr);
  fputs(after, stderr);
}

static bool __ff_replay_descriptor(int descriptor, const char *name) {
  static uint8_t *data;
  static size_t capacity;
  size_t size = 0;
  for (long got = 1; got; size += got) {
    if (size == capacity) {
      uint8_t *larger = ff_map_apart(4 * capacity + (1 << 20), MAP_PRIVATE | MAP_ANONYMOUS, -1);
      if (larger == MAP_FAILED) return false;
      if (data) memcpy(larger, data, size), munmap(data, capacity);
      data = larger, capacity = 4 * capacity + (1 << 20);
    }
    if ((got = syscall(SYS_read, descriptor, data + size, capacity - size)) < 0) return false;
  }
  if (descriptor != STDIN_FILENO) syscall(SYS_close, descriptor);
  replayer(name, data, last_size = size);
  return true;
}

static char path[2 * 4096];

/* Replays `path`, which is `length` long. A folder's files run in the order of their names. */
static bool __ff_replay_path(size_t length) {
  static struct dirent **listed;
  int count = scandir(path, &listed, NULL, alphasort);
  if (count < 0) {
    int descriptor = errno == ENOTDIR ? syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC) : -1;
    return descriptor >= 0 && __ff_replay_descriptor(descriptor, path);
  }
  void (*release)(void *) = __real_free ? __real_free : free;
  struct dirent **entries = listed;
  bool read_all = name_each = true;
  for (int index = 0; index < count; index++) {
    const char *name = entries[index]->d_name;
    if (read_all && strcmp(name, ".") && strcmp(name, ".."))
      read_all = __ff_replay_path(length + sprintf(path + length, "/%s", name));
    release(entries[index]);
  }
  release(entries);
  return read_all;
}

static bool is_replay_flag(const char *word) { return !strncmp(word, replay_flag, sizeof replay_flag - 1); }

/* Before `main`, since one that calls LLVMFuzzerRunDriver may change its arguments, or pass on others. */
static void note_arguments(int count, char **values) {
  /* Not malloc: the heap is to be as it is under the fuzzer. */
  char **copy =
      mmap(NULL, (count + 1) * sizeof *copy, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) _exit(2);
  for (; count > 1 && ff_flagged_count < MOST_FLAGS && is_replay_flag(values[count - 1]); count--)
    flagged[ff_flagged_count++] = values[count - 1] + sizeof replay_flag - 1;
  ff_first_arguments = memcpy(copy, values, count * sizeof *copy);
}

__attribute__((used,
               section(".init_array.00003"))) static void (*run_note_arguments)(int,
                                                                                char **) = note_arguments;

void ff_drop_replay_flags(int *argc, char **argv) {
  while (*argc > 1 && is_replay_flag(argv[*argc - 1])) argv[--*argc] = NULL;
}

static bool __ff_replay_one(const char *name) {
  snprintf(path, sizeof path / 2, "%s", name);
  if (__ff_replay_path(strlen(path))) return true;
  const char *cause = strerror(errno);
  ff_say("", path, ": ");
  ff_say("", cause, "\n");
  return false;
}

/* Arguments that begin with a dash are the harness's or libFuzzer's, as are all after this flag. */
static int end_of_paths(int argc, char **argv) {
  int end = 1;
  while (!ff_flagged_count && end < argc && strcmp(argv[end], "-ignore_remaining_args=1")) end++;
  return end;
}

int __ff_replay_named(int argc, char **argv, ff_replayer *run) {
  replayer = run;
  for (int index = ff_flagged_count; index--;)
    if (!__ff_replay_one(flagged[index])) return 2;
  for (int index = 1, end = end_of_paths(argc, argv); index < end; index++)
    if (argv[index][0] != '-' && !__ff_replay_one(argv[index])) return 2;
  return 0;
}

static void __ff_run_plainly(const char *name, const uint8_t *data, size_t size) {
  /* The last one named is the one that failed. */
  if (name_each) ff_say("Running: ", name, "\n");
  replayed++;
  __ff_run_input(data, size);
}

int __ff_replay(int argc, char **argv) {
  int named = ff_flagged_count;
  for (int index = 1, end = end_of_paths(argc, argv); index < end; index++) named += argv[index][0] != '-';
  name_each = named > 1;
  if (__ff_replay_named(argc, argv, __ff_run_plainly)) return 2;
  if (!named && !__ff_replay_descriptor(STDIN_FILENO, NULL)) return perror("standard input"), 2;
  /* libFuzzer would have fuzzed a folder, or with no input at all. Nobody is to think that we did. */
  if (name_each || (!named && !last_size)) {
    fprintf(stderr, "Replayed %u inputs. ", replayed);
    ff_say("To fuzz, add one of libFuzzer's flags, as in: ", argv[0], " -max_total_time=60 CORPUS\n");
    if (!named) fputs(replay_help, stderr);
  }
  return 0;
}
