/* Making an input pass its checksums: write what the target computed over what the input stored. */
#include <string.h>

#include "executor.h"

enum { MAX_TRACES = 96, MAX_PLACES = 12 };

struct mend {
  struct ff_search *search;
  uint8_t *data;
  uint32_t size;
  const uint32_t *sites;
  uint32_t site_count, traces_left;
};

static void trace(struct mend *mend) {
  mend->traces_left--;
  ff_trace(mend->search, mend->data, mend->size, UINT8_MAX, mend->sites, mend->site_count);
}

/* Whether the comparison now passes because the stored value changed. */
static bool settled(const struct ff_search *search, struct ff_record wrong, uint64_t stored) {
  for (const struct ff_record *record = search->records; record < search->records + search->record_count;
       record++)
    if (record->site == wrong.site && record->turn == wrong.turn)
      return record->left == record->right && record->left != stored;
  return false;
}

/* Tries the places that hold `stored`, from `*from` on and then before it: checksums mostly come in order. */
static bool rewrite(struct mend *mend, struct ff_record wrong, uint64_t stored, uint64_t computed,
                    unsigned width, bool big, uint32_t *from) {
  uint8_t needle[8];
  ff_put(needle, width, big, stored);
  uint32_t places = mend->size - width + 1, tried = 0, only = 0;
  for (uint32_t step = 0; step < places && tried < MAX_PLACES && mend->traces_left; step++) {
    uint32_t at = (*from + step) % places;
    if (mend->data[at] != needle[0] || memcmp(mend->data + at, needle, width)) continue;
    tried++, only = at;
    ff_put(mend->data + at, width, big, computed);
    trace(mend);
    if (settled(mend->search, wrong, stored)) {
      *from = at + width;
      return true;
    }
    memcpy(mend->data + at, needle, width);
  }
  /* The one place that it can be may lie under an outer checksum, which the next round then mends. */
  if (tried != 1 || width < 4 || mend->site_count < 2 || !mend->traces_left) return false;
  ff_put(mend->data + only, width, big, computed);
  trace(mend);
  return true;
}

static bool mend_record(struct mend *mend, struct ff_record wrong, uint32_t *from) {
  unsigned bytes = mend->search->sites[wrong.site].bytes, width = 2;
  while (width < bytes && (wrong.left | wrong.right) > ff_mask(width)) width *= 2;
  for (int way = 0; way < 4 && width <= mend->size; way++)
    if (rewrite(mend, wrong, way & 1 ? wrong.left : wrong.right, way & 1 ? wrong.right : wrong.left, width,
                way >> 1, from))
      return true;
  return false;
}

uint32_t ff_repair(struct ff_search *search, uint8_t *data, uint32_t size, const uint32_t *sites,
                   uint32_t count, uint32_t *failed) {
  struct mend mend = {search, data, size, sites, count, MAX_TRACES};
  uint32_t mended = 0, from = 0;
  *failed = UINT32_MAX;
  for (trace(&mend);; mended++) {
    const struct ff_record *record = search->records, *end = record + search->record_count;
    while (record < end && record->left == record->right) record++;
    if (record == end) return mended;
    uint32_t site = record->site;
    if (!mend_record(&mend, *record, &from)) {
      *failed = site;
      return mended;
    }
  }
}
