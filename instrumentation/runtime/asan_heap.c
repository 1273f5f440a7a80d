/* Following AddressSanitizer's heap, so that snapshot mode can put it back as it was before `main`. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "asan_snapshot.h"

FF_OPTIONAL int __sanitizer_get_ownership(const volatile void *block);
FF_OPTIONAL size_t __sanitizer_get_allocated_size(const volatile void *block);
FF_OPTIONAL void __asan_poison_memory_region(const volatile void *start, size_t size);
FF_OPTIONAL void *__interceptor_malloc(size_t size);
FF_OPTIONAL void __interceptor_free(void *block);

enum { MOST_LOGGED = 1 << 22, MOST_OLD = FF_MAX_REGIONS / 2, SMALL = 32 << 10, IS_LARGE = 1 };
/* Two bytes of the header before each block. `ff_adopt_old_blocks` checks that this sanitizer has them. */
enum { STATE_AT = -16, ALLOCATED = 2, ORIGIN_AT = -15, ORIGIN_MASK = 3, FROM_MALLOC = 1 };

/* In a mapping of its own, which no snapshot restores. */
static struct heap {
  size_t logged, old_count, spared_count;
  bool overflowed;
  uintptr_t old[MOST_OLD]; /* sorted: the blocks from before `main` */
  bool spared[MOST_OLD];
  uintptr_t log[MOST_LOGGED]; /* every block allocated since, freed or not */
} *heap;

static uint8_t *block_of(uintptr_t entry) { return (uint8_t *)(entry & ~(uintptr_t)IS_LARGE); }

/* The header is a quick test, but a large block's is unmapped some time after it is freed. */
static bool is_allocated(uintptr_t entry) {
  return (entry & IS_LARGE || block_of(entry)[STATE_AT] == ALLOCATED) &&
         __sanitizer_get_ownership(block_of(entry));
}

static void drop_freed_entries(void) {
  size_t kept = 0;
  for (size_t index = 0; index < heap->logged; index++)
    if (is_allocated(heap->log[index])) heap->log[kept++] = heap->log[index];
  heap->logged = kept;
}

static void on_malloc(const volatile void *block, size_t size) {
  if (heap->overflowed) return;
  /* Atomic, since a constructor may have started threads. */
  size_t index = __atomic_fetch_add(&heap->logged, 1, __ATOMIC_RELAXED);
  if (index < MOST_LOGGED) heap->log[index] = (uintptr_t)block | (size > SMALL ? IS_LARGE : 0);
  if (index + 1 != MOST_LOGGED) return;
  drop_freed_entries();
  heap->overflowed = heap->logged > MOST_LOGGED / 2;
}

static long old_index(uintptr_t block) {
  for (size_t low = 0, high = heap ? heap->old_count : 0; low < high;) {
    size_t middle = (low + high) / 2;
    if (heap->old[middle] == block) return middle;
    if (heap->old[middle] < block)
      low = middle + 1;
    else
      high = middle;
  }
  return -1;
}

bool ff_spare_old_block(uintptr_t block) {
  long index = old_index(block);
  if (index < 0) return false;
  if (heap->spared[index]) abort(); /* a double free, which the fresh process will name */
  heap->spared[index] = true, heap->spared_count++;
  __asan_poison_memory_region((void *)block, __sanitizer_get_allocated_size((void *)block));
  return true;
}

/* An old block gets this far only if the sanitizer does not ask `ff_spare_old_block`. */
static void on_free(const volatile void *block) {
  if (old_index((uintptr_t)block) >= 0) ff_refuse_snapshot_mode(FF_REFUSED_HEAP);
}

void ff_watch_heap(int count, char **arguments, char **environment) {
  (void)count, (void)arguments;
  static const char name[] = FF_DESCRIPTOR_VARIABLE "=";
  while (*environment && strncmp(*environment, name, sizeof name - 1)) environment++;
  if (!*environment || !(ff_style() & FF_STYLE_MAIN) || !__asan_poison_memory_region) return;
  struct heap *made = ff_map_apart(sizeof *heap, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  if (made == MAP_FAILED) return;
  heap = made;
  if (!__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free)) heap = NULL;
}

static bool has_known_header(void) {
  uint8_t *block = __interceptor_malloc(1);
  bool known = block[STATE_AT] == ALLOCATED && (block[ORIGIN_AT] & ORIGIN_MASK) == FROM_MALLOC;
  __interceptor_free(block);
  return known && block[STATE_AT] != ALLOCATED;
}

static int by_address(const void *a, const void *b) {
  return (*(const uintptr_t *)a > *(const uintptr_t *)b) - (*(const uintptr_t *)a < *(const uintptr_t *)b);
}

bool ff_adopt_old_blocks(struct ff_snapshot *snapshot) {
  if (!heap || heap->overflowed || !has_known_header()) return false;
  drop_freed_entries();
  size_t count = heap->logged, kept = 0;
  if (count > MOST_OLD) return false;
  qsort(heap->log, count, sizeof *heap->log, by_address);
  for (size_t index = 0; index < count; index++) {
    uintptr_t block = (uintptr_t)block_of(heap->log[index]);
    if (kept && heap->old[kept - 1] == block) continue;
    heap->old[kept++] = block;
    if (!ff_add_with_shadow(snapshot, block, block + __sanitizer_get_allocated_size((void *)block), true))
      return false;
  }
  heap->old_count = kept, heap->logged = 0;
  return true;
}

void ff_free_new_blocks(void) {
  if (heap->overflowed) ff_refuse_snapshot_mode(FF_REFUSED_MEMORY);
  for (size_t index = 0; index < heap->logged; index++) {
    if (!is_allocated(heap->log[index])) continue;
    /* Or the sanitizer would report that `free` does not match `new`. */
    uint8_t *block = block_of(heap->log[index]);
    block[ORIGIN_AT] = (block[ORIGIN_AT] & ~ORIGIN_MASK) | FROM_MALLOC;
    __interceptor_free(block);
  }
  if (heap->spared_count) memset(heap->spared, 0, heap->old_count);
  heap->logged = heap->spared_count = 0;
}
