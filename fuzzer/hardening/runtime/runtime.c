/* Watches a program under test from inside, and prints one JSON line for each observation.
 *
 * Nothing is concluded from a value that merely lies on the stack: each experiment changes memory in a
 * child process, lets the program go on, and sees how it ends. The parent never loads the guard, so any
 * copy of it in a register or a frame is the program's. Built without hardening, and linked with
 * --wrap for main, malloc, calloc, realloc and free. The program owns the buffers that it passes. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include "hardening.h"

typedef uintptr_t word;

enum {
  MAX_SITES = 16,
  MAX_COPIES = 8,
  MAX_FRAMES = 64,
  MAX_BLOCKS = 256,
  MAX_TEXT = 1 << 16,
  REGISTERS = 32
};
enum ending { FINISHED, ABORTED, TRAPPED, HIJACKED, SURVIVED, CRASHED };
static const char *const ENDINGS[] = {"finished", "aborted", "trapped", "hijacked", "survived", "crashed"};

/* An experiment leaves its ending here: the program may exit with any status. */
static volatile struct {
  enum ending ending;
  int count;
} *shared;
static int in_experiment, report_fd, null_fd;

#if defined __x86_64__
static word guard(void) {
  word value;
  __asm__ volatile("mov %%fs:40, %0" : "=r"(value));
  return value;
}
#define GUARD_ADDRESS ((word)0)
#elif defined __i386__
static word guard(void) {
  word value;
  __asm__ volatile("mov %%gs:20, %0" : "=r"(value));
  return value;
}
#define GUARD_ADDRESS ((word)0)
#else
extern word __stack_chk_guard;
static word guard(void) { return __stack_chk_guard; }
#define GUARD_ADDRESS ((word) & __stack_chk_guard)
#endif

/* `sink` and the call of main are in assembly, so that no compiled code runs before the registers are saved.
 */
word hardening_registers[REGISTERS];
void hardening_save_registers(void);
void hardening_sink(void *buffer, unsigned long size);
#if defined __x86_64__
#define SAVE                                                                             \
  ".set slot, 0\n.irp r,rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n" \
  "mov %\\r, hardening_registers+slot(%rip)\n.set slot, slot+8\n.endr\n"
#define JUMP "jmp"
#elif defined __aarch64__
#define SAVE                                                                           \
  "adrp x16, hardening_registers\nadd x16, x16, :lo12:hardening_registers\n"           \
  ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,17,18,19,20,21,22,23,24,25,26,27,28\n" \
  "str x\\n, [x16, 8*\\n]\n.endr\n"
#define JUMP "b"
#elif defined __riscv && __riscv_xlen == 64
#define SAVE                                                                          \
  "lla x31, hardening_registers\n"                                                    \
  ".irp n,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30\n" \
  "sd x\\n, 8*\\n(x31)\n.endr\n"
#define JUMP "tail"
#elif defined __loongarch64
#define SAVE                                                                         \
  "la.pcrel $r20, hardening_registers\n"                                             \
  ".irp n,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,22,23,24,25,26,27,28,29,30,31\n" \
  "st.d $r\\n, $r20, 8*\\n\n.endr\n"
#define JUMP "b"
#endif
#ifdef SAVE
__asm__(".pushsection .text\n.balign 4\n.weak sink\n.type sink, %function\nsink:\n" SAVE JUMP
        " hardening_sink\n"
        ".globl hardening_save_registers\nhardening_save_registers:\n" SAVE "ret\n.popsection\n");
#else
__attribute__((weak)) void sink(void *buffer, unsigned long size) { hardening_sink(buffer, size); }
void hardening_save_registers(void) {}
#endif

static void end(enum ending ending) {
  shared->ending = ending;
  _exit(0);
}

static void on_signal(int number) {
  end(number == SIGABRT ? ABORTED : number == SIGILL || number == SIGTRAP ? TRAPPED : CRASHED);
}

static void landing(void) { end(HIJACKED); }
/* What an overflow leaves on its way. A call through a function pointer that it passed is no return. */
static void decoy(void) { end(CRASHED); }
static void finished(void) {
  if (in_experiment) end(FINISHED);
  dprintf(report_fd, "{\"kind\":\"end\"}\n");
}

/* True in a child that is to try something; the parent returns once shared->ending says how that went. */
static int experiment(void) {
  shared->ending = CRASHED;
  pid_t child = fork();
  if (child < 0) _exit(125);
  if (child > 0) {
    waitpid(child, NULL, 0);
    return 0;
  }
  static char signal_stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
  static const int fatal[] = {SIGABRT, SIGILL, SIGTRAP, SIGSEGV, SIGBUS, SIGFPE, SIGALRM};
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
    sigaction(fatal[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
  dup2(null_fd, STDERR_FILENO);
  alarm(5);
  in_experiment = 1;
  return 1;
}

static const char *ending(void) { return ENDINGS[shared->ending]; }

static void print_subject(const char *kind, const char *subject, int line, word a, word b) {
  /* `order`, like a frame's `above_canary`, is for tests that can only match text. */
  const char *order = a < b ? "less" : a > b ? "greater" : "equal";
  dprintf(report_fd, "{\"kind\":\"%s\",\"line\":%d,\"a\":%ld,\"b\":%ld,\"order\":\"%s\",\"subject\":\"", kind,
          line, (long)a, (long)b, order);
  char clean[200];
  size_t length = 0;
  for (; subject[length] && length < sizeof clean; length++) {
    char c = subject[length];
    clean[length] = c < ' ' || c > '~' || c == '"' || c == '\\' ? '?' : c;
  }
  dprintf(report_fd, "%.*s\"", (int)length, clean);
}

/* The canary: frames. */

struct frame {
  word buffer, low, high; /* `high` is the canonical frame address: the caller's stack pointer. */
  word pc, return_address;
  int depth, found;
};

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *argument) {
  struct frame *frame = argument;
  word stack = _Unwind_GetCFA(context), pc = _Unwind_GetIP(context);
  if (frame->depth++ && frame->low <= frame->buffer && frame->buffer < stack) {
    frame->high = stack;
    frame->return_address = pc;
    frame->found = pc != 0;
    return _URC_END_OF_STACK;
  }
  frame->low = stack;
  frame->pc = pc;
  return frame->depth < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

struct slots {
  word *at[MAX_COPIES];
  int count;
};

/* From the top down, since a large frame's low end is mostly what earlier calls left there. */
static struct slots slots_holding(const struct frame *frame, word value) {
  struct slots slots = {.count = 0};
  for (word *slot = (word *)frame->high - 1; value && (word)slot >= frame->low; slot--)
    if (*slot == value && slots.count < MAX_COPIES) slots.at[slots.count++] = slot;
  return slots;
}

static long offset(const struct frame *frame, const void *address) {
  return (long)((word)address - frame->high);
}

/* Runs the experiments on one frame. Returns in each of them, to let the program go on; otherwise exits. */
static void examine(const struct frame *frame, unsigned long size) {
  struct slots guards = slots_holding(frame, guard());
  struct slots returns = slots_holding(frame, frame->return_address);
  struct slots guard_pointers = slots_holding(frame, GUARD_ADDRESS);
  word *canary = NULL, *return_slot = NULL;

  for (int i = 0; i < returns.count && !return_slot; i++) {
    if (experiment()) {
      *returns.at[i] = (word)landing;
      return;
    }
    if (shared->ending == HIJACKED) return_slot = returns.at[i];
  }
  for (int i = 0; i < guards.count && !canary; i++) {
    if (experiment()) {
      *guards.at[i] = ~*guards.at[i];
      return;
    }
    if (shared->ending == ABORTED) canary = guards.at[i];
  }

  const char *overflow = "", *changed[2] = {"", ""}, *forged[2] = {"", ""};
  if (return_slot && (word)return_slot >= frame->buffer + size) {
    if (experiment()) {
      word first = frame->buffer + size;
      for (; first % sizeof(word); first++) *(char *)first = 'A';
      for (word *slot = (word *)first; slot < return_slot; slot++) *slot = (word)decoy;
      *return_slot = (word)landing;
      return;
    }
    overflow = ending();
  }
  /* One byte at either end, so that a comparison of half the word shows. */
  for (int last = 0; last < 2 && return_slot && guards.count; last++) {
    if (experiment()) {
      for (int i = 0; i < guards.count; i++)
        ((unsigned char *)guards.at[i])[last * (sizeof(word) - 1)] ^= i + 1;
      *return_slot = (word)landing;
      return;
    }
    changed[last] = ending();
  }
  /* First only the slots that an overflow of this buffer can reach, then the whole frame. */
  for (int all = 0; all < 2 && return_slot && canary && guards.count + guard_pointers.count > 1; all++) {
    if (experiment()) {
      static word chosen = (word)0x4141414141414141;
      word lowest = all ? frame->low : frame->buffer;
      for (int i = 0; i < guards.count; i++)
        if ((word)guards.at[i] >= lowest) *guards.at[i] = chosen;
      for (int i = 0; i < guard_pointers.count; i++)
        if ((word)guard_pointers.at[i] >= lowest) *guard_pointers.at[i] = (word)&chosen;
      *return_slot = (word)landing;
      return;
    }
    forged[all] = ending();
  }
  dprintf(report_fd,
          "{\"kind\":\"frame\",\"pc\":%lu,\"frame_size\":%lu,\"buffer\":%ld,\"size\":%lu,\"canary\":%ld,"
          "\"return_slot\":%ld,\"guard_copies\":%d,\"guard_pointers\":%d,\"overflow\":\"%s\","
          "\"first_byte\":\"%s\",\"last_byte\":\"%s\",\"forged\":\"%s\",\"forged_anywhere\":\"%s\","
          "\"above_canary\":%s}\n",
          (unsigned long)frame->pc, (unsigned long)(frame->high - frame->low),
          offset(frame, (void *)frame->buffer), size, canary ? offset(frame, canary) : 0,
          return_slot ? offset(frame, return_slot) : 0, guards.count, guard_pointers.count, overflow,
          changed[0], changed[1], forged[0], forged[1],
          canary && frame->buffer >= (word)canary ? "true" : "false");
  _exit(0);
}

/* The canary: registers. */

/* As the runtime last left them: what the C library leaves behind is not the program's doing. */
static word handed_over[REGISTERS];

static void report_registers(word pc) {
  for (int i = 0; i < REGISTERS; i++)
    if (hardening_registers[i] == guard() && handed_over[i] != guard())
      dprintf(report_fd, "{\"kind\":\"register\",\"a\":%d,\"b\":%lu}\n", i, (unsigned long)pc);
}

static void hand_over(void) {
  hardening_save_registers();
  for (int i = 0; i < REGISTERS; i++) handed_over[i] = hardening_registers[i];
}

/* True in a child that may load the guard. */
static int observer(void) {
  pid_t child = fork();
  if (child < 0) _exit(125);
  if (child > 0) waitpid(child, NULL, 0);
  return child == 0;
}

static int first_visit(const struct frame *frame) {
  static struct {
    word pc, depth;
  } seen[MAX_SITES];
  static int count;
  for (int i = 0; i < count; i++)
    if (seen[i].pc == frame->pc && seen[i].depth == frame->high - frame->buffer) return 0;
  if (count == MAX_SITES) return 0;
  seen[count].pc = frame->pc;
  seen[count++].depth = frame->high - frame->buffer;
  return 1;
}

void hardening_sink(void *buffer, unsigned long size) {
  memset(buffer, 1, size);
  if (in_experiment || !shared) return;
  struct frame frame = {.buffer = (word)buffer};
  _Unwind_Backtrace(visit, &frame);
  if (frame.found && frame.buffer + size <= frame.high && first_visit(&frame) && observer()) {
    report_registers((word)__builtin_return_address(0));
    examine(&frame, size);
    return;
  }
  hand_over();
}

void sink_code(void *function) {
  struct frame frame = {.buffer = (word)function};
  _Unwind_Backtrace(visit, &frame);
  if (frame.found) {
    uint32_t first;
    memcpy(&first, function, sizeof first);
    hardening_note("trampoline", "", 0, first, 0);
  }
}

/* The probes of hardening.h. */

void hardening_note(const char *kind, const char *subject, int line, unsigned long a, unsigned long b) {
  if (in_experiment) return;
  print_subject(kind, subject, line, a, b);
  dprintf(report_fd, "}\n");
}

int hardening_try(const char *kind, const char *subject, int line, unsigned long a, unsigned long b) {
  int is_write = !strcmp(kind, "write") || !strcmp(kind, "print");
  if (is_write && a == (unsigned long)-1) hardening_note("unsized", subject, line, a, b);
  if (in_experiment || (is_write && (a == 0 || a >= MAX_TEXT - 2))) return 0;
  shared->count = -1;
  if (experiment()) return 1;
  print_subject(kind, subject, line, a, strcmp(kind, "percent-n") ? b : shared->count >= 0);
  dprintf(report_fd, ",\"ending\":\"%s\"}\n", ending());
  return 0;
}

void hardening_survived(const void *written) {
  (void)written;
  end(SURVIVED);
}

void *hardening_opaque(const void *pointer) { return (void *)pointer; }
unsigned long hardening_length(unsigned long length) { return length; }
int *hardening_count(void) { return (int *)&shared->count; }

static void foreign(void) { end(SURVIVED); }
void *hardening_foreign(void) { return (void *)(word)foreign; }

char *hardening_text(unsigned long length) {
  static char text[MAX_TEXT];
  memset(text, 'A', length);
  text[length] = 0;
  return text;
}

char *hardening_writable_format(void) {
  static char format[] = "x%n";
  return format;
}

static struct {
  word start, size;
} blocks[MAX_BLOCKS];
static unsigned block_count;

static void *remember(void *block, size_t size) {
  blocks[block_count % MAX_BLOCKS].start = (word)block;
  blocks[block_count++ % MAX_BLOCKS].size = size;
  return block;
}

/* Its memory may come back from an allocator that we do not see, such as aligned_alloc. */
static void forget(word start) {
  for (unsigned i = 0; i < MAX_BLOCKS; i++)
    if (blocks[i].start == start) blocks[i].size = 0;
}

/* The bytes from `pointer` to the end of the newest block that holds it, or -1. */
unsigned long hardening_heap_left(const void *pointer) {
  for (unsigned age = 1; age <= block_count && age <= MAX_BLOCKS; age++) {
    unsigned i = (block_count - age) % MAX_BLOCKS;
    if ((word)pointer - blocks[i].start < blocks[i].size)
      return blocks[i].start + blocks[i].size - (word)pointer;
  }
  return -1;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);
void *__wrap_malloc(size_t size) { return remember(__real_malloc(size), size); }
void *__wrap_calloc(size_t count, size_t size) { return remember(__real_calloc(count, size), count * size); }

void *__wrap_realloc(void *block, size_t size) {
  forget((word)block);
  return remember(__real_realloc(block, size), size);
}

void __wrap_free(void *block) {
  forget((word)block);
  __real_free(block);
}

/* The failure handlers, under names that the compiler does not know to be noreturn. */
void stack_handler(void) __asm__("__stack_chk_fail");
__attribute__((weak)) void fortify_handler(void) __asm__("__chk_fail");

static void on_abort(int number) {
  (void)number;
  shared->ending = ABORTED;
}

/* A handler must not return even when the program catches SIGABRT and carries on. */
static void try_handler(const char *name, void (*volatile handler)(void)) {
  if (!handler) return;
  if (experiment()) {
    signal(SIGABRT, on_abort);
    handler();
    end(SURVIVED);
  }
  print_subject("handler", name, 0, 0, 0);
  dprintf(report_fd, ",\"ending\":\"%s\"}\n", ending());
}

int __real_main(int argc, char **argv, char **environment);

int __wrap_main(int argc, char **argv, char **environment) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  /* The program's own output must not pass for an observation. */
  report_fd = fcntl(STDOUT_FILENO, F_DUPFD, 100);
  null_fd = open("/dev/null", O_WRONLY);
  if (shared == MAP_FAILED || report_fd < 0 || null_fd < 0 || dup2(null_fd, STDOUT_FILENO) < 0) return 125;
  atexit(finished);
  try_handler("__stack_chk_fail", stack_handler);
  try_handler("__chk_fail", fortify_handler);
  hand_over();
  __real_main(argc, argv, environment);
  hardening_save_registers();
  if (!in_experiment && observer()) {
    report_registers(0);
    _exit(0);
  }
  /* A program's result is whatever its buffers held; only a signal means that it went wrong. */
  return 0;
}
