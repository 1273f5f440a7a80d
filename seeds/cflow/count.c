#include <stdio.h>
/* Counts up. */
struct pair {
  int a, b;
};
static int twice(int n) { return n * 2; }
int main(void) {
  for (int i = 0; i < 3; i++)
    if (twice(i) > 1) printf("%d\n", i);  // done
  return 0;
}
