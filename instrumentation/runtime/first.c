/* Linked into a sanitized program before any of its own objects, and so right after the sanitizer's runtime.
 * That makes these symbols the borders between the sanitizer's code and data and the program's. */
#include <stdlib.h>

#include "asan_snapshot.h"

__asm__(
    ".globl __ff_program_text, __ff_program_data, __ff_program_bss\n"
    ".hidden __ff_program_text, __ff_program_data, __ff_program_bss\n"
    ".pushsection .text\n__ff_program_text: .byte 0\n.popsection\n"
    ".pushsection .data\n.balign 8\n__ff_program_data: .quad 0\n.popsection\n"
    ".pushsection .bss\n.balign 8\n__ff_program_bss: .zero 8\n.popsection");

/* These two and `atexit` are named only here, since a shared library would export them or fail to link. */
FF_OPTIONAL extern char __data_start[], __bss_start[];
__attribute__((visibility("hidden"))) char *const __ff_data_start = __data_start;
__attribute__((visibility("hidden"))) char *const __ff_bss_start = __bss_start;

static void watch_exit(void) {
  if (__ff_copy.process) atexit(ff_run_destructors);
}

/* AddressSanitizer asks this before each free, from clang 19 on. */
__attribute__((visibility("default"))) int __sanitizer_ignore_free_hook(const volatile void *block) {
  return ff_spare_old_block((uintptr_t)block);
}

/* Before any library's constructor can allocate. */
__attribute__((used, section(".preinit_array"))) static void (*run_first)(int, char **,
                                                                          char **) = ff_watch_heap;
/* The program's destructors run before these, and the sanitizer's and the loader's after. */
__attribute__((used, section(".init_array.00003"))) static void (*run_early)(void) = watch_exit;
__attribute__((used, section(".fini_array.00003"))) static void (*run_late)(void) = ff_after_destructors;
