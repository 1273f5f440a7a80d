/* How much uncovered code lies behind each untaken side. The caller owns every array. */
#ifndef FF_REACH_H
#define FF_REACH_H

#include <stdint.h>

/* cffi: begin */
struct ff_flow_graph {
  uint32_t edge_count;
  const uint32_t *first_next; /* edge_count + 1 offsets into `next`: successors and callees */
  const uint32_t *next;
  const uint32_t *weight; /* instructions */
  const uint8_t *covered;
};

/* For each start, `total` is the weight of the uncovered code that it leads to, and `share` is the same with
 * each block divided among the starts that lead to it: an error path that all of them share adds little. */
void ff_weigh_behind(const struct ff_flow_graph *graph, const uint32_t *starts, uint32_t count,
                     uint32_t *total, float *share);
/* cffi: end */

#endif
