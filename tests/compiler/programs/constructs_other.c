/* The second unit of constructs.c. */
struct big {
  long values[9];
};

struct big other_unit(struct big copy, int n) {
  if (n != 'b') copy.values[8] += copy.values[0];
  return copy;
}

int overridden(int n) { return n == 'a' ? 1000 : 2000 + n; }

int never_called(int n) { return n == 77 ? overridden(n) : 0; }
