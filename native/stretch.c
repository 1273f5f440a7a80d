/* Stretching: finding a piece of the input whose repetition moves a fault site towards its limit, or deepens
 * the stack, and working out how many copies get there. Random mutation rarely makes thousands of copies. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "executor.h"

enum { PROBE_BYTES = 192, LEAST_COPIES = 8, MOST_COPIES = 48, LONGEST_PIECE = 128, MOST_TRIES = 3 };
/* The trace variant's frames are larger than those of the variant that has to overflow. */
enum { STACK_MARGIN = 3, LEAST_FRAME = 32 };

struct job {
  struct ff_executor *executor;
  const uint8_t *seed;
  uint8_t *probe;
  uint32_t size;
  struct ff_stretch piece, *found;
  uint32_t count, room;
  uint32_t planned; /* for this piece: a bit for each power of two of copies */
};

/* The fault sites' records of one run, by site, and how deep its stack went. */
struct reading {
  uint64_t *values, *limits, depth;
};

static struct ff_stretch choose_piece(struct job *job) {
  struct ff_random *random = &job->executor->havoc.random;
  const uint8_t *seed = job->seed;
  uint32_t start = ff_below(random, job->size), end = start + 1, sort = ff_below(random, 8);
  if (sort == 0) { /* a line */
    while (start && seed[start - 1] != '\n') start--;
    while (end < job->size && seed[end - 1] != '\n') end++;
  } else if (sort <= 3) { /* whole words, each with what ends it */
    while (start && isalnum(seed[start]) && isalnum(seed[start - 1])) start--;
    end = start;
    for (uint32_t words = 1 + ff_below(random, sort); words && end < job->size; words--)
      while (isalnum(seed[end++]) && end < job->size) continue;
  } else if (sort == 4) {
    end += ff_below(random, 8);
  }
  uint32_t size = ff_min(ff_min(end, job->size) - start, LONGEST_PIECE), copies = PROBE_BYTES / size;
  return (struct ff_stretch){start, size, copies < LEAST_COPIES ? LEAST_COPIES : ff_min(copies, MOST_COPIES)};
}

/* Traces the seed with that many more copies of the piece. */
static bool take_reading(struct job *job, uint32_t copies, struct reading *reading) {
  struct ff_executor *executor = job->executor;
  uint32_t at = job->piece.at, added = copies * job->piece.size;
  if (job->size + added > executor->max_input) return false;
  memcpy(job->probe, job->seed, at);
  for (uint32_t done = 0; done < added; done += job->piece.size)
    memcpy(job->probe + at + done, job->seed + at, job->piece.size);
  memcpy(job->probe + at + added, job->seed + at, job->size - at);
  if (!ff_trace(executor, job->probe, job->size + added, 1, executor->fault_sites,
                executor->fault_site_count))
    return false;
  reading->depth = executor->stack_depth;
  for (const struct ff_record *record = executor->records;
       record < executor->records + executor->record_count; record++)
    reading->values[record->site] = record->left, reading->limits[record->site] = record->right;
  return true;
}

static bool has_grown(const struct job *job, const struct ff_record *record, const struct reading *before) {
  const struct ff_executor *executor = job->executor;
  return executor->sites[record->site].flags & FF_SITE_ORDERED && record->left < record->right &&
         executor->stretch_tries[record->site] < MOST_TRIES &&
         record->left >= before->values[record->site] + job->piece.copies / 4;
}

/* `growth` is for the piece's number of copies, and `left` is what remained after twice that number. */
static void plan(struct job *job, uint64_t growth, uint64_t left, uint64_t margin) {
  uint64_t most = (job->executor->max_input - job->size) / job->piece.size;
  if (left / growth > most) return;
  uint64_t least = 2 * job->piece.copies + left * job->piece.copies / growth + 1;
  if (least > most || job->count == job->room) return;
  uint64_t copies = least * margin + least / 8 + 1;
  uint32_t order = 1u << (63 - __builtin_clzll(copies));
  if (job->planned & order) return;
  job->planned |= order;
  job->found[job->count] = job->piece;
  job->found[job->count++].copies = copies < most ? copies : most;
}

static void examine_piece(struct job *job, const struct reading *base, struct reading *once,
                          struct reading *twice, uint32_t *grown) {
  struct ff_executor *executor = job->executor;
  uint32_t copies = job->piece.copies, count = 0;
  if (!take_reading(job, copies, once)) return;
  for (uint32_t index = 0; index < executor->record_count; index++)
    if (has_grown(job, &executor->records[index], base)) {
      grown[count++] = executor->records[index].site;
      twice->values[executor->records[index].site] = 0;
    }
  bool deepens = once->depth >= base->depth + copies * LEAST_FRAME;
  if (!(count || deepens) || !take_reading(job, 2 * copies, twice)) return;
  job->planned = 0;
  for (const uint32_t *site = grown; site < grown + count; site++) {
    uint64_t value = twice->values[*site], limit = twice->limits[*site];
    if (value <= once->values[*site]) continue;
    executor->stretch_tries[*site]++;
    /* A buffer that grows with its content will not overflow. */
    if (value < limit && limit == once->limits[*site] && limit != FF_FARTHEST_ROOM)
      plan(job, value - once->values[*site], limit - value, 1);
  }
  struct rlimit stack;
  if (twice->depth < once->depth + copies * LEAST_FRAME || getrlimit(RLIMIT_STACK, &stack)) return;
  /* The bytes of stack for each copy tell one recursion from another. */
  uint64_t growth = twice->depth - once->depth;
  uint8_t *tries = &executor->recursion_tries[ff_mix(growth / copies) % sizeof executor->recursion_tries];
  if (*tries < MOST_TRIES) ++*tries, plan(job, growth, stack.rlim_cur, STACK_MARGIN);
}

uint32_t ff_plan_stretches(struct ff_executor *executor, const uint8_t *seed, uint32_t size, uint32_t effort,
                           struct ff_stretch *stretches, uint32_t room) {
  size_t sites = executor->site_count;
  uint64_t *numbers = calloc(6 * sites + 1, sizeof *numbers);
  uint32_t *grown = ff_allocate(NULL, FF_MAX_RECORDS * sizeof *grown);
  struct job job = {executor, seed, ff_allocate(NULL, size + 2 * MOST_COPIES * LONGEST_PIECE), size};
  job.found = stretches, job.room = room;
  if (!numbers) abort();
  struct reading base = {numbers, numbers + sites, 0}, once = {numbers + 2 * sites, numbers + 3 * sites, 0},
                 twice = {numbers + 4 * sites, numbers + 5 * sites, 0};
  if (size && take_reading(&job, 0, &base))
    for (; effort && job.count < room && !ff_must_stop(executor); effort--) {
      job.piece = choose_piece(&job);
      examine_piece(&job, &base, &once, &twice, grown);
    }
  free(job.probe), free(grown), free(numbers);
  return job.count;
}
