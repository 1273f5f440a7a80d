/* `main` for libFuzzer harnesses. */
#include "harness.h"

ff_harness LLVMFuzzerTestOneInput;

/* By this text the fuzzer knows that the program's arguments all reach the driver. */
static const volatile char mark[] = "frontier-fuzzer: main";

int main(int argc, char **argv) {
  (void)*mark;
  if (__msan_unpoison) __msan_unpoison(&argc, sizeof argc), __msan_unpoison(&argv, sizeof argv);
  __ff_drive(&argc, &argv, LLVMFuzzerTestOneInput);
}

#ifdef FF_FOR_CARGO
/* What fuzzer-cc would ask the linker for. A sanitizer's own, empty hooks would be taken in place of ours. */
extern const char __ff_sancov_hooks, __ff_unwinder;
const void *const __ff_needed[] = {&__ff_sancov_hooks, &__ff_unwinder};
#endif
