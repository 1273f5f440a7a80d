/* The shared memory between the fuzzer and a target. Both sides read this header.
 *
 * The fuzzer creates one anonymous, sparse region and owns it; the target maps it from the descriptor that
 * FF_DESCRIPTOR_VARIABLE names, then closes that. All signalling is by futex, so a target may close every
 * descriptor. A target can scribble on whatever it can write, so the fuzzer bounds each value that it reads.
 *
 * Three processes take part. The *server* is the target stopped at its fork point. It forks a *runner*, which
 * works through batches and tests each input for novelty. For each input, a plain program's runner either
 * restores a snapshot and calls main, or forks again. */
#ifndef FF_PROTOCOL_H
#define FF_PROTOCOL_H

#include <linux/futex.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../native/fuzzer_mutate.h"
#include "sites.h"

#define FF_DESCRIPTOR_VARIABLE "FUZZER_SHARED_FD"
/* Sent to the server, which alone can be sure of its runner's process number. */
#define FF_END_RUNNER_SIGNAL SIGUSR1

/* cffi: begin */
#define FF_PROTOCOL 3
#define FF_MAX_EDGES 8388608
#define FF_MAX_SITES 4194304
#define FF_MAX_MODULES 256
#define FF_MAX_BATCH 256
#define FF_MAX_INPUT 67108864
#define FF_MAX_RECORDS 65536
#define FF_MAX_BYTE_RECORDS 8192
#define FF_OPERAND_BYTES 64
#define FF_MAX_FRAMES 64
#define FF_LEAK_CLASSES 64
#define FF_FARTHEST_ROOM 131072

enum ff_style {
  FF_STYLE_HARNESS = 1,  /* our driver calls a libFuzzer harness */
  FF_STYLE_LOOP = 2,     /* __AFL_LOOP */
  FF_STYLE_DEFERRED = 4, /* __AFL_INIT */
  FF_STYLE_BUFFER = 8,   /* __AFL_FUZZ_TESTCASE_BUF */
  FF_STYLE_MAIN = 16,    /* the fork point is at the start of main */

  FF_STYLE_MUTATOR = 32,   /* LLVMFuzzerCustomMutator */
  FF_STYLE_CROSS_OVER = 64 /* LLVMFuzzerCustomCrossOver */
};

/* Why snapshot mode is refused; a positive reason is the number of a system call. */
enum ff_refusal {
  FF_REFUSED_SANITIZER = -1,
  FF_REFUSED_MEMORY = -2,
  FF_REFUSED_GUARD = -3,
  FF_REFUSED_HEAP = -4,
  FF_REFUSED_CONSTRUCTORS = -5
};

/* Why a runner handed a batch back. */
enum ff_stop { FF_STOP_END, FF_STOP_INSPECT, FF_STOP_HALTED };

/* Which inputs of a batch are handed back: those with something new, each with its maps untouched, or none.
 */
enum ff_inspect { FF_INSPECT_NEW, FF_INSPECT_ALL, FF_INSPECT_NONE };

struct ff_frame {
  uint32_t module; /* an index into the table of modules; FF_MAX_MODULES for code that is not instrumented */
  uint32_t offset;
};

/* A crash, or a harness's exit, as the failing process saw it. */
struct ff_fault {
  char kind[40];   /* AddressSanitizer's name for it, or ours; empty if nothing was recorded */
  uint8_t signal;  /* 0 for an exit */
  uint8_t handled; /* the program's own handler was called, and has not returned */
  uint8_t writes;
  uint8_t depth;
  struct ff_frame frames[FF_MAX_FRAMES]; /* innermost first */
};

/* The kinds of instrumentation. All but the first are SanitizerCoverage's or libFuzzer's, and have no graph:
 * if such a module has edges, its last counters stand for them. */
enum ff_module_kind {
  FF_MODULE_PASS,
  FF_MODULE_COUNTERS,       /* inline-8bit-counters */
  FF_MODULE_FLAGS,          /* inline-bool-flag */
  FF_MODULE_GUARDS,         /* trace-pc-guard */
  FF_MODULE_BLOCKS,         /* trace-pc */
  FF_MODULE_EXTRA_COUNTERS, /* __libfuzzer_extra_counters */
  FF_MODULE_HOOKS           /* trace-cmp and indirect-calls */
};

/* One kind of instrumentation in an executable or shared library, and its share of each map. The table
 * outlives the target's processes. */
struct ff_module {
  uint32_t first_counter, first_edge, first_site;
  uint32_t counters, edges, sites;
  uint32_t kind; /* an ff_module_kind */
  char path[4068];
};

/* One comparison as the trace variant saw it. For bytes, `left` is an index into ff_shared.byte_records. */
struct ff_record {
  uint32_t site;
  uint32_t turn; /* the site's budget before this record: pairs up the records of two runs on one path */
  uint64_t left, right;
};

struct ff_byte_record {
  uint8_t left_size, right_size;
  uint8_t left[FF_OPERAND_BYTES], right[FF_OPERAND_BYTES];
};
/* cffi: end */

/* A distance bound with this value makes its comparison find the operands equal. */
#define FF_CMP_BYPASS UINT64_MAX

struct ff_slot {
  uint32_t offset, size;
};

/* Written by the fuzzer; read-only in the target. */
struct ff_control {
  uint32_t protocol;
  uint32_t fork_early; /* fork before constructors and initialisers, which start threads */
  uint32_t max_input;
  char input_path[4096]; /* empty: standard input */

  uint32_t spawns;   /* futex: the server forks a runner whenever this differs from `deaths` */
  uint32_t requests; /* futex: the runner starts a batch whenever this differs from `served` */
  uint32_t count, variant;
  uint32_t start_variant;  /* the one that runs before the first input */
  uint32_t inspect;        /* an ff_inspect */
  uint32_t halt;           /* hand the batch back at the next input */
  uint32_t bounds_version; /* changes whenever the fuzzer has written a distance bound */
  uint32_t mutate_seed;    /* not 0: pass each input through the harness's own mutator first */
  uint32_t mutate_limit;
  uint32_t only_ascii;   /* what that mutator makes is turned into ASCII */
  struct ff_hints hints; /* for LLVMFuzzerMutate; they change only with `mutate_seed` */
  struct ff_slot slots[FF_MAX_BATCH];
  char input_folder[256]; /* not empty: a folder in memory that the server removes if the fuzzer is killed */
  uint32_t snapshot_mode; /* a plain program may use snapshot mode */
  uint32_t count_allocations;
  uint32_t hash_patterns; /* fill in `patterns` */
  uint32_t warm_up;       /* a harness's server runs `warm_up_input` once, before it forks its next runner */
  uint32_t warm_up_size;
  /* By `unfreed`: how many more inputs that leave that many blocks allocated are to be handed back. */
  uint8_t wanted_leaks[FF_LEAK_CLASSES];

  _Alignas(4096) uint8_t runner_seen[FF_MAX_EDGES]; /* for each counter, the hit-count buckets seen so far */
  uint8_t arena[2 * FF_MAX_INPUT];
  uint8_t warm_up_input[FF_MAX_INPUT];
};

/* Written by the target. */
struct ff_feedback {
  uint32_t protocol;  /* these two stay first in every version, so that a mismatch can be named */
  uint32_t events;    /* futex: changes on hello, on a batch handed back and on a death */
  int32_t server_pid; /* not 0: the server is ready */
  uint32_t style, threads, overflow;
  uint32_t served, stop;
  uint32_t cursor;  /* the input that is running, or the next one */
  uint32_t running; /* whether input `cursor` has started */
  uint32_t deaths;
  int32_t status, forwarded_status; /* as from waitpid: the runner's, and that of a program it forked */
  int32_t runner_pid, program_pid;
  int32_t delivery_errno; /* the input file could not be written */
  uint8_t closer, rejected, out_of_memory;
  uint8_t unfreed;           /* the last input's allocations less its frees, held below FF_LEAK_CLASSES */
  uint8_t failed_allocation; /* the input asked for more memory than any machine has, and ran on */
  uint8_t ran_program;       /* an input has started another program */
  uint8_t wrote_input;       /* a harness has written to its const input */
  uint8_t coverage_paused;   /* the running input's maps are in `paused_counters` and `paused_edges` */
  struct ff_fault fault;
  uint32_t record_count, byte_record_count, mutated_size;
  uint64_t lowest_stack, highest_stack; /* of the comparisons in the last trace */
  uint32_t traces_faults;               /* fault sites write records too */
  uint32_t patterns[FF_MAX_BATCH];      /* for each input, a hash of which counters it hit */
  uint32_t module_count, counter_count, edge_count, site_count;
  struct ff_module modules[FF_MAX_MODULES];
  int32_t snapshot_refusal;

  _Alignas(4096) uint8_t counters[FF_MAX_EDGES];
  uint8_t edges[FF_MAX_EDGES];
  uint64_t distance_bounds[FF_MAX_SITES];
  uint8_t budgets[FF_MAX_SITES];        /* how many more records each site may write */
  uint32_t fault_records[FF_MAX_SITES]; /* a fault site's one record, if the record there is that site's */
  struct ff_record records[FF_MAX_RECORDS];
  struct ff_byte_record byte_records[FF_MAX_BYTE_RECORDS];
  uint8_t mutated[FF_MAX_INPUT];       /* what the harness's own mutator made of the running input */
  uint32_t edge_offsets[FF_MAX_EDGES]; /* in a module with no graph: where each edge's code is, or 0 */
  uint8_t paused_counters[FF_MAX_EDGES], paused_edges[FF_MAX_EDGES];
};

struct ff_shared {
  union { /* padded, so that `orders` starts a page whatever the page size */
    struct ff_feedback feedback;
    char whole_pages[(sizeof(struct ff_feedback) + 65535) / 65536 * 65536];
  };
  struct ff_control control;
};

static inline uint32_t ff_load(const uint32_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

static inline void ff_wait(const uint32_t *word, uint32_t seen, const struct timespec *limit) {
  syscall(SYS_futex, word, FUTEX_WAIT, seen, limit, 0, 0);
}

static inline void ff_signal(uint32_t *word) {
  __atomic_add_fetch(word, 1, __ATOMIC_RELEASE);
  syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, 0, 0, 0);
}

#endif
