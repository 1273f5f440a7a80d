// A harness with the C++ constructs that cloning or probing could break. It prints what each computes.
#include "classes.h"

#include <coroutine>
#include <cstddef>

namespace {

struct Counter {
  struct promise_type {
    int value = 0;
    Counter get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int n) { return value = n, std::suspend_always(); }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<promise_type> handle;
};

Counter count(int n) {
  if (n == 'a') co_yield 1;
  co_yield n;
}

thread_local int per_thread = next_number();

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size) {
  if (!size) return 0;
  int n = data[0];
  shared_state() = 0;
  try {
    Noisy mine(n);
    std::printf("%d ", thrower(mine).number);
  } catch (int number) {
    std::printf("caught %d ", number);
  } catch (const Named &named) {
    std::printf("caught %s ", named.name(n));
  }
  Shape *shape = make_shape(n);
  auto add = [&](int more) { return more > 5 ? shape->area(n) + more : 0; };
  std::printf("%d ", add(clamp(n)) + int(clamp(double(n))));
  std::printf("%d %d %d ", each_units_own(n), initialised_once, per_thread);
  delete shape;
  Counter counter = count(n);
  for (counter.handle.resume(); !counter.handle.done(); counter.handle.resume())
    std::printf("%d ", counter.handle.promise().value);
  counter.handle.destroy();
  std::puts("");
  std::fflush(stdout);
  return 0;
}
