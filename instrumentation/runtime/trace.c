/* The trace variant's hooks: append a comparison's operands to the shared log. */
#include <sys/uio.h>

#include "runtime.h"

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
  if (!feedback->budgets[site]) return;
  struct ff_record *record = new_record(feedback, site);
  if (record) record->left = left, record->right = right;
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
