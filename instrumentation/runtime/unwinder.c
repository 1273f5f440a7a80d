/* Pulls in the compiler's unwinder. faults.c refers to it weakly, so that a link without it still works. */
#include <unwind.h>

void *const __ff_unwinder[] = {(void *)_Unwind_Backtrace, (void *)_Unwind_GetIPInfo};
