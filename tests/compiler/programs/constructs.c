/* A harness with the C constructs that cloning or probing could break. It prints what each computes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

struct big {
  long values[9];
};

struct big other_unit(struct big copy, int n);

APART __attribute__((weak)) int overridden(int n) { return -n; }

APART static int leaf(int n) { return n > 'b' ? n * 3 : n + 1; }

APART static int variadic(int count, ...) {
  va_list arguments;
  va_start(arguments, count);
  int total = 0;
  while (count--) total += leaf(va_arg(arguments, int));
  va_end(arguments);
  return total;
}

APART static int computed_goto(int n) {
  static const void *const labels[] = {&&even, &&odd};
  goto *labels[n & 1];
even:
  return leaf(n);
odd:
  return n - 7;
}

static jmp_buf escape;
APART static void leave(int n) {
  if (n == 'a') longjmp(escape, 5);
}
APART static int long_jump(int n) {
  if (setjmp(escape)) return 100;
  leave(n);
  return 200;
}

static int step(int steps, int total);
static int (*volatile next_step)(int, int) = step;
static int step(int steps, int total) {
  if (!steps) return total;
  __attribute__((musttail)) return next_step(steps - 1, total + 1);
}

APART int named_label(int n) {
  __asm__ volatile("a_label_of_our_own:");
  return n + 1;
}
APART int assembler_macro(int n) {
  __asm__ volatile(".macro our_own_macro\n.endm");
  return n + 2;
}
APART static int jumping_assembly(int n) {
  if (n & 1) __asm__ goto("" : : : : away);
  return 1;
away:
  return 2;
}

static int chosen(int n) { return n < 'b' ? 11 : n; }
#ifdef NO_IFUNC
#define indirect chosen
#else
static int (*resolve(void))(int) { return chosen; }
int indirect(int n) __attribute__((ifunc("resolve")));
#endif

APART static int original(int n) { return n == 'c' ? 1 : n * n; }
int second_name(int n) __attribute__((alias("original")));

typedef int four __attribute__((vector_size(16)));
struct packed {
  uint64_t field : 40, rest : 24;
};

APART static int odd_widths(const uint8_t *data) {
  struct packed bits;
  unsigned __int128 wide;
  four lanes;
  memcpy(&bits, data, sizeof bits);
  memcpy(&wide, data, sizeof wide);
  memcpy(&lanes, data, sizeof lanes);
  four equal = lanes == (four){0x62626262, 0x62626262, 0, 0};
  if (bits.field == 0x6161616161) puts("forty bits");
  if (wide == ((unsigned __int128)0x6363636363636363 << 64 | 0x6363636363636363)) puts("128 bits");
  if (equal[0] & equal[1]) puts("vector");
  switch (wide >> 120) {
    case 'a':
      return 4;
    case 'b':
      return leaf(9);
  }
  return (long double)data[0] / 3 > 32.5L || (float)data[1] / 2 == 48.5f;
}

APART static int variable_array(int n) {
  volatile char cells[n + 1];
  cells[n] = 3;
  return cells[n];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 16) return 0;
  int n = data[0];
  struct big mine = {{n, 1, 2, 3, 4, 5, 6, 7, 8}}, theirs = other_unit(mine, n);
  printf("%ld %ld %d\n", mine.values[8], theirs.values[8], overridden(n));
  printf("%d %d %d\n", variadic(2, n, 5), computed_goto(n), long_jump(n));
  printf("%d\n", step(1000001, n));
  printf("%d %d %d\n", named_label(n), assembler_macro(n), jumping_assembly(n));
  printf("%d %d %d\n", indirect(n), second_name(n), variable_array(n));
  printf("%d\n", odd_widths(data));
  printf("%d\n", !memcmp(data, "bbbbbbbbbbbbb", 13));
  fflush(stdout);
  return 0;
}
