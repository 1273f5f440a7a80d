/* __AFL_INIT. Each AFL++ macro has a file of its own: that it was linked is how we know that it is used. */
#include "runtime.h"

void __ff_init(void) { ff_serve(0); }
