/* A compiler driver with a planted defect, small enough to rebuild in a test: at -O3 it drops ENDBR. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char *drop_endbr(void) { return "-fcf-protection=none"; }

static int choose_cf_protection(const char *flag) /* { a brace in a comment */
{
  return strcmp(flag, "-O3") == 0;
}

static int run(char **words) {
  int status;
  if (fork() == 0) _exit(execvp(words[0], words));
  wait(&status);
  return status != 0;
}

int main(int argc, char **argv) {
  char **words = calloc(argc + 2, sizeof *words);
  words[0] = "gcc";
  for (int i = 1; i < argc; i++) {
    words[i] = argv[i];
    if (choose_cf_protection(argv[i])) words[argc] = drop_endbr();
  }
  return run(words);
}
