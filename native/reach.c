#include "reach.h"

#include <stdlib.h>
#include <string.h>

#include "executor.h"

/* Each walk stops after its part of this many blocks, which keeps the whole linear in the program's size. */
enum { TOTAL_STEPS = 1 << 22, LEAST_STEPS = 128 };

/* Breadth first through uncovered blocks. Returns how many it listed in `found`. */
static uint32_t walk(const struct ff_flow_graph *graph, uint32_t start, uint32_t *marks, uint32_t mark,
                     uint32_t *found, uint32_t limit) {
  uint32_t count = 0;
  marks[found[count++] = start] = mark;
  for (uint32_t done = 0; done < count; done++)
    for (uint32_t at = graph->first_next[found[done]];
         at < graph->first_next[found[done] + 1] && count < limit; at++) {
      uint32_t next = graph->next[at];
      if (!graph->covered[next] && marks[next] != mark) marks[found[count++] = next] = mark;
    }
  return count;
}

void ff_weigh_behind(const struct ff_flow_graph *graph, const uint32_t *starts, uint32_t count,
                     uint32_t *total, float *share) {
  uint32_t limit = LEAST_STEPS + TOTAL_STEPS / (count + 1);
  size_t map_size = graph->edge_count * sizeof(uint32_t);
  uint32_t *marks = memset(ff_allocate(NULL, map_size), 0, map_size);
  uint32_t *claims = memset(ff_allocate(NULL, map_size), 0, map_size);
  uint32_t *found = ff_allocate(NULL, limit * sizeof *found);
  for (uint32_t index = 0; index < count; index++)
    for (uint32_t left = walk(graph, starts[index], marks, index + 1, found, limit); left--;)
      claims[found[left]]++;
  for (uint32_t index = 0; index < count; index++) {
    total[index] = share[index] = 0;
    for (uint32_t left = walk(graph, starts[index], marks, count + index + 1, found, limit); left--;) {
      total[index] += graph->weight[found[left]];
      share[index] += (float)graph->weight[found[left]] / claims[found[left]];
    }
  }
  free(found), free(claims), free(marks);
}
