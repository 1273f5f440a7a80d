/* Attaches this module to the fuzzer: finds the shared memory and points each function at its share. */
#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

/* Read by instrumented code. */
uint8_t __ff_variant, __ff_fuzzed, __ff_watched;
uint8_t *__ff_closer;
uint8_t __ff_spare_lookups[1 << FF_LOOKUP_BITS], *__ff_lookups = __ff_spare_lookups;
uint64_t __ff_allocation_limit = UINT64_MAX;

pid_t ff_loaded_by;
static uint8_t unused_variant;

extern struct ff_function __start_ff_functions[] FF_LOCAL_WEAK, __stop_ff_functions[] FF_LOCAL_WEAK;
extern const char __ff_has_main FF_LOCAL_WEAK, __ff_harness FF_LOCAL_WEAK, __ff_loop FF_LOCAL_WEAK,
    __ff_init FF_LOCAL_WEAK, __ff_buffer FF_LOCAL_WEAK, __ff_sancov_hooks FF_LOCAL_WEAK,
    __afl_selective_coverage_start_off FF_LOCAL_WEAK;

struct ff_copy __ff_copy = {.functions = __start_ff_functions,
                            .functions_end = __stop_ff_functions,
                            .variant = &__ff_variant,
                            .has_main = &__ff_has_main,
                            .harness = &__ff_harness,
                            .loop = &__ff_loop,
                            .deferred = &__ff_init,
                            .buffer = &__ff_buffer,
                            .sancov_hooks = &__ff_sancov_hooks,
                            .starts_paused = &__afl_selective_coverage_start_off};

/* A note survives strip, version scripts and RTLD_LOCAL, as an exported symbol would not. */
#define TEXT(x) #x
#define NUMBER(x) TEXT(x)
__asm__(".pushsection .note.frontier,\"a\",%note\n.balign 4\n.long 8, 8, " NUMBER(FF_PROTOCOL) "\n"
        ".asciz \"FFuzzer\"\n.quad __ff_copy - .\n.popsection");

struct survey {
  struct ff_process *process;
  uint32_t style;
  const char *own_path;
  bool has_other_version;
};

/* In a shared library from gold, a missing hidden symbol is at the library's base address, not at null. */
static uint32_t style_if(const void *symbol, const struct dl_phdr_info *module, enum ff_style style) {
  return symbol && (uintptr_t)symbol != module->dlpi_addr ? style : 0;
}

static void survey_copy(struct survey *survey, const struct ff_copy *copy,
                        const struct dl_phdr_info *module) {
  if (copy == &__ff_copy) survey->own_path = module->dlpi_name, __ff_copy.base = module->dlpi_addr;
  if (copy->process) survey->process = copy->process;
  survey->style |= style_if(copy->has_main, module, FF_STYLE_MAIN);
  if (!*module->dlpi_name) survey->style |= style_if(copy->sancov_hooks, module, FF_STYLE_MAIN);
  survey->style |= style_if(copy->harness, module, FF_STYLE_HARNESS);
  survey->style |= style_if(copy->loop, module, FF_STYLE_LOOP);
  survey->style |= style_if(copy->deferred, module, FF_STYLE_DEFERRED);
  survey->style |= style_if(copy->buffer, module, FF_STYLE_BUFFER);
}

static int survey_module(struct dl_phdr_info *module, size_t size, void *survey) {
  (void)size;
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum;
       segment++) {
    if (segment->p_type != PT_NOTE || segment->p_align > 4) continue;
    const char *at = (const char *)(module->dlpi_addr + segment->p_vaddr), *end = at + segment->p_memsz;
    while (at + sizeof(ElfW(Nhdr)) <= end) {
      const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)at;
      const char *name = (const char *)(note + 1), *value = name + ((note->n_namesz + 3) & ~3u);
      at = value + ((note->n_descsz + 3) & ~3u);
      if (note->n_namesz != 8 || memcmp(name, "FFuzzer", 8)) continue;
      ((struct survey *)survey)->has_other_version |= note->n_type != FF_PROTOCOL;
      if (note->n_type != FF_PROTOCOL) continue;
      int64_t offset;
      __builtin_memcpy(&offset, value, sizeof offset);
      survey_copy(survey, (const struct ff_copy *)(value + offset), module);
    }
  }
  return 0;
}

static struct survey survey_process(void) {
  struct survey survey = {0};
  dl_iterate_phdr(survey_module, &survey);
  /* A program's own `main` may lead to LLVMFuzzerRunDriver, which is then the fork point. */
  if (survey.style & FF_STYLE_HARNESS) survey.style &= ~FF_STYLE_MAIN;
  return survey;
}

uint32_t ff_style(void) { return survey_process().style; }

bool ff_is_program(void) {
  const char *path = survey_process().own_path;
  return path && !*path;
}

/* A wild access that faults in a fresh process must not land in memory of ours. So that memory lies between
 * unmapped gaps, and terabytes away from the program, its heap and its libraries. Under a sanitizer, which
 * has its own plan of the address space, only the gaps are possible. */
void *ff_map_apart(size_t size, int flags, int descriptor) {
  const size_t gap = 16 << 20, far = 1ull << 45, step = 1ull << 36;
  const int reserve = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *room = MAP_FAILED;
  for (size_t at = far; room == MAP_FAILED && at < far + 16 * step && !ff_has_sanitizer(); at += step)
    room = mmap((void *)at, size + 2 * gap, PROT_NONE, reserve | MAP_FIXED_NOREPLACE, -1, 0);
  if (room == MAP_FAILED) room = mmap(NULL, size + 2 * gap, PROT_NONE, reserve, -1, 0);
  if (room == MAP_FAILED) return MAP_FAILED;
  return mmap(room + gap, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, descriptor, 0);
}

static struct ff_process *attach(void) {
  const char *text = getenv(FF_DESCRIPTOR_VARIABLE);
  if (!text) return NULL;
  int descriptor = atoi(text);
  /* Programs that the target starts must run as plain programs. */
  unsetenv(FF_DESCRIPTOR_VARIABLE);
  struct ff_shared *shared = ff_map_apart(sizeof *shared, MAP_SHARED, descriptor);
  if (shared == MAP_FAILED) return NULL;
  bool same_size = lseek(descriptor, 0, SEEK_END) == sizeof *shared;
  close(descriptor);
  shared->feedback.protocol = same_size ? FF_PROTOCOL : UINT32_MAX;
  if (!same_size || shared->control.protocol != FF_PROTOCOL) _exit(1);
  mprotect(&shared->control, sizeof shared->control, PROT_READ);
  struct ff_process *process = ff_map_apart(sizeof *process, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (process == MAP_FAILED) return NULL;
  process->feedback = &shared->feedback;
  process->control = &shared->control;
  return process;
}

/* A module keeps its share when it is loaded again, in this process or a later one. */
static const struct ff_module *share_of(enum ff_module_kind kind, const char *name, uint32_t counters,
                                        uint32_t edges, uint32_t sites) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  static char path[4096];
  static struct ff_module share;
  if (!realpath(name && *name ? name : "/proc/self/exe", path)) return NULL;
  share = (struct ff_module){
      feedback->counter_count, feedback->edge_count, feedback->site_count, counters, edges, sites, kind, ""};
  for (uint32_t index = 0; index < feedback->module_count; index++) {
    const struct ff_module *known = &feedback->modules[index];
    if (known->kind != kind || strcmp(known->path, path)) continue;
    /* A file that was rebuilt meanwhile would write into its neighbours' shares. */
    return known->counters == counters && known->edges == edges && known->sites == sites ? known : NULL;
  }
  if (feedback->module_count == FF_MAX_MODULES || share.first_edge + share.edges > FF_MAX_EDGES ||
      share.first_counter + share.counters > FF_MAX_EDGES || share.first_site + share.sites > FF_MAX_SITES ||
      strlen(path) >= sizeof share.path) {
    feedback->overflow = 1;
    return NULL;
  }
  strcpy(share.path, path);
  feedback->modules[feedback->module_count] = share;
  feedback->counter_count += share.counters;
  feedback->edge_count += share.edges;
  feedback->site_count += share.sites;
  return &feedback->modules[feedback->module_count++];
}

const struct ff_module *ff_find_share(enum ff_module_kind kind, const char *path, uintptr_t base,
                                      uint32_t counters, uint32_t edges, uint32_t sites) {
  struct ff_process *process = __ff_copy.process;
  const struct ff_module *share = share_of(kind, path, counters, edges, sites);
  if (!share) return NULL;
  /* A library that was unloaded may have been there. */
  for (uintptr_t *other = process->bases; other < process->bases + FF_MAX_MODULES; other++)
    if (*other == base + 1) *other = 0;
  process->bases[share - process->feedback->modules] = base + 1;
  return share;
}

static void copy_distance_bounds(const struct ff_copy *copy) {
  for (const struct ff_function *f = copy->functions; f < copy->functions_end; f++)
    for (uint32_t site = 0; site < f->site_count; site++)
      if (f->distance_bounds[site] != f->shared_bounds[site])
        f->distance_bounds[site] = f->shared_bounds[site];
}

void ff_sync_distance_bounds(struct ff_process *process) {
  if (process->bounds_version == process->control->bounds_version) return;
  process->bounds_version = process->control->bounds_version;
  for (const struct ff_copy *copy = process->copies; copy; copy = copy->next) copy_distance_bounds(copy);
}

static void join_functions(struct ff_feedback *feedback, const char *path) {
  uint32_t counters = sizeof __ff_spare_lookups, edges = 0, sites = 0;
  for (const struct ff_function *f = __ff_copy.functions; f < __ff_copy.functions_end; f++)
    counters += f->counter_count, edges += f->edge_count, sites += f->site_count;
  const struct ff_module *share = ff_find_share(FF_MODULE_PASS, path, __ff_copy.base, counters, edges, sites);
  if (!share) {
    __ff_copy.functions_end = __ff_copy.functions;
    __ff_copy.variant = &unused_variant; /* its traces would be taken for another module's */
    return;
  }
  uint32_t counter = share->first_counter, edge = share->first_edge, site = share->first_site;
  for (struct ff_function *f = __ff_copy.functions; f < __ff_copy.functions_end; f++) {
    f->counters = feedback->counters + counter;
    f->edges = feedback->edges + edge;
    f->shared_bounds = feedback->distance_bounds + site;
    f->first_site = site;
    counter += f->counter_count, edge += f->edge_count, site += f->site_count;
  }
  __ff_closer = &feedback->closer;
  __ff_lookups = feedback->counters + counter;
  copy_distance_bounds(&__ff_copy);
}

static void join(struct ff_process *process, const char *path) {
  if (__ff_copy.functions != __ff_copy.functions_end) join_functions(process->feedback, path);
  ff_join_sancov(path);
  *__ff_copy.variant = process->in_batch ? process->control->variant : process->control->start_variant;
  process->coverage_off |= ff_is_linked(__ff_copy.starts_paused);
  __ff_copy.next = process->copies;
  process->copies = &__ff_copy;
}

/* In a plain program, the library that serves holds the signal handlers and the only way to the fuzzer, so
 * it must outlive dlclose. Naming dlopen outright would make the linker warn in every static link. */
#pragma weak dlsym
void ff_stay_loaded(const char *path) {
  void *(*open_library)(const char *, int) = NULL;
  if (path && *path && dlsym) *(void **)&open_library = dlsym(RTLD_DEFAULT, "dlopen");
  if (open_library) open_library(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static void load(void) {
  const char *limit_mb = getenv("FUZZER_ALLOCATION_LIMIT_MB");
  if (limit_mb && atol(limit_mb) > 0) __ff_allocation_limit = (uint64_t)atol(limit_mb) << 20;
  struct survey survey = survey_process();
  struct ff_process *process = survey.process ? survey.process : attach();
  const char *report_exits = getenv("FUZZER_REPORT_EXITS");
  __ff_watched = process || (report_exits && *report_exits == '1');
  ff_loaded_by = getpid();
  const char *resident_mb = getenv("FUZZER_RSS_LIMIT_MB");
  if (!process && resident_mb && atol(resident_mb) > 0) ff_limit_resident_memory(atol(resident_mb), NULL);
  if (!process && __ff_watched && !ff_has_sanitizer()) ff_watch_faults();
  if (!process) return;
  if (survey.has_other_version) { /* that module would give no coverage */
    process->feedback->protocol = UINT32_MAX;
    _exit(1);
  }
  __ff_copy.process = process;
  process->feedback->style |= process->serving ? 0 : survey.style;
  __ff_fuzzed = 1;
  join(process, survey.own_path);
  bool forks_later = survey.style & (FF_STYLE_MAIN | FF_STYLE_HARNESS | FF_STYLE_DEFERRED);
  if (!forks_later && !process->serving) ff_stay_loaded(survey.own_path);
  if (!forks_later || process->control->fork_early) ff_serve(0);
}

static void unload(void) {
  if (!__ff_copy.process) return;
  if (__ff_copy.collect) __ff_copy.collect();
  for (struct ff_copy **link = &__ff_copy.process->copies; *link; link = &(*link)->next)
    if (*link == &__ff_copy) {
      *link = __ff_copy.next;
      return;
    }
}

/* After the sanitizers' start-up, and before the module's own constructors. */
__attribute__((used, section(".init_array.00002"))) static void (*run_load)(void) = load;
__attribute__((used, section(".fini_array.00002"))) static void (*run_unload)(void) = unload;
