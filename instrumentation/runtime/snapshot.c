/* Saving and restoring all of a process's private, writable memory: its globals, its heap, and libc's state.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "asan_snapshot.h"

enum {
  PAGE = 4096,
  SPARSE_FROM = 256 << 10,
  MOST_MAPPED = 1 << 30,
};
/* Beyond this a fork is cheaper. */
enum { MOST_COPIED = 4 << 20, MOST_COPIED_UNDER_ASAN = 32 << 20 };

extern void *__libc_stack_end;
FF_OPTIONAL void *__libc_malloc(size_t size);
FF_OPTIONAL void __libc_free(void *block);

/* Makes malloc map the start of its heap now, as the first call of each run would. Beyond that the heap grows
 * and shrinks as in a fresh process, so that a wild access faults wherever it would there. */
static void open_heap(void) {
  /* Too large for malloc's lists of free blocks, so it leaves no trace. */
  if (__libc_malloc && __libc_free) __libc_free(__libc_malloc(2048));
}

static void *copy_unchecked(void *to, const void *from, size_t size) {
#if defined(__x86_64__)
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
#endif
  return to;
}

static bool add_region(struct ff_snapshot *snapshot, uintptr_t start, uintptr_t end, bool sparse) {
  if (snapshot->count == FF_MAX_REGIONS || (snapshot->mapped += end - start) > MOST_MAPPED) return false;
  snapshot->regions[snapshot->count++] = (struct ff_region){(uint8_t *)start, NULL, end - start, sparse};
  return true;
}

bool ff_snapshot_add(struct ff_snapshot *snapshot, uintptr_t start, uintptr_t end, bool anonymous) {
  if (!anonymous || end - start <= SPARSE_FROM) return add_region(snapshot, start, end, false);
  uintptr_t first_page = (start + PAGE - 1) / PAGE * PAGE;
  return add_region(snapshot, start, first_page, false) && add_region(snapshot, first_page, end, true);
}

/* Under AddressSanitizer only the stack is taken from here, since most of the mappings are the sanitizer's.
 */
static bool add_mappings(struct ff_snapshot *snapshot, bool only_stack) {
  char *text = snapshot->scratch;
  int maps = open("/proc/self/maps", O_RDONLY);
  size_t size = 0;
  for (ssize_t got; (got = read(maps, text + size, sizeof snapshot->scratch - 1 - size)) > 0;) size += got;
  close(maps);
  if (!size || size == sizeof snapshot->scratch - 1) return false;
  for (char *line = text, *next; (next = strchr(line, '\n')); line = next + 1) {
    *next = 0;
    uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
    /* Of the stack, only the arguments and environment outlive main; getopt reorders them. */
    bool stack = strstr(line, "[stack]");
    if (line[2] != 'w' || line[4] != 'p' || (only_stack && !stack)) continue;
    if (stack) start = (uintptr_t)__libc_stack_end;
    if (!ff_snapshot_add(snapshot, start, end, !stack && !strchr(line, '/'))) return false;
  }
  return true;
}

bool ff_snapshot_plan(struct ff_snapshot *snapshot, bool under_asan) {
  snapshot->copy = memcpy;
  if (under_asan) {
    /* The sanitizer's own memcpy would report each redzone that it met. */
    snapshot->copy = copy_unchecked;
  } else {
    open_heap();
    snapshot->heap_end = sbrk(0);
  }
  if (!add_mappings(snapshot, under_asan) || (under_asan && !ff_asan_plan(snapshot))) return false;
  uint8_t *store = ff_map_apart(snapshot->mapped, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  if (store == MAP_FAILED) return false;
  for (size_t index = 0; index < snapshot->count; store += snapshot->regions[index++].size)
    snapshot->regions[index].saved = store;
  return ff_snapshot_copy(snapshot, true) <= (under_asan ? MOST_COPIED_UNDER_ASAN : MOST_COPIED);
}

/* In a large anonymous region, a page that is not resident has never been touched. */
static size_t copy_region(struct ff_snapshot *snapshot, const struct ff_region *region, uint8_t *to,
                          const uint8_t *from) {
  unsigned char *resident = (unsigned char *)snapshot->scratch;
  if (!region->sparse || mincore(region->live, region->size, resident))
    return snapshot->copy(to, from, region->size), region->size;
  size_t copied = 0;
  for (size_t at = 0; at < region->size; at += PAGE) {
    size_t size = region->size - at < PAGE ? region->size - at : PAGE;
    if (resident[at / PAGE] & 1) snapshot->copy(to + at, from + at, size), copied += size;
  }
  return copied;
}

size_t ff_snapshot_copy(struct ff_snapshot *snapshot, bool save) {
  if (!save && snapshot->heap_end && sbrk(0) != snapshot->heap_end) brk(snapshot->heap_end);
  size_t copied = 0;
  for (const struct ff_region *region = snapshot->regions; region < snapshot->regions + snapshot->count;
       region++)
    copied += copy_region(snapshot, region, save ? region->saved : region->live,
                          save ? region->live : region->saved);
  return copied;
}
