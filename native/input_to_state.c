/* Input-to-state: find where the input supplies one side of a comparison, and put the other side there.
 *
 * Small values occur all over an input, so the seed is first *colorized*: as many bytes as can be changed
 * without changing its path are changed. An operand that then moves by just as much as some field did comes
 * from it. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "executor.h"

enum { RECORDS_A_SITE = 48, GUESSES = 12, TABLE_SIZE = 1 << 17, MAX_SCAN = 1 << 25 };

struct job {
  struct ff_executor *executor;
  const uint8_t *seed;
  uint8_t *colorized;
  uint32_t size;
  struct ff_patch *patches;
  uint32_t count, room;
  uint64_t scanned; /* bytes searched, which bounds the time spent on a large seed */
  uint32_t seen[TABLE_SIZE];
  uint32_t partners[TABLE_SIZE]; /* colorized record + 1, by a hash of site and turn */
};

static bool first_time(struct job *job, uint64_t key) {
  key = ff_mix(key);
  uint32_t *entry = &job->seen[key % TABLE_SIZE], tag = key >> 32 | 1;
  return *entry != tag && (*entry = tag);
}

static uint64_t hash_bytes(uint64_t hash, const uint8_t *bytes, uint32_t size) {
  for (uint32_t index = 0; index < size; index++) hash = (hash ^ bytes[index]) * 0x100000001b3;
  return ff_mix(hash + size);
}

/* Null `bytes` are zeros. */
static void add_patch(struct job *job, uint32_t at, uint32_t removed, const void *bytes, uint32_t added) {
  removed = ff_min(removed, job->size - at);
  if (job->count == job->room || (uint64_t)job->size - removed + added > job->executor->max_input) return;
  struct ff_patch patch = {at, removed, added, {0}};
  if (bytes) memcpy(patch.bytes, bytes, added);
  if (bytes && removed == added && !memcmp(job->seed + at, bytes, added)) return;
  if (first_time(job,
                 hash_bytes(ff_mix((uint64_t)at << 32 | removed) + added, patch.bytes, bytes ? added : 0)))
    job->patches[job->count++] = patch;
}

/* Another byte of the same sort, which a parser is likely to treat alike. */
static uint8_t similar(struct ff_random *random, uint8_t byte) {
  static const uint8_t sorts[][2] = {{'1', '9'}, {'a', 'f'}, {'g', 'z'}, {'A', 'F'},
                                     {'G', 'Z'}, {1, 8},     {14, 31},   {128, 254}};
  for (size_t index = 0; index < sizeof sorts / sizeof *sorts; index++) {
    uint8_t low = sorts[index][0], width = sorts[index][1] - low + 1;
    if (byte >= low && byte - low < width)
      return low + (byte - low + 1 + ff_below(random, width - 1)) % width;
  }
  return byte ^ (1 + ff_below(random, byte == '0' ? 7 : 63));
}

static uint64_t path_of(struct job *job, const uint8_t *data) {
  const struct ff_target *fast = job->executor->targets[FF_FAST];
  return ff_probe(job->executor, data, job->size, FF_FAST) == FF_COMPLETED
             ? ff_path_hash(fast->counters, fast->counter_count)
             : 0;
}

/* Tries the largest ranges first, and halves those that change the path. */
static void colorize(struct job *job, uint32_t effort) {
  uint64_t path = path_of(job, job->seed);
  struct ff_slot *ranges = ff_allocate(NULL, (2 * effort + 1) * sizeof *ranges);
  uint32_t count = 0;
  if (job->size && path) ranges[count++] = (struct ff_slot){0, job->size};
  for (uint32_t next = 0; next < count && next < effort && !ff_must_stop(job->executor); next++) {
    uint32_t start = ranges[next].offset, size = ranges[next].size;
    for (uint32_t at = start; at < start + size; at++)
      job->colorized[at] = similar(&job->executor->havoc.random, job->seed[at]);
    if (path_of(job, job->colorized) == path) continue;
    memcpy(job->colorized + start, job->seed + start, size);
    if (size == 1) continue;
    ranges[count++] = (struct ff_slot){start, size / 2};
    ranges[count++] = (struct ff_slot){start + size / 2, size - size / 2};
  }
  free(ranges);
}

/* One direction of one comparison: the input gave `seen` (`colorized` after colorization), and we want
 * `wanted`. */
struct aim {
  const struct ff_site *site;
  uint64_t seen, colorized, wanted[3 + 256];
  uint32_t wanted_count;
};

static void patch_field(struct job *job, const struct aim *aim, uint32_t at, unsigned width, bool big,
                        uint64_t offset) {
  for (uint32_t index = 0; index < aim->wanted_count; index++) {
    if (!offset && !ff_fits(aim->wanted[index], width, aim->site->bytes)) continue;
    uint8_t bytes[8];
    ff_put(bytes, width, big, aim->wanted[index] + offset);
    add_patch(job, at, width, bytes, width);
  }
}

static void patch_binary(struct job *job, const struct aim *aim, unsigned width, bool big) {
  uint64_t mask = ff_mask(width), change = (aim->colorized - aim->seen) & mask;
  uint32_t places = job->size - width + 1, low = big ? width - 1 : 0, found = 0;
  bool direct = ff_fits(aim->seen, width, aim->site->bytes);
  if (aim->colorized == aim->seen ? !direct : !change) return;
  /* Without colorization to go by, the matches are guesses; start anywhere so that other visits try others.
   */
  uint32_t at = change ? 0 : ff_below(&job->executor->havoc.random, places);
  job->scanned += places;
  for (uint32_t tried = 0; tried < places && found < GUESSES; tried++, at = at + 1 < places ? at + 1 : 0) {
    if ((uint8_t)(job->colorized[at + low] - job->seed[at + low]) != (uint8_t)change) continue;
    uint64_t field = ff_get(job->seed + at, width, big), offset = (field - aim->seen) & mask;
    if (((ff_get(job->colorized + at, width, big) - field) & mask) != change) continue;
    /* An operand may be a field plus a constant, but a byte moves by the right amount too often by chance. */
    if (offset ? !change || !aim->site->open || (width == 1 && job->size > 256) : !direct) continue;
    if (job->executor->plain_operands && (offset || aim->seen > mask)) continue;
    patch_field(job, aim, at, width, big, offset);
    found++;
  }
}

static int print_number(char text[32], const struct aim *aim, uint64_t value, int format) {
  if (aim->site->kind == FF_SITE_FLOAT)
    return snprintf(text, 32, aim->site->bytes == 4 ? "%.9g" : "%.17g", ff_real(value, aim->site->bytes));
  if (format == 0)
    return snprintf(text, 32, "%lld",
                    (long long)(aim->site->bytes > 1 ? ff_extend(value, aim->site->bytes) : (int64_t)value));
  return snprintf(text, 32, format == 1 ? "%llx" : "%llX", (unsigned long long)value);
}

static void patch_text(struct job *job, const struct aim *aim, int format) {
  char seen[32], wanted[32];
  uint32_t size = print_number(seen, aim, aim->seen, format), found = 0;
  if (format && size < 2) return;
  const uint8_t *end = job->seed + job->size;
  job->scanned += job->size / 8;
  for (const uint8_t *at = job->seed; found < GUESSES / 3 && (at = memmem(at, end - at, seen, size)); at++) {
    if ((at > job->seed && at[-1] >= '1' && at[-1] <= '9') || (at + size < end && isdigit(at[size])))
      continue;
    for (uint32_t index = 0; index < aim->wanted_count; index++)
      add_patch(job, at - job->seed, size, wanted, print_number(wanted, aim, aim->wanted[index], format));
    found++;
  }
}

/* An operand near the input's length may be that length, less a header. */
static void patch_length(struct job *job, const struct aim *aim) {
  if (aim->colorized != aim->seen || aim->seen > job->size + 1 || job->size + 1 - aim->seen > 64) return;
  for (uint32_t index = 0; index < aim->wanted_count; index++) {
    uint64_t length = job->size + aim->wanted[index] - aim->seen;
    if (length < job->size) add_patch(job, length, job->size - length, NULL, 0);
    if (length > job->size && length <= job->executor->max_input)
      add_patch(job, job->size, 0, NULL, length - job->size);
  }
}

static void patch_number(struct job *job, const struct ff_site *site, uint64_t seen, uint64_t colorized,
                         uint64_t other) {
  const struct ff_executor *executor = job->executor;
  if (!site->open && seen == colorized) return;
  struct aim aim;
  aim.site = site, aim.seen = seen, aim.colorized = colorized, aim.wanted_count = 0;
  if (site->kind != FF_SITE_SWITCH) aim.wanted[aim.wanted_count++] = other;
  if (site->kind != FF_SITE_SWITCH && site->open &&
      (site->flags & (FF_SITE_ORDERED | FF_SITE_HOOKED) || seen == other)) {
    aim.wanted[aim.wanted_count++] = (other + 1) & ff_mask(site->bytes);
    aim.wanted[aim.wanted_count++] = (other - 1) & ff_mask(site->bytes);
  }
  for (uint32_t index = site->first_case;
       index < site->first_case + site->case_count && aim.wanted_count < 256; index++)
    if (executor->case_open[index] || (seen != colorized && site->case_count <= 16))
      aim.wanted[aim.wanted_count++] = executor->case_values[index];
  for (unsigned width = ff_min(site->bytes, job->size); width; width--) {
    if ((width > 4 && width < 8 && width != site->bytes) ||
        (site->kind == FF_SITE_FLOAT && width != site->bytes))
      continue;
    patch_binary(job, &aim, width, false);
    if (width > 1) patch_binary(job, &aim, width, true);
  }
  if (!site->open || executor->plain_operands) return;
  for (int format = 0; format < (site->kind == FF_SITE_FLOAT ? 1 : 3); format++)
    patch_text(job, &aim, format);
  if (site->kind != FF_SITE_FLOAT) patch_length(job, &aim);
}

/* Most indexes have nothing to do with the input, so only those that colorization moved are patched. */
static void patch_fault(struct job *job, const struct ff_site *site, const struct ff_record *record,
                        uint64_t colorized) {
  struct aim aim;
  aim.site = site, aim.seen = record->left, aim.colorized = colorized, aim.wanted_count = 0;
  aim.wanted[aim.wanted_count++] = record->right;
  if (site->flags & FF_SITE_ORDERED) aim.wanted[aim.wanted_count++] = record->right + 1;
  if (aim.seen == colorized) {
    if (aim.seen >= 8 && site->flags & FF_SITE_ORDERED && record->right < FF_FARTHEST_ROOM)
      patch_length(job, &aim);
    return;
  }
  if (site->flags & FF_SITE_ORDERED) aim.wanted[aim.wanted_count++] = UINT64_MAX;
  for (unsigned width = 1; width <= ff_min(4, job->size); width *= 2)
    for (int big = 0; big <= (width > 1); big++) patch_binary(job, &aim, width, big);
  patch_text(job, &aim, 0);
}

static uint32_t common_prefix(const uint8_t *a, const uint8_t *b, uint32_t limit) {
  uint32_t size = 0;
  while (size < limit && (a[size] | 32) == (b[size] | 32)) size++;
  return size;
}

/* The input may hold only the start of what was seen: it ends there, or the target cut a word out of it. */
static void patch_bytes(struct job *job, struct ff_bytes seen, struct ff_bytes colorized,
                        struct ff_bytes wanted) {
  if (!wanted.size) return;
  uint32_t places[GUESSES], count = 0, best = 1;
  job->scanned += job->size;
  for (uint32_t at = 0; at < job->size; at++) {
    uint32_t same = seen.size ? common_prefix(job->seed + at, seen.data, ff_min(seen.size, job->size - at))
                              : !job->seed[at];
    if (same < best ||
        (seen.size && !common_prefix(job->colorized + at, colorized.data, ff_min(colorized.size, 1))))
      continue;
    if (same > best) best = same, count = 0;
    if (count < GUESSES / 3) places[count++] = at;
  }
  for (uint32_t index = 0; index < count; index++) {
    uint32_t at = places[index], word = 0;
    while (at + word < job->size && isalnum(job->seed[at + word])) word++;
    add_patch(job, at, wanted.size, wanted.data, wanted.size);
    add_patch(job, at, seen.size ? best : 0, wanted.data, wanted.size);
    add_patch(job, at, word, wanted.data, wanted.size);
    uint8_t ended[FF_OPERAND_BYTES + 1] = {0};
    add_patch(job, at, wanted.size + 1, memcpy(ended, wanted.data, wanted.size), wanted.size + 1);
  }
  if (!count || !seen.size || !seen.data[0]) add_patch(job, job->size, 0, wanted.data, wanted.size);
}

static uint32_t *partner_entry(struct job *job, const struct ff_record *record) {
  return &job->partners[ff_mix((uint64_t)record->site << 8 | (uint8_t)record->turn) % TABLE_SIZE];
}

static void patch_record(struct job *job, const struct ff_record *record,
                         const struct ff_byte_record *all_bytes) {
  const struct ff_executor *executor = job->executor;
  const struct ff_site *site = &executor->sites[record->site];
  uint32_t entry = *partner_entry(job, record);
  const struct ff_record *partner = entry ? &executor->records[entry - 1] : NULL;
  if (partner && (partner->site != record->site || partner->turn != record->turn)) partner = NULL;
  bool both_ways = !(site->flags & FF_SITE_CONSTANT);
  if (site->kind < FF_SITE_MEMORY) {
    if (!partner) partner = record;
    uint64_t key =
        ff_mix(ff_mix(ff_mix(record->left + site->bytes) + record->right) + partner->left) + partner->right;
    if (!first_time(job, key + record->site)) return;
    bool is_fault = site->flags & FF_SITE_FAULT;
    if (is_fault) patch_fault(job, site, record, partner->left);
    if (!is_fault) patch_number(job, site, record->left, partner->left, record->right);
    if (!is_fault && both_ways) patch_number(job, site, record->right, partner->right, record->left);
    return;
  }
  const struct ff_byte_record *own = &all_bytes[record->left],
                              *other = partner ? ff_record_bytes(executor, partner) : own;
  struct ff_bytes left = {own->left, own->left_size}, right = {own->right, own->right_size};
  if (!first_time(job, hash_bytes(hash_bytes(other->left[0], left.data, left.size), right.data, right.size)))
    return;
  patch_bytes(job, left, (struct ff_bytes){other->left, other->left_size}, right);
  if (both_ways) patch_bytes(job, right, (struct ff_bytes){other->right, other->right_size}, left);
  /* A number too wide for a register, such as a long double: its neighbours pass a strict ordering. */
  for (int step = -1; step <= 1 && site->flags & FF_SITE_ORDERED && right.size > 8; step += 2) {
    uint8_t neighbour[FF_OPERAND_BYTES];
    memcpy(neighbour, right.data, right.size);
    ff_put(neighbour, 8, false, ff_get(neighbour, 8, false) + step);
    patch_bytes(job, left, (struct ff_bytes){other->left, other->left_size},
                (struct ff_bytes){neighbour, right.size});
  }
}

enum urgency { OPEN_BRANCH, OPEN_FAULT, SETTLED_BRANCH, SETTLED_FAULT };

static enum urgency urgency_of(const struct ff_site *site) {
  return (site->open ? OPEN_BRANCH : SETTLED_BRANCH) + !!(site->flags & FF_SITE_FAULT);
}

uint32_t ff_input_to_state_patches(struct ff_executor *executor, const uint8_t *seed, uint32_t size,
                                   uint32_t effort, struct ff_patch *patches, uint32_t room) {
  executor->traces_faults = true;
  ff_trace(executor, seed, size, RECORDS_A_SITE, NULL, 0);
  ff_note_distances(executor, seed, size);
  uint32_t count = executor->record_count, byte_count = 0;
  for (uint32_t index = 0; index < count; index++)
    if (ff_record_bytes(executor, &executor->records[index]) && executor->records[index].left >= byte_count)
      byte_count = executor->records[index].left + 1;
  struct ff_record *records =
      memcpy(ff_allocate(NULL, count * sizeof *records), executor->records, count * sizeof *records);
  struct ff_byte_record *bytes = memcpy(ff_allocate(NULL, byte_count * sizeof *bytes), executor->byte_records,
                                        byte_count * sizeof *bytes);
  struct job *job = memset(ff_allocate(NULL, sizeof *job), 0, sizeof *job);
  job->executor = executor, job->seed = seed, job->size = size, job->patches = patches, job->room = room;
  job->colorized = memcpy(ff_allocate(NULL, size), seed, size);

  colorize(job, effort);
  ff_trace(executor, job->colorized, size, RECORDS_A_SITE, NULL, 0);
  executor->traces_faults = false;
  for (uint32_t index = 0; index < executor->record_count; index++)
    *partner_entry(job, &executor->records[index]) = index + 1;
  /* Every site's first record goes before any site's tenth. */
  for (enum urgency urgency = OPEN_BRANCH; urgency <= SETTLED_BRANCH; urgency++)
    for (uint32_t from = 0, to = 1; from < RECORDS_A_SITE; from = to, to *= 4)
      for (uint32_t index = count; index-- && job->count < room && job->scanned < MAX_SCAN;) {
        uint32_t order = RECORDS_A_SITE - records[index].turn;
        if (urgency_of(&executor->sites[records[index].site]) == urgency && order >= from && order < to)
          patch_record(job, &records[index], bytes);
      }

  count = job->count;
  free(job->colorized), free(job), free(bytes), free(records);
  return count;
}
