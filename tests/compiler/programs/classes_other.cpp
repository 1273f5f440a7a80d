// The second unit of classes.cpp.
#include "classes.h"

int next_number() {
  static int number;
  return ++number;
}

Noisy thrower(Noisy copy) {
  Noisy local(clamp(copy.number) + each_units_own(copy.number));
  if (copy.number == 'b') throw 7;
  if (copy.number == 'c') throw Square();
  return local;
}

Shape *make_shape(int n) { return n == 'a' ? new Shape : new Square; }
