/* For a program that holds Rust's standard library. fuzzer-cc links this with --wrap. */
#include "rust_panics.h"

_Unwind_Reason_Code __real__Unwind_RaiseException(struct _Unwind_Exception *exception);

_Unwind_Reason_Code __wrap__Unwind_RaiseException(struct _Unwind_Exception *exception) {
  abort_on_panic(exception);
  return __real__Unwind_RaiseException(exception);
}
