/* A harness with one fault of each kind. The byte after the first "!" chooses; the rest is padding. */
#include <assert.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline)) static

static int *volatile nowhere;
static void (*volatile no_function)(void);
static char *volatile kept;
static volatile int sink, zero, largest = INT_MAX;

APART void store(int which) {
  if (which) *nowhere = 1; /* first store */
  nowhere[1] = sink;       /* second store */
}

APART int pong(int depth);
APART int ping(int depth) { return depth < 0 ? 0 : pong(depth + 1) + sink; }
APART int pong(int depth) { return ping(depth + 1) + sink; }

APART void overread(const uint8_t *data, size_t size) {
  static char copy[1 << 16];
  memcpy(copy, data, size + 1); /* overread */
  sink = copy[size];
}

APART void use_freed(void) {
  free(kept = malloc(8)); /* freed */
  kept[0] = 1;            /* use after free */
}

APART void leak(void) {
  kept = malloc(77); /* leak */
  kept = NULL;
}

/* Fails on every other run, and counts the runs in the file that $RUNS names. */
APART void sometimes(void) {
  FILE *runs = fopen(getenv("RUNS"), "a");
  fputc('.', runs);
  long count = ftell(runs);
  fclose(runs);
  if (count % 2) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *mark = size ? memchr(data, '!', size - 1) : NULL;
  if (!mark) return 0;
  int choice = mark[1];
  if (choice == 'n' || choice == 'N') store(choice == 'n');
  if (choice == 'r') sink = ping(0);
  if (choice == 'o') overread(data, size);
  if (choice == 'u') use_freed();
  if (choice == 'l') leak();
  if (choice == 's') sometimes();
  if (choice == 'c') no_function(); /* wild call */
  if (choice == 'd') sink /= zero;  /* division */
  if (choice == 'i') largest += 1;  /* overflow */
  assert(choice != 'a');            /* assertion */
  if (choice == 'm') kept = malloc((size_t)3 << 30);
  if (choice == 'p') fprintf(stderr, "%s", (char *)memset(kept = malloc(4), 'x', 4)); /* printing */
  while (choice == 'h') sleep(1);
  return 0;
}
