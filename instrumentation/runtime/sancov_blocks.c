/* -fsanitize-coverage=trace-pc, which is all that gcc has: each block starts with a call that passes nothing.
 *
 * We find those calls in the module's code as it loads, and number them, so that blocks never collide and
 * each has an address. gcc adds no block for an `if` without `else`, and that edge would go unseen. So each
 * pair of consecutive blocks also marks one of the *pair counters*, which may collide, as AFL's do. */
#include <link.h>
#include <sys/mman.h>

#include "sancov.h"

enum { CALL = 0xe8, CALL_BYTES = 5, HASH_BITS = 5 };

static const uint8_t *code;
static size_t code_size; /* 0 outside the fuzzer */
/* By a return address's offset in `code`, divided by 4: its block, counted from 1. 0 is for a stray one. */
static uint32_t *block_at;
static uint8_t *pair_counters, *block_counters; /* the latter's first, for block 0, is the former's last */
static __thread uint8_t last_hash __attribute__((tls_model("initial-exec")));

static uint8_t hash_of(uint32_t block) { return block * 0x9e3779b1u >> (32 - HASH_BITS); }

void __sanitizer_cov_trace_pc(void) {
  size_t offset = (const uint8_t *)__builtin_return_address(0) - code;
  if (offset >= code_size) return;
  uint32_t block = block_at[offset / 4];
  /* Neighbouring blocks mark neighbouring counters, which keeps the map sparse and quick to test. */
  pair_counters[block + last_hash] = 1;
  last_hash = hash_of(block);
  ff_count(block_counters + block);
}

void ff_forget_last_block(void) { last_hash = 0; }

static int find_code(struct dl_phdr_info *module, size_t size, void *found_size) {
  (void)size;
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    uintptr_t start = module->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && (uintptr_t)__sanitizer_cov_trace_pc - start < part->p_memsz)
      return code = (const uint8_t *)start, *(size_t *)found_size = part->p_memsz, 1;
  }
  return 0;
}

/* The offset just after the next call of the hook, from `at` on; 0 if there is none. This is x86-64's. */
static size_t next_call(size_t at, size_t size) {
  for (int32_t distance; at + CALL_BYTES < size; at++) {
    if (code[at] != CALL) continue;
    __builtin_memcpy(&distance, code + at + 1, sizeof distance);
    if ((uintptr_t)code + at + CALL_BYTES + distance == (uintptr_t)__sanitizer_cov_trace_pc)
      return at + CALL_BYTES;
  }
  return 0;
}

void ff_join_blocks(const char *path) {
  static size_t size;
  uint32_t blocks = 0;
  dl_iterate_phdr(find_code, &size);
  for (size_t at = 0; (at = next_call(at, size));) blocks++;
  uint32_t pairs = blocks + (1 << HASH_BITS) + 1;
  const struct ff_module *share =
      ff_find_share(FF_MODULE_BLOCKS, path, __ff_copy.base, pairs + blocks, blocks, 0);
  if (!share || (block_at = ff_map_apart(size + 4, MAP_PRIVATE | MAP_ANONYMOUS, -1)) == MAP_FAILED) return;
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  pair_counters = feedback->counters + share->first_counter, block_counters = pair_counters + pairs - 1;
  bool has_stubs = ff_begin_stubs(code, size, blocks);
  for (size_t at = 0, block = 1; (at = next_call(at, size)); block++) {
    feedback->edge_offsets[share->first_edge + block - 1] = (uintptr_t)code + at - 1 - __ff_copy.base;
    block_at[at / 4] = block;
    if (has_stubs)
      ff_add_stub(code + at, block_counters + block, pair_counters + block, &last_hash, hash_of(block));
  }
  if (has_stubs) ff_end_stubs(code, size);
  mprotect(block_at, size + 4, PROT_READ); /* so that no snapshot copies it */
  code_size = size;
  __ff_copy.collect = ff_collect_sancov;
}

/* Links sancov_hooks.c, which has the fork point, also for objects that trace no comparison. */
void *const __ff_blocks_need_hooks = (void *)ff_trace_call;
