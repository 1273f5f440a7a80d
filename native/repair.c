/* Making an input pass its checksums: write what the target computed over what the input stored. */
#include <string.h>

#include "executor.h"

enum { MAX_TRACES = 96, MAX_PLACES = 12 };

struct repair {
  struct ff_executor *executor;
  uint8_t *data;
  uint32_t size;
  const uint32_t *sites;
  uint32_t site_count, traces_left;
};

static void trace(struct repair *repair) {
  repair->traces_left--;
  ff_trace(repair->executor, repair->data, repair->size, UINT8_MAX, repair->sites, repair->site_count);
}

/* Whether the comparison now passes because the stored value changed. */
static bool settled(const struct ff_executor *executor, struct ff_record wrong, uint64_t stored) {
  for (const struct ff_record *record = executor->records;
       record < executor->records + executor->record_count; record++)
    if (record->site == wrong.site && record->turn == wrong.turn)
      return record->left == record->right && record->left != stored;
  return false;
}

/* Tries the places that hold `stored`, from `*from` on and then before it: checksums mostly come in order. */
static bool rewrite(struct repair *repair, struct ff_record wrong, uint64_t stored, uint64_t computed,
                    unsigned width, bool big, uint32_t *from) {
  uint8_t needle[8];
  ff_put(needle, width, big, stored);
  uint32_t places = repair->size - width + 1, tried = 0, only = 0;
  for (uint32_t step = 0; step < places && tried < MAX_PLACES && repair->traces_left; step++) {
    uint32_t at = (*from + step) % places;
    if (repair->data[at] != needle[0] || memcmp(repair->data + at, needle, width)) continue;
    tried++, only = at;
    ff_put(repair->data + at, width, big, computed);
    trace(repair);
    if (settled(repair->executor, wrong, stored)) {
      *from = at + width;
      return true;
    }
    memcpy(repair->data + at, needle, width);
  }
  /* The one place that it can be may lie under an outer checksum, which the next round then repairs. */
  if (tried != 1 || width < 4 || repair->site_count < 2 || !repair->traces_left) return false;
  ff_put(repair->data + only, width, big, computed);
  trace(repair);
  return true;
}

static bool repair_record(struct repair *repair, struct ff_record wrong, uint32_t *from) {
  unsigned bytes = repair->executor->sites[wrong.site].bytes, width = 2;
  while (width < bytes && (wrong.left | wrong.right) > ff_mask(width)) width *= 2;
  for (int way = 0; way < 4 && width <= repair->size; way++)
    if (rewrite(repair, wrong, way & 1 ? wrong.left : wrong.right, way & 1 ? wrong.right : wrong.left, width,
                way >> 1, from))
      return true;
  return false;
}

uint32_t ff_repair(struct ff_executor *executor, uint8_t *data, uint32_t size, const uint32_t *sites,
                   uint32_t count, uint32_t *failed) {
  struct repair repair = {executor, data, size, sites, count, MAX_TRACES};
  uint32_t repaired = 0, from = 0;
  *failed = UINT32_MAX;
  for (trace(&repair);; repaired++) {
    const struct ff_record *record = executor->records, *end = record + executor->record_count;
    while (record < end && record->left == record->right) record++;
    if (record == end) return repaired;
    uint32_t site = record->site;
    if (!repair_record(&repair, *record, &from)) {
      *failed = site;
      return repaired;
    }
  }
}
