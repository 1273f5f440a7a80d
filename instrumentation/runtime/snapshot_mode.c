#include "snapshot_mode.h"

#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>

FF_OPTIONAL void __sanitizer_set_death_callback(void (*callback)(void));

static struct reentry {
  struct ff_snapshot snapshot;
  jmp_buf after_exit;
  bool in_main;
  uint32_t saved_gates, saved_variant;
} *reentry;

static int argument_count;
static char **arguments;

static void note_arguments(int count, char **values) { argument_count = count, arguments = values; }
__attribute__((used, section(".init_array"))) static void (*run_note_arguments)(int,
                                                                                char **) = note_arguments;

_Noreturn void ff_refuse_reentry(int reason) {
  struct ff_reports *reports = __ff_copy.process->reports;
  reports->reentry_refusal = reason;
  reports->running = 0;
  ff_really_exit(0);
}

/* By now the program's exit handlers and destructors have run, as they would have in a process of its own. */
static void on_program_exit(void) {
  if (!reentry->in_main) ff_really_exit(1);
  _longjmp(reentry->after_exit, 1);
}

static void restore(struct ff_process *process) {
  struct ff_process progress = *process;
  ff_guard_undo();
  ff_snapshot_copy(&reentry->snapshot, false);
  progress.copies = process->copies; /* the destructors emptied the list */
  *process = progress;
}

void ff_reenter_for_each_input(struct ff_process *process, ff_main *main_function) {
  if (!process->orders->reenter || process->reports->reentry_refusal || process->style & FF_STYLE_BUFFER)
    return;
  if (__sanitizer_set_death_callback) ff_refuse_reentry(FF_REFUSED_SANITIZER);
  reentry = mmap(NULL, sizeof *reentry, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (reentry == MAP_FAILED || !arguments || !ff_snapshot_plan(&reentry->snapshot))
    ff_refuse_reentry(FF_REFUSED_MEMORY);
  if (!ff_guard_start(on_program_exit)) ff_refuse_reentry(FF_REFUSED_GUARD);

  reentry->saved_variant = UINT32_MAX;
  if (_setjmp(reentry->after_exit)) {
    reentry->in_main = false;
    restore(process);
  }
  ff_next_input(process);
  ff_deliver_input(process);
  /* Gates and the variant are globals too, so a batch that changes them needs a new snapshot. */
  if (reentry->saved_gates != process->gates_version || reentry->saved_variant != process->orders->variant) {
    reentry->saved_gates = process->gates_version, reentry->saved_variant = process->orders->variant;
    ff_snapshot_copy(&reentry->snapshot, true);
  }
  reentry->in_main = true;
  exit(main_function(argument_count, arguments, environ));
}
