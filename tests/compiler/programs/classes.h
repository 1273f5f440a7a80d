// What both units of classes.cpp define, so that the linker must choose.
#pragma once

#include <cstdio>

int next_number();

struct Shape {
  virtual ~Shape() = default;
  virtual int area(int n) const { return n > 'a' ? n : 1; }
};

struct Named {
  virtual ~Named() = default;
  virtual const char *name(int) const { return "none"; }
};

struct Square : Shape, Named {
  int area(int n) const override { return n == 'b' ? 4 : n * n; }
  const char *name(int n) const override { return n & 1 ? "odd" : "even"; }
};

struct Noisy {
  int number;
  explicit Noisy(int n) : number(n) {}
  Noisy(const Noisy &other) : number(other.number + 1) {}
  ~Noisy() { std::printf("~%d ", number); }
};

__attribute__((noinline)) inline int &shared_state() {
  static int state;
  return state;
}

template <typename T>
__attribute__((noinline)) T clamp(T value) {
  if (value > 'b') shared_state() += 2;
  return value < 'b' ? T(0) : value;
}

inline int initialised_once = next_number();

static inline int each_units_own(int n) { return n == 'c' ? shared_state() : 3; }

Noisy thrower(Noisy copy);
Shape *make_shape(int n);
