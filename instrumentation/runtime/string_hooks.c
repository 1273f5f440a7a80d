/* The operands of memcmp and its like, for SanitizerCoverage's code in a program with no sanitizer.
 *
 * fuzzer-cc has the linker send those calls here, with --wrap. cargo's link takes no flags from us, so for
 * its archive this file defines the functions themselves. The linker passes it over if a sanitizer has them.
 */
#include <dlfcn.h>

#include "sancov.h"

const char __ff_string_hooks = 1;

#ifdef FF_FOR_CARGO
#define OURS(name) __attribute__((weak, visibility("hidden"))) name
#define REAL(name) (real ? real : (*(void **)&real = dlsym(RTLD_NEXT, #name), real))
#else
#define OURS(name) FF_WRAPPER __wrap_##name
#define REAL(name) ((void)real, __real_##name)
#endif

#define TRACED(result, name, parameters, arguments, limit, kind)                                 \
  result __real_##name parameters;                                                               \
  result OURS(name) parameters {                                                                 \
    static result(*real) parameters;                                                             \
    if (__ff_variant == FF_TRACE) ff_trace_call(__builtin_return_address(0), a, b, limit, kind); \
    return REAL(name) arguments;                                                                 \
  }

TRACED(int, memcmp, (const void *a, const void *b, size_t n), (a, b, n), n, FF_SITE_MEMORY)
TRACED(int, bcmp, (const void *a, const void *b, size_t n), (a, b, n), n, FF_SITE_MEMORY)
TRACED(int, strncmp, (const char *a, const char *b, size_t n), (a, b, n), n, FF_SITE_STRING)
TRACED(int, strncasecmp, (const char *a, const char *b, size_t n), (a, b, n), n, FF_SITE_STRING)
TRACED(int, strcmp, (const char *a, const char *b), (a, b), SIZE_MAX, FF_SITE_STRING)
TRACED(int, strcasecmp, (const char *a, const char *b), (a, b), SIZE_MAX, FF_SITE_STRING)
TRACED(char *, strstr, (const char *a, const char *b), (a, b), SIZE_MAX, FF_SITE_STRING)
TRACED(char *, strcasestr, (const char *a, const char *b), (a, b), SIZE_MAX, FF_SITE_STRING)
TRACED(void *, memmem, (const void *a, size_t room, const void *b, size_t n), (a, room, b, n),
       n < room ? n : room, FF_SITE_MEMORY)
