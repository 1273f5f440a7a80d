/* The trace variant's hooks: append a comparison's operands to the shared log. */
#include <sys/uio.h>

#include "runtime.h"

FF_OPTIONAL void __asan_get_shadow_mapping(size_t *scale, size_t *offset);

/* Threads may race here. That corrupts a record at worst, since each index is checked after it is read. */
static struct ff_record *new_record(struct ff_feedback *feedback, uint32_t site) {
  uint32_t index = ff_load(&feedback->record_count);
  if (index >= FF_MAX_RECORDS) return NULL;
  feedback->record_count = index + 1;
  feedback->records[index] = (struct ff_record){.site = site, .turn = feedback->budgets[site]--};
  return &feedback->records[index];
}

void __ff_trace_numbers(const struct ff_function *function, uint32_t local_site, uint64_t left,
                        uint64_t right) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  uint32_t site = function->first_site + local_site;
  uintptr_t stack = (uintptr_t)__builtin_frame_address(0);
  if (stack < feedback->lowest_stack) feedback->lowest_stack = stack;
  if (stack > feedback->highest_stack) feedback->highest_stack = stack;
  if (!feedback->budgets[site]) return;
  struct ff_record *record = new_record(feedback, site);
  if (record) record->left = left, record->right = right;
}

/* How many elements fit from `address` up to the next byte that AddressSanitizer has poisoned. If that is
 * about a thousand times further than `index` has come, it gives up and returns FF_FARTHEST_ROOM. */
static uint64_t room_at(uintptr_t address, uint64_t index, uint32_t stride) {
  static size_t scale, offset;
  if (!scale && __asan_get_shadow_mapping) __asan_get_shadow_mapping(&scale, &offset);
  if (!scale) return FF_FARTHEST_ROOM;
  const int8_t *first = (const int8_t *)(address >> scale) + offset, *at = first;
  uint64_t wanted = (index + 1) * stride << 10;
  const int8_t *end = first + ((wanted < FF_FARTHEST_ROOM ? wanted : FF_FARTHEST_ROOM) >> scale);
  for (uint64_t words[4]; at + sizeof words <= end; at += sizeof words) {
    __builtin_memcpy(words, at, sizeof words);
    if (words[0] | words[1] | words[2] | words[3]) break;
  }
  while (at < end && !*at) at++;
  uintptr_t valid_end = ((address >> scale) + (at - first)) << scale;
  if (at == end) return FF_FARTHEST_ROOM;
  valid_end += *at > 0 ? *at : 0;
  return valid_end > address ? (valid_end - address) / stride : 0;
}

/* A fault site keeps one record: the largest value of the run, or the divisor that is nearest to 0. With a
 * stride, `limit` is the address of the buffer. */
void __ff_trace_fault(const struct ff_function *function, uint32_t local_site, uint64_t value, uint64_t limit,
                      uint32_t stride, enum ff_fault_form form) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  uint32_t site = function->first_site + local_site;
  if (!feedback->traces_faults || !feedback->budgets[site]) return;
  if (form == FF_FAULT_STRING) {
    const volatile char *text = (const char *)value;
    for (value = 0; text[value];) value++;
  }
  /* A negative index is mostly from a pointer into the middle, and its base may be anywhere. */
  if (stride && value > FF_FARTHEST_ROOM) return;
  uint32_t index = feedback->fault_records[site];
  struct ff_record *record = &feedback->records[index % FF_MAX_RECORDS];
  if (index < feedback->record_count && record->site == site) {
    if (form == FF_FAULT_ZERO ? value >= record->left : value <= record->left) return;
  } else if ((record = new_record(feedback, site))) {
    feedback->fault_records[site] = record - feedback->records;
    feedback->budgets[site]++;
  } else {
    return;
  }
  /* A loop mostly stays in one buffer, whose room is then looked up again only when the value has doubled. */
  static uintptr_t buffers[256];
  bool same_room =
      buffers[site % 256] == limit && value < record->right && (value ^ record->left) < record->left;
  buffers[site % 256] = limit, record->left = value;
  if (!stride || !same_room) record->right = stride ? room_at(limit, value, stride) : limit;
}

/* Copies an operand, without leaving the page where it starts unless the comparison itself would. */
static uint8_t copy_operand(uint8_t *to, const volatile uint8_t *from, uint64_t limit,
                            enum ff_site_kind kind) {
  uint64_t size = 0, in_page = 4096 - (uintptr_t)from % 4096;
  if (limit > FF_OPERAND_BYTES) limit = FF_OPERAND_BYTES;
  if (kind != FF_SITE_MEMORY && limit > in_page) limit = in_page;
  if (kind == FF_SITE_GUESSED) {
    struct iovec local = {to, limit}, remote = {(void *)from, limit};
    if (syscall(SYS_process_vm_readv, (long)getpid(), &local, 1L, &remote, 1L, 0L) != (long)limit) return 0;
    from = to;
  }
  for (; size < limit && (kind == FF_SITE_MEMORY || from[size]); size++) to[size] = from[size];
  return size;
}

void __ff_trace_bytes(const struct ff_function *function, uint32_t local_site, const uint8_t *left,
                      const uint8_t *right, uint64_t limit, enum ff_site_kind kind) {
  struct ff_feedback *feedback = __ff_copy.process->feedback;
  uint32_t site = function->first_site + local_site, index = ff_load(&feedback->byte_record_count);
  if (!feedback->budgets[site] || index >= FF_MAX_BYTE_RECORDS || !left || !right) return;
  struct ff_record *record = new_record(feedback, site);
  if (!record) return;
  record->left = index;
  feedback->byte_record_count = index + 1;
  struct ff_byte_record *bytes = &feedback->byte_records[index];
  bytes->left_size = copy_operand(bytes->left, left, limit, kind);
  bytes->right_size = copy_operand(bytes->right, right, limit, kind);
}
