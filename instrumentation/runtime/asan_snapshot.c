/* Telling the program's state from AddressSanitizer's, and ending a run before the sanitizer shuts down. */
#include "asan_snapshot.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

extern char __ff_program_text[] FF_LOCAL_WEAK, __ff_program_data[] FF_LOCAL_WEAK,
    __ff_program_bss[] FF_LOCAL_WEAK;
extern void (*__fini_array_start[])(void) FF_LOCAL_WEAK, (*__fini_array_end[])(void)FF_LOCAL_WEAK;
extern char *const __ff_data_start FF_LOCAL_WEAK, *const __ff_bss_start FF_LOCAL_WEAK;
FF_OPTIONAL extern int __asan_option_detect_stack_use_after_return;
FF_OPTIONAL uintptr_t __asan_stack_malloc_0(size_t size);
FF_OPTIONAL void __asan_stack_free_0(uintptr_t frame, size_t size);

struct range {
  uintptr_t start, end;
};

static bool active;
static struct range asan_code;

bool ff_is_asan_code(uintptr_t address) { return address >= asan_code.start && address < asan_code.end; }

bool ff_add_with_shadow(struct ff_snapshot *snapshot, uintptr_t start, uintptr_t end, bool anonymous) {
  size_t scale, offset;
  __asan_get_shadow_mapping(&scale, &offset);
  return start >= end ||
         (ff_snapshot_add(snapshot, start, end, anonymous) &&
          ff_snapshot_add(snapshot, (start >> scale) + offset, ((end - 1) >> scale) + offset + 1, true));
}

static struct range range_of(const struct dl_phdr_info *module, uint32_t type, uint32_t flags) {
  struct range whole = {0, 0};
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++)
    if (part->p_type == type && (part->p_flags & flags) == flags) {
      if (!whole.end) whole.start = module->dlpi_addr + part->p_vaddr;
      whole.end = module->dlpi_addr + part->p_vaddr + part->p_memsz;
    }
  return whole;
}

static uintptr_t larger(uintptr_t a, uintptr_t b) { return a > b ? a : b; }
static uintptr_t smaller(uintptr_t a, uintptr_t b) { return a < b ? a : b; }

/* What is writable in the module's segments, within `wanted`. */
static bool add_data(struct ff_snapshot *snapshot, const struct dl_phdr_info *module, struct range wanted) {
  wanted.start = larger(wanted.start, range_of(module, PT_GNU_RELRO, 0).end);
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
    uintptr_t start = module->dlpi_addr + part->p_vaddr, zeros = start + part->p_filesz;
    uintptr_t end = smaller(start + part->p_memsz, wanted.end);
    if (!ff_add_with_shadow(snapshot, larger(start, wanted.start), smaller(zeros, end), false) ||
        !ff_add_with_shadow(snapshot, larger(zeros, wanted.start), end, true))
      return false;
  }
  return true;
}

/* The linker may move a library's variable, such as optind, into the program, among the sanitizer's. */
static bool add_moved_variables(struct ff_snapshot *snapshot, const struct dl_phdr_info *program) {
  uintptr_t tags[DT_NUM] = {0};
  for (const ElfW(Dyn) *entry = (void *)range_of(program, PT_DYNAMIC, 0).start; entry && entry->d_tag;
       entry++)
    if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
  const ElfW(Rela) *moves = (void *)tags[DT_RELA];
  for (size_t index = 0; index < tags[DT_RELASZ] / sizeof *moves; index++) {
    uintptr_t start = program->dlpi_addr + moves[index].r_offset;
    size_t size = ((const ElfW(Sym) *)tags[DT_SYMTAB])[ELF64_R_SYM(moves[index].r_info)].st_size;
    if (ELF64_R_TYPE(moves[index].r_info) == R_X86_64_COPY && start >= (uintptr_t)__ff_bss_start &&
        !ff_snapshot_add(snapshot, start, start + size, false))
      return false;
  }
  return true;
}

static bool add_program(struct ff_snapshot *snapshot, const struct dl_phdr_info *program) {
  uintptr_t borders[] = {0,
                         (uintptr_t)__ff_data_start,
                         (uintptr_t)__ff_program_data,
                         (uintptr_t)__ff_bss_start,
                         (uintptr_t)__ff_program_bss,
                         UINTPTR_MAX};
  /* A linker script may have put things in another order. */
  if (!borders[1] || borders[1] > borders[2] || borders[2] > (uintptr_t)&__ff_copy ||
      borders[2] > borders[3] || borders[3] > borders[4] || borders[4] > (uintptr_t)&active)
    return false;
  struct range code = range_of(program, PT_LOAD, PF_X);
  if ((uintptr_t)__asan_get_shadow_mapping - code.start < code.end - code.start) {
    asan_code = (struct range){code.start, (uintptr_t)__ff_program_text};
    uintptr_t variable = (uintptr_t)&__asan_option_detect_stack_use_after_return;
    if (!ff_is_asan_code((uintptr_t)__asan_get_shadow_mapping) || variable > borders[4]) return false;
  }
  for (size_t index = 0; index < 6; index += 2)
    if (!add_data(snapshot, program, (struct range){borders[index], borders[index + 1]})) return false;
  return add_moved_variables(snapshot, program);
}

/* Returns nonzero on failure, which ends the walk. */
static int add_module(struct dl_phdr_info *module, size_t size, void *snapshot) {
  (void)size;
  struct range code = range_of(module, PT_LOAD, PF_X), locals = range_of(module, PT_TLS, 0);
  uintptr_t thread_data = (uintptr_t)module->dlpi_tls_data;
  if (thread_data && !ff_snapshot_add(snapshot, thread_data, thread_data + locals.end - locals.start, false))
    return 1;
  if (module->dlpi_addr == __ff_copy.base && !*module->dlpi_name) return !add_program(snapshot, module);
  if ((uintptr_t)__asan_get_shadow_mapping - code.start < code.end - code.start) return asan_code = code, 0;
  return !add_data(snapshot, module, (struct range){0, UINTPTR_MAX});
}

/* libc keeps some state in the thread's descriptor, such as strerror's buffer and the keys' values. */
#pragma weak dlsym
static bool add_thread(struct ff_snapshot *snapshot) {
  const uint32_t *size = dlsym ? dlsym(RTLD_DEFAULT, "_thread_db_sizeof_pthread") : NULL;
  return !size || ff_snapshot_add(snapshot, pthread_self(), pthread_self() + *size, false);
}

bool ff_asan_plan(struct ff_snapshot *snapshot) {
  return active = __ff_program_data && add_thread(snapshot) && !dl_iterate_phdr(add_module, snapshot) &&
                  ff_adopt_old_blocks(snapshot);
}

void ff_asan_undo(void) {
  ff_free_new_blocks();
  /* Frames that were left by `exit` are collected when the next is made. It must be above all of them. */
  uintptr_t frame = __asan_option_detect_stack_use_after_return ? __asan_stack_malloc_0(64) : 0;
  if (frame) __asan_stack_free_0(frame, 64);
}

/* The loader would call the destructors next, and note in memory of its own that it has. */
void ff_run_destructors(void) {
  for (void (**next)(void) = __fini_array_end; active && next > __fini_array_start;) (*--next)();
}

void ff_after_destructors(void) {
  if (!active) return;
  fflush(NULL);
  ff_end_snapshot_run();
}
