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
static int flagged_count;

static bool name_each;
static unsigned replayed;

static void say(const char *before, const char *path, const char *after) {
  fputs(before, stderr);
  for (; *path; path++) fputc((uint8_t)*path < ' ' || *path == 0x7f ? '?' : *path, stderr);
  fputs(after, stderr);
}

static bool __ff_replay_descriptor(int descriptor) {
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
  __ff_run_input(data, size);
  return true;
}

static char path[2 * 4096];

/* Replays `path`, which is `length` long. A folder's files run in the order of their names. */
static bool __ff_replay_path(size_t length) {
  static struct dirent **listed;
  int count = scandir(path, &listed, NULL, alphasort);
  if (count < 0) {
    int descriptor = errno == ENOTDIR ? syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0) return false;
    /* The last one named is the one that failed. */
    if (name_each) say("Running: ", path, "\n");
    replayed++;
    return __ff_replay_descriptor(descriptor);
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

/* libFuzzer would fuzz or merge. A script that asks for that must not pass by replaying instead. */
static bool asks_for_a_campaign(const char *flag) {
  static const char *const names[] = {"-max_total_time=", "-jobs=", "-fork=", "-merge=", "-minimize_crash="};
  for (size_t index = 0; index < sizeof names / sizeof *names; index++)
    if (!strncmp(flag, names[index], strlen(names[index]))) return atoi(flag + strlen(names[index]));
  return false;
}

static int usage(const char *program) {
  say("To replay inputs: ", program, " FILE|FOLDER...\n");
  fputs(replay_help, stderr);
  say("To fuzz: fuzzer -i SEEDS -o OUT -- ", program, "\n");
  return 2;
}

void ff_take_replay_flags(int *argc, char **argv) {
  while (*argc > 1 && flagged_count < MOST_FLAGS &&
         !strncmp(argv[*argc - 1], replay_flag, sizeof replay_flag - 1)) {
    flagged[flagged_count++] = argv[--*argc] + sizeof replay_flag - 1;
    argv[*argc] = NULL;
  }
}

static bool __ff_replay_named(const char *name) {
  snprintf(path, sizeof path / 2, "%s", name);
  if (__ff_replay_path(strlen(path))) return true;
  const char *cause = strerror(errno);
  say("", path, ": ");
  say("", cause, "\n");
  return false;
}

int __ff_replay(int argc, char **argv) {
  int named = flagged_count, end = 1;
  for (; !flagged_count && end < argc && strcmp(argv[end], "-ignore_remaining_args=1"); end++) {
    named += argv[end][0] != '-'; /* libFuzzer's other flags, such as -runs=0, are passed over */
    if (!asks_for_a_campaign(argv[end])) continue;
    say("", argv[end], " is libFuzzer's, and this harness was built by fuzzer-cc.\n");
    return usage(argv[0]);
  }
  if (!named && isatty(STDIN_FILENO)) return usage(argv[0]);
  if (!named && !__ff_replay_descriptor(STDIN_FILENO)) return perror("standard input"), 2;
  name_each = named > 1;
  while (flagged_count)
    if (!__ff_replay_named(flagged[--flagged_count])) return 2;
  for (int index = 1; index < end; index++)
    if (argv[index][0] != '-' && !__ff_replay_named(argv[index])) return 2;
  if (name_each) {
    fprintf(stderr, "Replayed %u inputs. ", replayed);
    say("To fuzz: fuzzer -i SEEDS -o OUT -- ", argv[0], "\n");
  }
  return 0;
}
