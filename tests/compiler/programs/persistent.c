/* AFL++'s macros, as C and as C++. The loop is entered before any input has chosen a variant. */
#include <stdio.h>

__AFL_FUZZ_INIT()

#ifdef __cplusplus
namespace {
#endif

__attribute__((noinline)) static void parse(const unsigned char *data, unsigned size) {
  if (size > 1 && data[1] == 'y') puts("in a static function");
}

__attribute__((noinline)) static int next_input(void) { return __AFL_LOOP(1000); }

__attribute__((noinline)) static void work(void) {
  unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
  while (next_input()) {
    unsigned size = __AFL_FUZZ_TESTCASE_LEN;
    if (size && data[0] == 'x') puts("in the loop");
    parse(data, size);
  }
}

#ifdef __cplusplus
}
#endif

int main(void) {
#if defined(__AFL_HAVE_MANUAL_CONTROL) && defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
  __AFL_INIT();
  work();
#endif
  return 0;
}
