/* For a program that loads Rust's standard library, whose calls --wrap cannot reach. fuzzer-cc exports this
 * under the unwinder's name. */
#include <dlfcn.h>

#include "rust_panics.h"

__attribute__((visibility("default"))) _Unwind_Reason_Code __ff_raise(struct _Unwind_Exception *exception) {
  _Unwind_Reason_Code (*real)(struct _Unwind_Exception *);
  abort_on_panic(exception);
  *(void **)&real = dlsym(RTLD_NEXT, "_Unwind_RaiseException");
  return real(exception);
}
