/* A target with the bad behaviours that $BEHAVIOURS names. It aborts on BUG!, and reads through null on NULL.
 *
 * -DHARNESS, -DBUFFER (AFL++'s buffer macros) or -DLOOP (__AFL_LOOP alone) choose how it is given inputs;
 * with none of them it is a plain program. LOOP and plain read the file named first, or standard input. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static volatile int sink;
static void *volatile kept;
static const char *input_path;
static sem_t asked, answered;

#define HAS(behaviour) (strstr(getenv("BEHAVIOURS") ? getenv("BEHAVIOURS") : "", behaviour) != NULL)
#define STARTS(word) (size >= 4 && !memcmp(data, word, 4))

static void ignore(int number) { (void)number; }

static void *answer(void *unused) {
  for (;;) sem_wait(&asked), sem_post(&answered);
  return unused;
}

__attribute__((constructor)) static void start_up(void) {
  if (HAS("dies-early")) fputs("no licence file\n", stderr), exit(3);
  if (!HAS("threads")) return;
  pthread_t thread;
  sem_init(&asked, 0, 0), sem_init(&answered, 0, 0);
  pthread_create(&thread, NULL, answer, NULL);
}

static void misbehave(void) {
  static char noise[1 << 17];
  if (HAS("floods"))
    sink = write(STDOUT_FILENO, noise, sizeof noise) + write(STDERR_FILENO, noise, sizeof noise);
  if (HAS("deletes") && input_path) unlink(input_path);
  if (HAS("protects") && input_path) chmod(input_path, 0);
  if (HAS("wanders")) sink = chdir("/");
  if (HAS("closes")) close_range(0, ~0u, 0);
  if (HAS("litters") && !fork())
    for (;;) pause();
  if (HAS("threads")) sem_post(&asked), sem_wait(&answered);
  if (HAS("leaks")) kept = memset(malloc(100000), 1, 100000);
  if (HAS("dawdles")) usleep(20000);
  if (HAS("unstable")) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (long left = now.tv_nsec / 1000 % 200; left; left--) sink += sink & 1 ? 3 : 1;
    if (now.tv_nsec / 1000 % 97 == 0) sink = getpid();
  }
}

static void hang(void) {
  sigset_t all;
  sigfillset(&all);
  signal(SIGALRM, ignore);
  alarm(0);
  sigprocmask(SIG_BLOCK, &all, NULL);
  for (;;) pause();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static int runs;
  misbehave();
  if (HAS("forks") && !fork()) return 0;
  if (HAS("hangs") && STARTS("HANG")) hang();
  if (HAS("hogs") && STARTS("HOG!"))
    for (int count = 0; count < 2000; count++) kept = memset(malloc(1 << 20), 1, 1 << 20);
  if (HAS("hogs") && STARTS("HUGE")) kept = malloc((size_t)size << 30);
  if (HAS("remembers") && ++runs == 1000) abort();
  if (HAS("overreads") && STARTS("OVER")) sink = data[size];
  if (HAS("always")) abort();
  if (HAS("rejects") && (!size || data[0] != 'h')) return -1;
  if (HAS("harmless")) return 0;
  if (STARTS("BUG!")) {
    if (size > 4 && data[4] == '2') sink = 2;
    abort();
  }
  if (HAS("null") && STARTS("NULL")) sink = *(volatile int *)kept;
  return 0;
}

#if defined(BUFFER)
__AFL_FUZZ_INIT();

int main(void) {
#ifdef __AFL_HAVE_MANUAL_CONTROL
  __AFL_INIT();
#endif
  unsigned char *buffer = __AFL_FUZZ_TESTCASE_BUF;
  while (__AFL_LOOP(10000)) LLVMFuzzerTestOneInput(buffer, __AFL_FUZZ_TESTCASE_LEN);
}
#elif !defined(HARNESS)
static int run_file(void) {
  static uint8_t data[1 << 16];
  const char *extension = getenv("EXTENSION");
  if (extension && strcmp(strrchr(input_path, '.'), extension)) return 2;
  FILE *file = input_path ? fopen(input_path, "rb") : stdin;
  if (!file) return 2;
  size_t size = 0;
  for (int byte; size < sizeof data && (byte = getc(file)) != EOF;) data[size++] = byte;
  if (input_path) fclose(file);
  return LLVMFuzzerTestOneInput(data, size);
}

int main(int argc, char **argv) {
  input_path = argc < 2 ? NULL : strncmp(argv[1], "--in=", 5) ? argv[1] : argv[1] + 5;
#ifdef LOOP
  if (HAS("quits")) return fputs("bad arguments\n", stderr), 4;
  while (__AFL_LOOP(1000)) run_file();
#else
  return run_file();
#endif
}
#endif
