/* Running the trace variant, and reading distances and havoc's operand swaps out of its records. */
#include <math.h>
#include <string.h>

#include "executor.h"

bool ff_trace(struct ff_executor *executor, const uint8_t *data, uint32_t size, uint8_t budget,
              const uint32_t *only, uint32_t only_count) {
  struct ff_feedback *feedback = &executor->targets[FF_TRACE]->shared->feedback;
  memset(feedback->budgets, only ? 0 : budget, executor->site_count);
  for (uint32_t index = 0; index < only_count; index++) feedback->budgets[only[index]] = budget;
  feedback->record_count = feedback->byte_record_count = 0;
  feedback->traces_faults = only || executor->traces_faults;
  feedback->lowest_stack = UINT64_MAX, feedback->highest_stack = 0;
  enum ff_outcome outcome = ff_probe(executor, data, size, FF_TRACE);
  /* Beyond that it is the distance between two threads' stacks. */
  uint64_t depth = feedback->highest_stack - feedback->lowest_stack;
  executor->stack_depth = depth < 8 << 20 ? depth : 0;
  /* Copied out, and dropped if corrupted, so that no reader has to distrust them. */
  if (!executor->records) {
    executor->records = ff_allocate(NULL, sizeof feedback->records);
    executor->byte_records = ff_allocate(NULL, sizeof feedback->byte_records);
  }
  struct ff_byte_record *byte_records = executor->byte_records;
  uint32_t byte_count = ff_min(feedback->byte_record_count, FF_MAX_BYTE_RECORDS), kept = 0;
  memcpy(byte_records, feedback->byte_records, byte_count * sizeof *byte_records);
  for (uint32_t index = 0, count = ff_min(feedback->record_count, FF_MAX_RECORDS); index < count; index++) {
    struct ff_record record = feedback->records[index];
    if (record.site >= executor->site_count) continue;
    if (executor->sites[record.site].kind >= FF_SITE_MEMORY &&
        (record.left >= byte_count || byte_records[record.left].left_size > FF_OPERAND_BYTES ||
         byte_records[record.left].right_size > FF_OPERAND_BYTES))
      continue;
    executor->records[kept++] = record;
  }
  executor->record_count = kept;
  return outcome == FF_COMPLETED;
}

const struct ff_byte_record *ff_record_bytes(const struct ff_executor *executor,
                                             const struct ff_record *record) {
  return executor->sites[record->site].kind >= FF_SITE_MEMORY ? &executor->byte_records[record->left] : NULL;
}

double ff_real(uint64_t bits, unsigned bytes) {
  float narrow;
  double wide;
  memcpy(&narrow, &bits, sizeof narrow);
  memcpy(&wide, &bits, sizeof wide);
  return bytes == 4 ? narrow : wide;
}

static uint64_t integer_distance(const struct ff_site *site, uint64_t left, uint64_t right) {
  uint64_t up = (right - left) & ff_mask(site->bytes), down = (left - right) & ff_mask(site->bytes);
  if (!(site->flags & FF_SITE_ORDERED)) return up < down ? up : down;
  if (site->flags & FF_SITE_FAULT) return left < right ? up : 0;
  if (site->flags & FF_SITE_SIGNED)
    return ff_extend(left, site->bytes) < ff_extend(right, site->bytes) ? up : down;
  return left < right ? up : down;
}

/* Bytes left from the first that differs, then how far that one is off. */
static uint64_t bytes_distance(const struct ff_byte_record *bytes) {
  uint32_t shorter = ff_min(bytes->left_size, bytes->right_size), same = 0;
  while (same < shorter && bytes->left[same] == bytes->right[same]) same++;
  if (same == bytes->left_size && same == bytes->right_size) return 0;
  int gap = same < shorter ? bytes->left[same] - bytes->right[same] : 255;
  return (uint64_t)(bytes->right_size - same) << 8 | (gap < 0 ? -gap : gap);
}

uint64_t ff_distance(const struct ff_executor *executor, const struct ff_record *record) {
  const struct ff_site *site = &executor->sites[record->site];
  uint64_t least = FF_UNREACHED - 1;
  switch (site->kind) {
    case FF_SITE_INTEGER:
      return integer_distance(site, record->left, record->right);
    case FF_SITE_FLOAT: {
      /* The bits of a positive double are ordered as its value is. */
      double gap = fabs(ff_real(record->left, site->bytes) - ff_real(record->right, site->bytes));
      memcpy(&least, &gap, sizeof least);
      return least;
    }
    case FF_SITE_SWITCH:
      for (uint32_t index = site->first_case; index < site->first_case + site->case_count; index++) {
        uint64_t distance = integer_distance(site, record->left, executor->case_values[index]);
        if (executor->case_open[index] && distance < least) least = distance;
      }
      return least;
    default:
      return bytes_distance(ff_record_bytes(executor, record));
  }
}

uint32_t ff_closest_records(const struct ff_executor *executor, uint32_t *indexes, uint32_t room) {
  uint32_t count = 0;
  for (uint32_t index = 0, at = 0; index < executor->record_count; index++) {
    const struct ff_record *record = &executor->records[index];
    if (at >= count || executor->records[indexes[at]].site != record->site)
      for (at = 0; at < count && executor->records[indexes[at]].site != record->site;) at++;
    if (at == count && count < room)
      indexes[count++] = index;
    else if (at < count &&
             ff_distance(executor, record) < ff_distance(executor, &executor->records[indexes[at]]))
      indexes[at] = index;
  }
  return count;
}

void ff_note_distances(struct ff_executor *executor, const uint8_t *data, uint32_t size) {
  struct ff_event *event = NULL;
  for (const struct ff_record *record = executor->records;
       record < executor->records + executor->record_count; record++) {
    uint64_t *least = &executor->least_distances[record->site];
    if (!*least || executor->sites[record->site].flags & FF_SITE_BOUNDED) continue;
    uint64_t distance = ff_distance(executor, record);
    if (distance >= *least) continue;
    *least = distance;
    if (!event) event = ff_queue_event(executor, FF_EVENT_CLOSER, data, size);
    ff_add_key(event, record->site);
  }
}

static bool make_swap(struct ff_executor *executor, const struct ff_record *record, struct ff_swap *swap) {
  const struct ff_site *site = &executor->sites[record->site];
  struct ff_random *random = &executor->havoc.random;
  bool flip = !(site->flags & FF_SITE_CONSTANT) && ff_below(random, 2);
  const struct ff_byte_record *bytes = ff_record_bytes(executor, record);
  if (bytes) {
    swap->seen_size = ff_min(flip ? bytes->right_size : bytes->left_size, sizeof swap->seen);
    swap->wanted_size = ff_min(flip ? bytes->left_size : bytes->right_size, sizeof swap->wanted);
    memcpy(swap->seen, flip ? bytes->right : bytes->left, swap->seen_size);
    memcpy(swap->wanted, flip ? bytes->left : bytes->right, swap->wanted_size);
    return swap->wanted_size && bytes_distance(bytes);
  }
  uint64_t seen = flip ? record->right : record->left, wanted = flip ? record->left : record->right;
  if (site->case_count) wanted = executor->case_values[site->first_case + ff_below(random, site->case_count)];
  bool is_ordered = site->flags & FF_SITE_ORDERED || (site->flags & FF_SITE_HOOKED && !ff_below(random, 3));
  if (is_ordered) wanted = (wanted + ff_below(random, 3) - 1) & ff_mask(site->bytes);
  unsigned width = 1, big = ff_below(random, 2);
  while (width < site->bytes && !(ff_fits(seen, width, site->bytes) && ff_fits(wanted, width, site->bytes)))
    width *= 2;
  ff_put(swap->seen, width, big, seen);
  ff_put(swap->wanted, width, big, wanted);
  swap->seen_size = swap->wanted_size = width;
  return seen != wanted;
}

/* Whether a swap applies to `data`. A string is worth inserting even where what it met is not in the input.
 */
static bool applies(const struct ff_swap *swap, const uint8_t *data, uint32_t size) {
  return !data || swap->seen_size != swap->wanted_size || swap->seen_size > 8 ||
         memmem(data, size, swap->seen, swap->seen_size);
}

uint32_t ff_collect_swaps(struct ff_executor *executor, const uint8_t *data, uint32_t size,
                          struct ff_swap *swaps, uint32_t room) {
  uint32_t count = 0;
  for (uint32_t tries = ff_min(room * 3, executor->record_count * 2); tries && count < room; tries--) {
    const struct ff_record *record =
        &executor->records[ff_below(&executor->havoc.random, executor->record_count)];
    const struct ff_site *site = &executor->sites[record->site];
    /* Orderings whose both sides are covered are mostly loop bounds. */
    if (!site->open && site->kind == FF_SITE_INTEGER && site->flags & (FF_SITE_ORDERED | FF_SITE_HOOKED) &&
        !(site->flags & FF_SITE_CONSTANT))
      continue;
    count += make_swap(executor, record, &swaps[count]) && applies(&swaps[count], data, size);
  }
  return count;
}
