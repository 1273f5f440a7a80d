/* A shortcut for sancov_blocks.c, on x86-64. The hook must work out from its return address which block
 * called it, and that is up to a third of a target's time. So each call becomes a jump to a *stub* that does
 * the same with constants. If the system forbids changing code, the calls stay. */
#include <sys/mman.h>

#include "sancov.h"

/* It may use any register that the call could have changed. */
struct __attribute__((packed, aligned(16))) ff_stub {
  uint8_t load_counter[2]; /* movabs $counter, %rdx */
  uint8_t *counter;
  uint8_t load_last[3]; /* mov $last, %rcx */
  int32_t last;
  uint8_t swap_last[7]; /* movzbl %fs:(%rcx), %eax; movb $hash, %fs:(%rcx) */
  uint8_t hash;
  uint8_t mark_pair[3]; /* movb $mark, pair(%rdx,%rax) */
  int32_t pair;
  uint8_t mark;
  uint8_t count[8]; /* mov (%rdx), %al; add $1, %al; adc $0, %al; mov %al, (%rdx) */
  uint8_t jump;     /* jmp back */
  int32_t back;
};

enum { JUMP = 0xe9, JUMP_BYTES = 5, LEAST_GAP = 1 << 20, MOST_GAP = 1 << 29 };

static const struct ff_stub blank = {.load_counter = {0x48, 0xba},
                                     .load_last = {0x48, 0xc7, 0xc1},
                                     .swap_last = {0x64, 0x0f, 0xb6, 0x01, 0x64, 0xc6, 0x01},
                                     .mark_pair = {0xc6, 0x84, 0x02},
                                     .mark = 1,
                                     .count = {0x8a, 0x02, 0x04, 0x01, 0x14, 0x00, 0x88, 0x02},
                                     .jump = JUMP};

static struct ff_stub *stubs, *next_stub;

static int protect(const void *start, size_t size, int more) {
  size_t skew = (uintptr_t)start % getpagesize();
  return mprotect((char *)start - skew, size + skew, PROT_READ | PROT_EXEC | more);
}

bool ff_begin_stubs(const uint8_t *code, size_t size, uint32_t count) {
  size_t bytes = count * sizeof *stubs;
  if (!count || size + bytes > MOST_GAP) return false;
  /* Short jumps are faster, and none reaches past 2 GB. Above the code, the heap may need the room. */
  for (size_t gap = LEAST_GAP; gap <= MOST_GAP; gap *= 2) {
    void *wanted = (void *)(((uintptr_t)code - gap - bytes) & -(uintptr_t)getpagesize());
    stubs = mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stubs == wanted && !protect(stubs, bytes, PROT_WRITE) && !protect(code, size, PROT_WRITE))
      return next_stub = stubs, true;
    if (stubs != MAP_FAILED) munmap(stubs, bytes);
  }
  return false;
}

void ff_add_stub(const uint8_t *after_call, uint8_t *counter, uint8_t *pairs, uint8_t *last, uint8_t hash) {
  struct ff_stub *stub = next_stub++;
  uint8_t *thread = NULL;
#ifdef __x86_64__
  __asm__("mov %%fs:0, %0" : "=r"(thread));
#endif
  *stub = blank;
  stub->counter = counter, stub->pair = pairs - counter, stub->hash = hash;
  stub->last = last - thread;
  stub->back = (uintptr_t)after_call - (uintptr_t)(&stub->jump + JUMP_BYTES);
  uint8_t *call = (uint8_t *)after_call - JUMP_BYTES;
  int32_t there = (uintptr_t)stub - (uintptr_t)after_call;
  *call = JUMP;
  __builtin_memcpy(call + 1, &there, sizeof there);
}

void ff_end_stubs(const uint8_t *code, size_t size) {
  protect(stubs, (next_stub - stubs) * sizeof *stubs, 0);
  protect(code, size, 0);
}
