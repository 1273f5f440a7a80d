/* The plugin host: loads one plugin and fills batches on request. See host.h for who owns what. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "fuzzer_mutate.h"
#include "host.h"

/* Wide enough that a write at a wild offset from the input is still caught. */
#define GUARD_BYTES ((size_t)1 << 20)

static size_t capacity, batch_bytes, max_records, max_operands, page_bytes;
static const uint8_t *input;
static uint32_t *record_sizes;
static uint8_t *packed;
static frontier_operands *operands;
static uint8_t *work_pages, *work;
static size_t work_pages_bytes;
static size_t work_used; /* the work buffer is zero from here on */

static uint64_t random_state;
static frontier_context context;

/* What a crash report says; NULL outside the plugin's two functions. */
static const char *volatile running;
static volatile size_t running_size;

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(STDERR_FILENO, "\n");
  vdprintf(STDERR_FILENO, format, arguments);
  va_end(arguments);
  _exit(EXIT_EXPLAINED);
}

/* Formatting is not safe in a handler, but the worst outcome is the timeout that any plugin can cause. */
static void report_crash(int number, siginfo_t *info, void *unused) {
  (void)unused;
  uintptr_t address = (uintptr_t)info->si_addr, start = (uintptr_t)work;
  const char *name = number == SIGSEGV   ? "SIGSEGV"
                     : number == SIGABRT ? "SIGABRT"
                     : number == SIGFPE  ? "SIGFPE"
                     : number == SIGBUS  ? "SIGBUS"
                     : number == SIGILL  ? "SIGILL"
                                         : "SIGTRAP";
  const char *cause = "";
  if (number == SIGSEGV && address - start < work_pages_bytes + GUARD_BYTES) {
    cause = ": it went past the capacity of the buffer";
  } else if (number == SIGSEGV && start - address < GUARD_BYTES) {
    cause = ": it went before the start of the buffer";
  } else if (errno == ENOMEM) {
    cause = ": it ran out of memory";
  } else if (number == SIGFPE) {
    cause = ": a division or remainder by zero";
  }
  if (!running) fail("crashed with %s outside mutate and repair%s", name, cause);
  fail("crashed with %s in %s, on an input of %zu bytes%s", name, running, running_size, cause);
}

static void catch_crashes(void) {
  static char spare_stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  struct sigaction action = {.sa_sigaction = report_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  const int numbers[] = {SIGSEGV, SIGABRT, SIGFPE, SIGBUS, SIGILL, SIGTRAP};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], &action, NULL);
}

static void *map(size_t size, int protection, int flags, int file, size_t offset) {
  void *area = mmap(NULL, size, protection, flags, file, (off_t)offset);
  if (area == MAP_FAILED) fail("cannot be given %zu bytes of memory: %s", size, strerror(errno));
  return area;
}

/* The buffer ends at a guard page, as nearly as malloc's alignment allows, so that an overflow faults. */
static void map_work_buffer(void) {
  work_pages_bytes = (capacity + page_bytes - 1) / page_bytes * page_bytes;
  uint8_t *area = map(work_pages_bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  work_pages = area + GUARD_BYTES;
  if (mprotect(work_pages, work_pages_bytes, PROT_READ | PROT_WRITE)) fail("cannot be given its buffer");
  work = work_pages + (work_pages_bytes - capacity) / 16 * 16;
}

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static size_t mapped_bytes(int statm) {
  char text[32] = {0};
  return pread(statm, text, sizeof text - 1, 0) > 0 ? strtoull(text, NULL, 10) * page_bytes : 0;
}

static void decode_side(uint32_t kind, const uint8_t *bytes, size_t size, uint64_t *integer, double *real) {
  if (kind == FRONTIER_INTEGER) {
    memcpy(integer, bytes, size < sizeof *integer ? size : sizeof *integer);
  } else if (kind == FRONTIER_FLOAT && size == sizeof(double)) {
    memcpy(real, bytes, size);
  } else if (kind == FRONTIER_FLOAT && size == sizeof(float)) {
    float narrow;
    memcpy(&narrow, bytes, size);
    *real = narrow;
  }
}

static void prepare_context(const request *asked) {
  static const uint8_t nothing[16];
  const uint8_t *other = input + asked->data_size, *next = other + asked->other_size;
  /* A plugin that reads the first pair without counting finds an empty one. */
  operands[0] = (frontier_operands){.left = nothing, .right = nothing};
  for (size_t i = 0; i < asked->operand_count; i++) {
    uint32_t head[3];
    memcpy(head, next, sizeof head);
    frontier_operands pair = {.kind = head[0], .left_size = head[1], .right_size = head[2]};
    pair.left = next + sizeof head;
    pair.right = pair.left + pair.left_size;
    next = pair.right + pair.right_size;
    decode_side(pair.kind, pair.left, pair.left_size, &pair.left_int, &pair.left_float);
    decode_side(pair.kind, pair.right, pair.right_size, &pair.right_int, &pair.right_float);
    operands[i] = pair;
  }
  static struct ff_hints hints;
  asked->hints_size == sizeof hints ? memcpy(&hints, next, sizeof hints) : memset(&hints, 0, sizeof hints);
  ff_use_hints(&hints);
  context = (frontier_context){
      .context_size = sizeof context,
      .capacity = capacity,
      .other = other,
      .other_size = asked->other_size,
      .operands = operands,
      .operand_count = asked->operand_count,
      .random_state = &random_state,
  };
}

/* A call's seed depends on the batch's and on its own number, and not on where a time slice ended. */
static void seed_call(uint64_t rng_seed, uint64_t call) {
  random_state = rng_seed;
  random_state = frontier_random(&context) + call;
  random_state = context.seed = frontier_random(&context);
  ff_seed_fuzzer_mutate(~context.seed);
}

static size_t call_plugin(plugin_function function, const char *name, const uint8_t *data, size_t size) {
  memcpy(work, data, size);
  if (work_used > size) memset(work + size, 0, work_used - size);
  running = name;
  running_size = size;
  errno = 0;
  size_t result = function(work, size, &context);
  running = NULL;
  if (result > capacity) {
    fail("returned a size of %zu from %s, past the capacity of %zu bytes", result, name, capacity);
  }
  work_used = result > size ? result : size;
  return result;
}

static void add_record(reply *done, const uint8_t *data, size_t size) {
  uint32_t length = (uint32_t)size;
  record_sizes[done->records++] = length;
  memcpy(packed + done->packed_size, &length, sizeof length);
  memcpy(packed + done->packed_size + sizeof length, data, size);
  done->packed_size += sizeof length + size;
}

/* Returns false when the input area holds no further whole record. */
static bool repair_next(const plugin *loaded, const request *asked, reply *done) {
  uint32_t length;
  size_t left = asked->data_size - done->consumed_size;
  if (left < sizeof length) return false;
  memcpy(&length, input + done->consumed_size, sizeof length);
  if (length > left - sizeof length) return false;
  const uint8_t *data = input + done->consumed_size + sizeof length;
  done->consumed_size += sizeof length + length;

  size_t size = length < capacity ? length : capacity;
  size_t repaired = call_plugin(loaded->repair, "repair", data, size);
  if (repaired) {
    add_record(done, work, repaired);
  } else if (loaded->abi != ABI_AFL) { /* To AFL++, 0 means that the input must not run. */
    add_record(done, data, size);
  }
  return true;
}

static reply fill_batch(const plugin *loaded, const request *asked) {
  prepare_context(asked);
  if (asked->first_call == 0) {
    /* Scratch bytes of an earlier batch must not steer this one, and nor must libc's generators. */
    madvise(work_pages, work_pages_bytes, MADV_DONTNEED);
    work_used = 0;
    seed_call(asked->rng_seed, UINT64_MAX);
    if (loaded->begin_batch) loaded->begin_batch(context.seed);
    srand((unsigned)context.seed);
    srand48((long)context.seed);
  }
  reply done = {0};
  uint64_t deadline_ns = now_ns() + asked->slice_ns;
  /* The output area has room for one more record than batch_bytes, so no call's result is lost. */
  while (done.calls < asked->count && done.records < max_records && done.packed_size < batch_bytes) {
    seed_call(asked->rng_seed, asked->first_call + done.calls);
    if (asked->action == REQUEST_REPAIR) {
      if (!repair_next(loaded, asked, &done)) break;
    } else {
      size_t size = call_plugin(loaded->mutate, "mutate", input, asked->data_size);
      if (size) add_record(&done, work, size);
    }
    done.calls++;
    if (now_ns() >= deadline_ns) break;
  }
  return done;
}

static size_t next_number(char ***arguments) { return strtoull(*++*arguments, NULL, 10); }

int main(int argc, char **argv) {
  if (argc != 12) fail("was started with the wrong arguments");
  const char *library = *++argv;
  int channel = (int)next_number(&argv), shared = (int)next_number(&argv);
  size_t input_bytes = next_number(&argv), output_bytes = next_number(&argv);
  capacity = next_number(&argv);
  batch_bytes = next_number(&argv);
  max_records = next_number(&argv);
  max_operands = next_number(&argv);
  size_t memory_bytes = next_number(&argv);
  bool confined = next_number(&argv);

  page_bytes = (size_t)sysconf(_SC_PAGESIZE);
  input = map(input_bytes, PROT_READ, MAP_SHARED, shared, 0);
  record_sizes = map(output_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, shared, input_bytes);
  packed = (uint8_t *)(record_sizes + max_records);
  close(shared);
  operands = map(max_operands * sizeof *operands, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  map_work_buffer();
  prepare_context(&(request){0});
  int statm = open("/proc/self/statm", O_RDONLY);
  size_t own_bytes = mapped_bytes(statm);
  setvbuf(stdout, NULL, _IOLBF, 0);
  catch_crashes();
  if (confined) restrict_system_calls();

  /* From here on the plugin's code has run, and Python trusts nothing that this process says. */
  plugin loaded = load_plugin(library, capacity);
  greeting hello = {(uint64_t)loaded.abi, loaded.mutate != NULL, loaded.repair != NULL};
  if (write(channel, &hello, sizeof hello) < 0) fail("closed its host's channel");
  request asked;
  while (read(channel, &asked, sizeof asked) == sizeof asked) {
    reply done = fill_batch(&loaded, &asked);
    /* A leak is named well before RLIMIT_AS turns it into a plugin that quietly does nothing. */
    if (mapped_bytes(statm) > own_bytes + memory_bytes) {
      fail("holds more than its %zu MB of memory; it may leak", memory_bytes >> 20);
    }
    if (write(channel, &done, sizeof done) < 0) fail("closed its host's channel");
  }
  if (loaded.end) loaded.end();
  return 0;
}
