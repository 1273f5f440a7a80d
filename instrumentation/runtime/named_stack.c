/* Printing the stack with names and lines, in a program that has no sanitizer to do it. */
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "../stack_walk.h"
#include "harness.h"

#pragma weak _Unwind_Backtrace
#pragma weak _Unwind_GetIPInfo

enum { MOST_NAMED_FRAMES = 32 };

/* Fills `text` with two lines, the function and its `file:line`; or with nothing, if addr2line is missing. */
static void look_up(const char *module, uintptr_t offset, char *text, size_t room) {
  static char address[32];
  static int ends[2];
  size_t size = 0;
  snprintf(address, sizeof address, "%#zx", offset);
  if (!syscall(SYS_pipe2, ends, O_CLOEXEC)) {
    /* Not fork, which takes locks that a crashed process may hold. */
    pid_t child = vfork();
    if (!child) {
      dup2(ends[1], STDOUT_FILENO), close(STDERR_FILENO);
      execlp("addr2line", "addr2line", "-Cfe", module, address, (char *)NULL);
      _exit(127);
    }
    close(ends[1]);
    for (long got; (got = syscall(SYS_read, ends[0], text + size, room - 1 - size)) > 0;) size += got;
    close(ends[0]);
    if (child > 0) waitpid(child, NULL, 0);
  }
  text[size] = 0;
}

static bool print_named_frame(struct place place, unsigned number) {
  static char text[2048], program[32];
  snprintf(program, sizeof program, "/proc/%d/exe", getpid());
  look_up(*place.module ? place.module : program, place.address - place.base, text, sizeof text);
  char *function = text, *line = strchr(text, '\n');
  if (!line || *function == '?') return print_frame(place, number) && number + 1 < MOST_NAMED_FRAMES;
  *line++ = 0;
  if (strstr(function, "fuzzer::Fuzzer::ExecuteCallback")) return false;
  char *remark = strstr(line, " (discriminator");
  *(remark ? remark : strchrnul(line, '\n')) = 0;
  SAY("    #%u 0x%zx in %s %s\n", number, place.address, function, *line == '?' ? "" : line);
  return number + 1 < MOST_NAMED_FRAMES;
}

void __ff_print_named_stack(bool in_handler) { walk_stack(in_handler, print_named_frame); }
