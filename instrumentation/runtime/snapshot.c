/* Saving and restoring all of a process's private, writable memory: its globals, its heap, and libc's state.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "snapshot_mode.h"

enum { PAGE = 4096, SPARSE_FROM = 256 << 10, MOST_MAPPED = 1 << 30, MOST_COPIED = 4 << 20 };

extern void *__libc_stack_end;
FF_OPTIONAL void *__libc_malloc(size_t size);
FF_OPTIONAL void __libc_free(void *block);

/* Makes malloc map the start of its heap now, as the first call of each run would. Beyond that the heap grows
 * and shrinks as in a fresh process, so that a wild access faults wherever it would there. */
static void open_heap(void) {
  /* Too large for malloc's lists of free blocks, so it leaves no trace. */
  if (__libc_malloc && __libc_free) __libc_free(__libc_malloc(2048));
}

static bool add_region(struct ff_snapshot *snapshot, uintptr_t start, uintptr_t end, bool anonymous) {
  if (snapshot->count == FF_MAX_REGIONS || (snapshot->mapped += end - start) > MOST_MAPPED) return false;
  snapshot->regions[snapshot->count++] =
      (struct ff_region){(uint8_t *)start, NULL, end - start, anonymous && end - start > SPARSE_FROM};
  return true;
}

bool ff_snapshot_plan(struct ff_snapshot *snapshot) {
  open_heap();
  char *text = snapshot->scratch;
  int maps = open("/proc/self/maps", O_RDONLY);
  size_t size = 0;
  for (ssize_t got; (got = read(maps, text + size, sizeof snapshot->scratch - 1 - size)) > 0;) size += got;
  close(maps);
  if (!size || size == sizeof snapshot->scratch - 1) return false;
  for (char *line = text, *next; (next = strchr(line, '\n')); line = next + 1) {
    *next = 0;
    uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
    if (line[2] != 'w' || line[4] != 'p') continue;
    /* Of the stack, only the arguments and environment outlive main; getopt reorders them. */
    bool stack = strstr(line, "[stack]");
    if (stack) start = (uintptr_t)__libc_stack_end;
    if (!add_region(snapshot, start, end, !stack && !strchr(line, '/'))) return false;
  }
  uint8_t *store = ff_map_apart(snapshot->mapped, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  for (size_t index = 0; index < snapshot->count; store += snapshot->regions[index++].size)
    snapshot->regions[index].saved = store;
  snapshot->heap_end = sbrk(0);
  return snapshot->regions[0].saved != MAP_FAILED && ff_snapshot_copy(snapshot, true) <= MOST_COPIED;
}

/* In a large anonymous region, a page that is not resident has never been touched. */
static size_t copy_region(struct ff_snapshot *snapshot, const struct ff_region *region, uint8_t *to,
                          const uint8_t *from) {
  unsigned char *resident = (unsigned char *)snapshot->scratch;
  if (!region->sparse || mincore(region->live, region->size, resident))
    return memcpy(to, from, region->size), region->size;
  size_t copied = 0;
  for (size_t at = 0; at < region->size; at += PAGE) {
    size_t size = region->size - at < PAGE ? region->size - at : PAGE;
    if (resident[at / PAGE] & 1) memcpy(to + at, from + at, size), copied += size;
  }
  return copied;
}

size_t ff_snapshot_copy(struct ff_snapshot *snapshot, bool save) {
  if (!save && sbrk(0) != snapshot->heap_end) brk(snapshot->heap_end);
  size_t copied = 0;
  for (const struct ff_region *region = snapshot->regions; region < snapshot->regions + snapshot->count;
       region++)
    copied += copy_region(snapshot, region, save ? region->saved : region->live,
                          save ? region->live : region->saved);
  return copied;
}
