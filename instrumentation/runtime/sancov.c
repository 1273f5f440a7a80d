/* Counters that our pass did not make: SanitizerCoverage's tables, and libFuzzer's extra counters.
 *
 * Each table gets a share of the maps, as a module of ours does. Code increments inline counters where they
 * are, in its own data, so they are moved to the share at the end of each input. */
#include "sancov.h"

#include <link.h>

#define SECTION(type, name) extern type __start_##name[] FF_LOCAL_WEAK, __stop_##name[] FF_LOCAL_WEAK
SECTION(uint8_t, __sancov_cntrs);
SECTION(uint8_t, __sancov_bools);
SECTION(uint8_t, __sancov_guards);
SECTION(uint8_t, __libfuzzer_extra_counters);
SECTION(const struct ff_address, __sancov_pcs);

/* This module's, and those of libraries that were linked without fuzzer-cc and so call our hooks. */
static struct table {
  enum ff_module_kind kind;
  uint8_t *start;
  uint32_t count;
  const struct ff_address *addresses;
  const struct ff_module *share;
  uint8_t *counters; /* the share's */
  uintptr_t base;
} tables[FF_MAX_MODULES];
static unsigned table_count;

static void move_counters(uint8_t *from, uint8_t *to, size_t count) {
  typedef uint64_t block __attribute__((vector_size(32), aligned(1), may_alias));
  size_t at = 0;
  for (; at + sizeof(block) <= count; at += sizeof(block)) {
    block counts = *(block *)(from + at);
    if (counts[0] | counts[1] | counts[2] | counts[3])
      *(block *)(to + at) |= counts, *(block *)(from + at) ^= counts;
  }
  for (; at < count; at++) to[at] |= from[at], from[at] = 0;
}

void ff_collect_sancov(void) {
  for (const struct table *table = tables; table < tables + table_count; table++)
    if (table->share && table->kind != FF_MODULE_GUARDS)
      move_counters(table->start, table->counters, table->count);
  if (ff_is_linked(ff_forget_last_block)) ff_forget_last_block();
}

static void publish_addresses(const struct table *table) {
  if (!table->share || !table->addresses) return;
  uint32_t *offsets = __ff_copy.process->feedback->edge_offsets + table->share->first_edge;
  for (uint32_t edge = 0; edge < table->count; edge++)
    offsets[edge] = table->addresses[edge].pc - table->base;
}

struct holder {
  uintptr_t address, base;
  const char *path;
};

static int find_holder(struct dl_phdr_info *module, size_t size, void *wanted) {
  (void)size;
  struct holder *holder = wanted;
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && holder->address - module->dlpi_addr - part->p_vaddr < part->p_memsz)
      return holder->base = module->dlpi_addr, holder->path = module->dlpi_name, 1;
  return 0;
}

static void join(struct table *table) {
  struct holder holder = {.address = (uintptr_t)table->start};
  if (!__ff_copy.process || table->share || !dl_iterate_phdr(find_holder, &holder)) return;
  uint32_t edges = table->kind == FF_MODULE_EXTRA_COUNTERS ? 0 : table->count;
  if (!(table->share = ff_find_share(table->kind, holder.path, holder.base, table->count, edges, 0))) return;
  table->base = holder.base;
  table->counters = __ff_copy.process->feedback->counters + table->share->first_counter;
  /* Nothing would tell us of its unloading, and we would go on reading its counters. */
  if (holder.base != __ff_copy.base) ff_stay_loaded(holder.path);
  for (uint32_t edge = 0; table->kind == FF_MODULE_GUARDS && edge < table->count; edge++)
    ((uint32_t *)table->start)[edge] = table->share->first_counter + edge + 1;
  __ff_copy.collect = ff_collect_sancov;
  publish_addresses(table);
}

void ff_add_table(enum ff_module_kind kind, void *start, void *end) {
  for (const struct table *table = tables; table < tables + table_count; table++)
    if (table->start == start) return;
  if (start == end || table_count == FF_MAX_MODULES) return;
  uint32_t count = ((uint8_t *)end - (uint8_t *)start) / (kind == FF_MODULE_GUARDS ? sizeof(uint32_t) : 1);
  tables[table_count] = (struct table){.kind = kind, .start = start, .count = count};
  join(&tables[table_count++]);
}

/* A module has one list of addresses. If only some of its objects gave theirs, the list fits no table. */
void ff_add_addresses(const struct ff_address *start, const struct ff_address *end) {
  struct table *table = tables + table_count;
  if (table-- == tables || table->kind == FF_MODULE_EXTRA_COUNTERS || table->count != end - start) return;
  if (!table->addresses) table->addresses = start, publish_addresses(table);
}

void ff_join_sancov(const char *path) {
  for (struct table *table = tables; table < tables + table_count; table++) join(table);
  ff_add_table(FF_MODULE_FLAGS, __start___sancov_bools, __stop___sancov_bools);
  ff_add_table(FF_MODULE_GUARDS, __start___sancov_guards, __stop___sancov_guards);
  ff_add_table(FF_MODULE_COUNTERS, __start___sancov_cntrs, __stop___sancov_cntrs);
  if (__start___sancov_pcs + 0 != __stop___sancov_pcs)
    ff_add_addresses(__start___sancov_pcs, __stop___sancov_pcs);
  ff_add_table(FF_MODULE_EXTRA_COUNTERS, __start___libfuzzer_extra_counters,
               __stop___libfuzzer_extra_counters);
  if (ff_is_linked(ff_join_blocks)) ff_join_blocks(path);
  if (ff_is_linked(ff_join_hooks)) ff_join_hooks(path);
}
