/* Describing a fault from inside the failing process: its kind, its stack, and a report in a sanitizer's
 * format. The runtime and the stack printer share this.
 *
 * Nothing here allocates, so the heap lies as it would without it, and a corrupt heap cannot stop it. */
#ifndef FF_STACK_WALK_H
#define FF_STACK_WALK_H

#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

enum { MOST_PRINTED_FRAMES = 256, STACK_SLACK = 512, X86_RETURN = 0xc3 };

struct place {
  uintptr_t address, base; /* `base` is where its module is loaded */
  const char *module;      /* empty for the program itself; null if no code is at `address` */
};

static int look_in_module(struct dl_phdr_info *module, size_t size, void *wanted) {
  (void)size;
  struct place *place = wanted;
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    if (place->address - module->dlpi_addr - part->p_vaddr >= part->p_memsz) continue;
    place->module = module->dlpi_name;
    place->base = module->dlpi_addr;
    return 1;
  }
  return 0;
}

static struct place locate(uintptr_t address) {
  struct place place = {.address = address};
  dl_iterate_phdr(look_in_module, &place);
  return place;
}

struct walk {
  bool (*visit)(struct place place, unsigned number); /* returns whether to go on */
  bool started;
  unsigned visited;
};

static _Unwind_Reason_Code walk_frame(struct _Unwind_Context *frame, void *state) {
  struct walk *walk = state;
  int interrupted = 0;
  uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
  walk->started |= interrupted;
  if (!walk->started) return _URC_NO_REASON;
  /* A return address is one past its call, and may belong to the next line. */
  struct place place = locate(address - !interrupted);
  return place.module && walk->visit(place, walk->visited++) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* Visits each frame, innermost first. In a signal handler, it starts at the interrupted instruction. */
static void walk_stack(bool in_handler, bool (*visit)(struct place, unsigned)) {
  int (*volatile unwinder)() = (int (*)())_Unwind_Backtrace; /* the runtime's reference is weak */
  if (unwinder) _Unwind_Backtrace(walk_frame, &(struct walk){visit, !in_handler, 0});
}

struct fault {
  const char *kind;   /* as a sanitizer's report would begin */
  const char *access; /* READ or WRITE, if that is known */
  bool has_address;
};

static bool is_mapped(uintptr_t address) {
  unsigned char resident;
  return !syscall(SYS_mincore, address & -(uintptr_t)getauxval(AT_PAGESZ), 1L, &resident);
}

/* After a call through a wild pointer, this also moves the context back to the caller, for the unwinder. */
static struct fault examine_fault(int number, const siginfo_t *details, ucontext_t *context) {
  static const char *const names[] = {[SIGSEGV] = "SEGV", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",
                                      [SIGILL] = "ILL",   [SIGTRAP] = "TRAP", [SIGABRT] = "ABRT"};
  struct fault fault = {names[number], NULL,
                        number == SIGSEGV && details->si_code > 0 && details->si_code != SI_KERNEL};
  uintptr_t stack_pointer = 0, address = (uintptr_t)details->si_addr;
#if defined(__x86_64__)
  greg_t *registers = context->uc_mcontext.gregs;
  stack_pointer = registers[REG_RSP];
  if (!locate(registers[REG_RIP]).module) {
    registers[REG_RIP] = *(greg_t *)stack_pointer - 1;
    registers[REG_RSP] += sizeof(greg_t);
  } else if (fault.has_address) {
    fault.access = registers[REG_ERR] & 2 ? "WRITE" : "READ";
  } else if (number == SIGSEGV && details->si_code == SI_KERNEL &&
             *(const uint8_t *)registers[REG_RIP] == X86_RETURN) {
    fault.kind = "stack-smashing: the return address was overwritten";
  }
#elif defined(__aarch64__)
  stack_pointer = context->uc_mcontext.sp;
  if (!locate(context->uc_mcontext.pc).module) context->uc_mcontext.pc = context->uc_mcontext.regs[30] - 1;
#else
  (void)context;
#endif
  /* A fault beside the stack pointer, or with the stack pointer off the stack. A write that runs over the
   * stack's other end is neither. */
  if (fault.has_address && (address + STACK_SLACK - stack_pointer < 2 * STACK_SLACK ||
                            (address > stack_pointer && !is_mapped(stack_pointer))))
    fault.kind = "stack-overflow", fault.access = NULL;
  return fault;
}

static char report_line[4200];
#define SAY(...) say_line(snprintf(report_line, sizeof report_line, __VA_ARGS__))
#define SAY_ERROR(format, ...) SAY("\n==%d==ERROR: frontier-fuzzer: " format "\n", getpid(), __VA_ARGS__)

static void say_line(int length) {
  if (length > 0 && length < (int)sizeof report_line) syscall(SYS_write, STDERR_FILENO, report_line, length);
}

static bool print_frame(struct place place, unsigned number) {
  static char program[4096];
  if (!*program) syscall(SYS_readlinkat, -1, "/proc/self/exe", program, sizeof program - 1);
  SAY("    #%u 0x%zx  (%s+0x%zx)\n", number, place.address, *place.module ? place.module : program,
      place.address - place.base);
  return number + 1 < MOST_PRINTED_FRAMES;
}

static void print_fault(struct fault fault, const siginfo_t *details, const char *remark) {
  if (fault.has_address)
    SAY_ERROR("%s on address 0x%zx%s", fault.kind, (uintptr_t)details->si_addr, remark);
  else
    SAY_ERROR("%s%s", fault.kind, remark);
  if (fault.access) SAY("The signal is caused by a %s memory access.\n", fault.access);
  walk_stack(true, print_frame);
}

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT};
enum { FAULT_SIGNAL_COUNT = sizeof fault_signals / sizeof *fault_signals };

#endif
