/* Preloaded into a build with no sanitizer: prints the stack on a fatal signal, in a sanitizer's format.
 *
 * It allocates nothing, so the heap lies as it would without it, and a corrupt heap cannot stop it. */
#define _GNU_SOURCE
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

enum { MAX_FRAMES = 256, STACK_SLACK = 512, X86_RETURN = 0xc3 };

__attribute__((weak)) void __sanitizer_print_stack_trace(void);

static const char *const names[] = {[SIGSEGV] = "SEGV", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",
                                    [SIGILL] = "ILL",   [SIGTRAP] = "TRAP", [SIGABRT] = "ABRT"};
static char program[4096], line[4200];

#define SAY(...) say(snprintf(line, sizeof line, __VA_ARGS__))

static void say(int length) {
  if (length > 0 && length < (int)sizeof line && write(STDERR_FILENO, line, length) < 0) return;
}

struct place {
  uintptr_t address, offset;
  const char *module;
};

static int look_in_module(struct dl_phdr_info *module, size_t size, void *wanted) {
  (void)size;
  struct place *place = wanted;
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || !(part->p_flags & PF_X)) continue;
    if (place->address - module->dlpi_addr - part->p_vaddr >= part->p_memsz) continue;
    place->module = *module->dlpi_name ? module->dlpi_name : program;
    place->offset = place->address - module->dlpi_addr;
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
  bool past_handler;
  int printed;
};

static _Unwind_Reason_Code print_frame(struct _Unwind_Context *frame, void *state) {
  struct walk *walk = state;
  int interrupted = 0;
  uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
  walk->past_handler |= interrupted;
  if (!walk->past_handler) return _URC_NO_REASON;
  /* A return address is one past its call, and may belong to the next line. */
  struct place place = locate(address - !interrupted);
  if (!place.module) return _URC_END_OF_STACK;
  SAY("    #%d 0x%zx  (%s+0x%zx)\n", walk->printed, place.address, place.module, place.offset);
  return ++walk->printed < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

struct fault {
  uintptr_t stack_pointer;
  const char *access;
  bool returning;
};

/* After a call through a wild pointer, also moves the context back to the caller, for the unwinder. */
static struct fault examine(mcontext_t *registers) {
#if defined(__x86_64__)
  greg_t *values = registers->gregs;
  struct fault fault = {values[REG_RSP], values[REG_ERR] & 2 ? "WRITE" : "READ", false};
  if (!locate(values[REG_RIP]).module) {
    values[REG_RIP] = *(greg_t *)values[REG_RSP] - 1;
    values[REG_RSP] += sizeof(greg_t);
    fault.access = NULL;
  } else {
    fault.returning = *(const uint8_t *)values[REG_RIP] == X86_RETURN;
  }
  return fault;
#elif defined(__aarch64__)
  if (!locate(registers->pc).module) registers->pc = registers->regs[30] - 1;
  return (struct fault){.stack_pointer = registers->sp};
#else
  (void)registers;
  return (struct fault){0};
#endif
}

static bool is_mapped(uintptr_t address) {
  return !msync((void *)(address & -(uintptr_t)getpagesize()), 1, MS_ASYNC);
}

static void on_signal(int number, siginfo_t *details, void *context) {
  struct fault fault = examine(&((ucontext_t *)context)->uc_mcontext);
  uintptr_t address = (uintptr_t)details->si_addr;
  bool has_address = number == SIGSEGV && details->si_code > 0 && details->si_code != SI_KERNEL;
  /* A fault beside the stack pointer, or with the stack pointer off the stack. A write that runs over the
   * stack's other end is neither. */
  bool stack_is_full = address + STACK_SLACK - fault.stack_pointer < 2 * STACK_SLACK ||
                       (address > fault.stack_pointer && !is_mapped(fault.stack_pointer));
  SAY("\n==%d==ERROR: frontier-fuzzer: ", getpid());
  if (number == SIGSEGV && details->si_code == SI_KERNEL && fault.returning) {
    SAY("stack-smashing: the return address was overwritten\n");
  } else if (!has_address) {
    SAY("%s\n", names[number]);
  } else if (stack_is_full) {
    SAY("stack-overflow on address 0x%zx\n", address);
  } else {
    SAY("SEGV on address 0x%zx\n", address);
    if (fault.access) SAY("The signal is caused by a %s memory access.\n", fault.access);
  }
  _Unwind_Backtrace(print_frame, &(struct walk){0});
  raise(number);
}

__attribute__((constructor)) static void install(void) {
  if (__sanitizer_print_stack_trace) return;
  if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
  static char spare_stack[256 << 10];
  sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  struct sigaction ours = {.sa_sigaction = on_signal,
                           .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER};
  for (size_t number = 0; number < sizeof names / sizeof *names; number++)
    if (names[number]) sigaction(number, &ours, NULL);
}
