/* A harness that is given libFuzzer's flags. It runs single files itself, and for anything else it becomes
 * the engine (fuzzer/cli/_libfuzzer), which starts the harness again as its target. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "harness.h"

FF_OPTIONAL void __msan_scoped_disable_interceptor_checks(void);

#define ENGINE "fuzzer-engine"
enum { SHA1_DIGITS = 40 };

static char **words, **words_end;

long ff_flag(const char *name, long fallback) {
  size_t length = strlen(name);
  for (char **word = words; word < words_end; word++)
    if (**word == '-' && !strncmp(*word + 1, name, length) && (*word)[1 + length] == '=')
      fallback = atol(*word + 2 + length);
  return fallback;
}

static bool is_flag(const char *word) {
  size_t length = *word == '-' ? strspn(word + 1, "abcdefghijklmnopqrstuvwxyz_0123456789") : 0;
  return length && word[1 + length] == '=';
}

static bool is_file(const char *path) {
  static struct stat details;
  return !stat(path, &details) && !S_ISDIR(details.st_mode);
}

/* Such as `crash-` and a SHA-1. */
static bool is_artifact(const char *path) {
  const char *dash = strrchr(path, '-');
  return dash && strlen(dash + 1) == SHA1_DIGITS && strspn(dash + 1, "0123456789abcdef") == SHA1_DIGITS;
}

/* A terminal, or /dev/null as in CI: nobody means that as an input. */
static bool has_no_standard_input(void) {
  static struct stat details;
  return fstat(STDIN_FILENO, &details) || S_ISCHR(details.st_mode);
}

/* The engine gets the first folder, this program, the number of its first arguments and those arguments, and
 * then the ones that libFuzzer would read. Returns if there is no engine, or if FUZZER_ENGINE names none. */
static void become_engine(void) {
  static char program[4096], beside[sizeof program + sizeof ENGINE], count_text[16];
  enum { ROOM_FOR_ENGINE = 5 };
  int count = 0;
  while (ff_first_arguments[count]) count++;
  sprintf(count_text, "%d", count);
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
  char *all[ROOM_FOR_ENGINE + 3 + count + (words_end - words) + 1], **next = all + ROOM_FOR_ENGINE;
  *next++ = ff_first_folder, *next++ = program, *next++ = count_text;
  for (int index = 0; index < count; index++) *next++ = ff_first_arguments[index];
  for (char **word = words; word < words_end; word++) *next++ = *word;
  *next = NULL;

  char **command = all + ROOM_FOR_ENGINE - 1, *chosen = getenv("FUZZER_ENGINE");
  if (chosen && *chosen) {
    execvp(*command = chosen, command);
    ff_say("ERROR: FUZZER_ENGINE=", chosen, ": "), ff_say("", strerror(errno), "\n");
    return;
  }
  sprintf(beside, "%.*s/" ENGINE, (int)(strrchr(program, '/') - program), program);
  execv(*command = beside, command);
  /* The installation that linked us. Neither PYTHONPATH nor the current folder may replace its modules. */
  char *const python[ROOM_FOR_ENGINE] = {FF_PYTHON, "-E", "-P", "-m", "fuzzer.cli._libfuzzer"};
  if (is_file(FF_PYTHON_MARK)) execv(FF_PYTHON, memcpy(all, python, sizeof python));
  execvp(*command = ENGINE, command);
}

void __ff_act_as_libfuzzer(int argc, char **argv) {
  words = words_end = argv + 1;
  bool has_flag = false, has_file = false, has_other = false, has_artifact = false;
  for (; words_end < argv + argc && strcmp(*words_end, "-ignore_remaining_args=1"); words_end++) {
    has_flag |= is_flag(*words_end);
    has_artifact |= is_artifact(*words_end);
    if (**words_end != '-') *(is_file(*words_end) ? &has_file : &has_other) = true;
  }
  has_flag |= words_end < argv + argc;
  /* The engine sets that variable to have an input reported. Otherwise -replay= overrides all flags. */
  bool reports = ff_flagged_count && getenv("FUZZER_REPORT_TIMEOUT");
  /* `fuzzer` always sets this one, and means a replay. */
  bool by_user = !ff_flagged_count && !getenv("FUZZER_ALLOCATION_LIMIT_MB");
  bool has_no_input = by_user && !has_file && !has_other && has_no_standard_input();
  if (!reports && (ff_flagged_count || !(has_flag || has_no_input))) {
    ff_forget_first_state();
    if (by_user && has_artifact) ff_watch_as_libfuzzer();
    return;
  }
  if (__msan_scoped_disable_interceptor_checks) __msan_scoped_disable_interceptor_checks();
  bool is_tool = ff_flag("minimize_crash", 0) || ff_flag("cleanse_crash", 0) || ff_flag("help", 0);
  if (reports || (has_file && !has_other && !is_tool))
    ff_forget_first_state(), __ff_replay_as_libfuzzer(argc, argv);
  fflush(NULL);
  ff_restore_first_state();
  become_engine();
  bool only_runs_corpus = !ff_flag("runs", -1) && !ff_flag("merge", 0) && !ff_flag("set_cover_merge", 0);
  if (only_runs_corpus && !is_tool) __ff_replay_as_libfuzzer(argc, argv);
  ff_say("ERROR: ", argv[0],
         " needs frontier-fuzzer's engine for this, and there is none, so nothing was fuzzed.\n"
         "Install frontier-fuzzer. Put its " ENGINE
         " on PATH or beside the harness, or name it in FUZZER_ENGINE.\n");
  _exit(1);
}
