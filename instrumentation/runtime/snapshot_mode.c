#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "asan_snapshot.h"

FF_OPTIONAL size_t __sanitizer_get_heap_size(void); /* in each sanitizer that replaces malloc */

static struct loop {
  struct ff_snapshot snapshot;
  jmp_buf after_exit;
  bool in_main, coverage_off;
  uint32_t saved_bounds, saved_variant;
} *loop;

static int argument_count;
static char **arguments;

static void note_arguments(int count, char **values) { argument_count = count, arguments = values; }
__attribute__((used,
               section(".init_array.00001"))) static void (*run_note_arguments)(int,
                                                                                char **) = note_arguments;

_Noreturn void ff_refuse_snapshot_mode(int reason) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  feedback->snapshot_refusal = reason;
  feedback->running = 0;
  ff_really_exit(0);
}

/* By now the program's exit handlers and destructors have run, as they would have in a process of its own. */
_Noreturn void ff_end_snapshot_run(void) {
  if (!loop->in_main) ff_really_exit(1);
  ff_collect(__ff_copy.process);
  _longjmp(loop->after_exit, 1);
}

static void restore(struct ff_process *process) {
  struct ff_process progress = *process;
  progress.coverage_off = loop->coverage_off;
  ff_guard_undo();
  if (ff_under_asan()) ff_asan_undo();
  ff_snapshot_copy(&loop->snapshot, false);
  progress.copies = process->copies; /* the destructors emptied the list */
  *process = progress;
}

void ff_snapshot_loop(struct ff_process *process, ff_main *main_function) {
  if (!process->control->snapshot_mode || process->feedback->snapshot_refusal ||
      process->style & FF_STYLE_BUFFER)
    return;
  if (__sanitizer_get_heap_size && !ff_under_asan()) ff_refuse_snapshot_mode(FF_REFUSED_SANITIZER);
  loop = ff_map_apart(sizeof *loop, MAP_SHARED | MAP_ANONYMOUS, -1);
  if (loop == MAP_FAILED || !arguments || !ff_snapshot_plan(&loop->snapshot, ff_under_asan()))
    ff_refuse_snapshot_mode(FF_REFUSED_MEMORY);
  if (!ff_guard_start()) ff_refuse_snapshot_mode(FF_REFUSED_GUARD);

  loop->saved_variant = UINT32_MAX, loop->coverage_off = process->coverage_off;
  if (_setjmp(loop->after_exit)) {
    loop->in_main = false;
    restore(process);
  }
  ff_next_input(process);
  ff_deliver_input(process);
  /* Distance bounds and the variant are globals too, so a batch that changes them needs a new snapshot. */
  if (loop->saved_bounds != process->bounds_version || loop->saved_variant != process->control->variant) {
    loop->saved_bounds = process->bounds_version, loop->saved_variant = process->control->variant;
    ff_snapshot_copy(&loop->snapshot, true);
  }
  loop->in_main = true;
  exit(main_function(argument_count, arguments, environ));
}
