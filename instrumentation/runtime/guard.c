/* The seccomp filter of a program in snapshot mode, and the undoing of what it lets through. */
#include "asan_snapshot.h"

#if defined(__x86_64__) && defined(SYS_close_range)
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>

/* These leave nothing in the process but descriptors and heap, which are dealt with after every run. */
static const uint16_t harmless[] = {SYS_read,
                                    SYS_write,
                                    SYS_openat,
                                    SYS_newfstatat,
                                    SYS_lseek,
                                    SYS_pread64,
                                    SYS_pwrite64,
                                    SYS_ftruncate,
                                    SYS_futex,
                                    SYS_open,
                                    SYS_creat,
                                    SYS_fstat,
                                    SYS_stat,
                                    SYS_lstat,
                                    SYS_statx,
                                    SYS_statfs,
                                    SYS_fstatfs,
                                    SYS_readv,
                                    SYS_writev,
                                    SYS_ioctl,
                                    SYS_fcntl,
                                    SYS_dup,
                                    SYS_pipe,
                                    SYS_pipe2,
                                    SYS_poll,
                                    SYS_select,
                                    SYS_pselect6,
                                    SYS_access,
                                    SYS_faccessat,
                                    SYS_getcwd,
                                    SYS_readlink,
                                    SYS_readlinkat,
                                    SYS_getdents64,
                                    SYS_unlink,
                                    SYS_unlinkat,
                                    SYS_rename,
                                    SYS_renameat,
                                    SYS_renameat2,
                                    SYS_mkdir,
                                    SYS_mkdirat,
                                    SYS_rmdir,
                                    SYS_fchmod,
                                    SYS_chmod,
                                    SYS_fchown,
                                    SYS_utimensat,
                                    SYS_fsync,
                                    SYS_fdatasync,
                                    SYS_fadvise64,
                                    SYS_flock,
                                    SYS_brk,
                                    SYS_mincore,
                                    SYS_madvise,
                                    SYS_getpid,
                                    SYS_getppid,
                                    SYS_gettid,
                                    SYS_getuid,
                                    SYS_geteuid,
                                    SYS_getgid,
                                    SYS_getegid,
                                    SYS_uname,
                                    SYS_sysinfo,
                                    SYS_getrandom,
                                    SYS_getrusage,
                                    SYS_times,
                                    SYS_time,
                                    SYS_gettimeofday,
                                    SYS_clock_gettime,
                                    SYS_clock_getres,
                                    SYS_nanosleep,
                                    SYS_clock_nanosleep,
                                    SYS_sched_yield,
                                    SYS_sched_getaffinity,
                                    SYS_tgkill,
                                    SYS_rt_sigreturn,
                                    SYS_process_vm_readv,
                                    SYS_faccessat2,
                                    SYS_ppoll,
                                    SYS_preadv,
                                    SYS_pwritev,
                                    SYS_sendfile,
                                    SYS_copy_file_range,
                                    SYS_truncate,
                                    SYS_fallocate,
                                    SYS_link,
                                    SYS_linkat,
                                    SYS_symlink,
                                    SYS_symlinkat,
                                    SYS_fchmodat,
                                    SYS_chown,
                                    SYS_lchown,
                                    SYS_fchownat,
                                    SYS_utime,
                                    SYS_utimes,
                                    SYS_getxattr,
                                    SYS_lgetxattr,
                                    SYS_fgetxattr,
                                    SYS_msync,
                                    SYS_memfd_create,
                                    SYS_socket,
                                    SYS_connect,
                                    SYS_getgroups,
                                    SYS_getresuid,
                                    SYS_getresgid,
                                    SYS_getpgrp,
                                    SYS_getpgid,
                                    SYS_getsid,
                                    SYS_getpriority,
                                    SYS_getrlimit,
                                    SYS_getcpu,
                                    SYS_getitimer};

/* Copies of the standard descriptors, and then the current folder, are kept from FIRST_KEPT on. */
enum { FIRST_OWN_DESCRIPTOR = 3, FIRST_KEPT = 1000, KEPT_FOLDER = FIRST_KEPT + 3 };

struct kernel_action {
  uint64_t handler, flags, restorer, mask;
};

static struct guard {
  struct {
    uint64_t start, size;
  } mappings[FF_MAX_MAPPINGS];
  size_t mapping_count;
  uint64_t changed_signals, mask;
  bool mask_changed;
  struct kernel_action actions[65];
  struct rlimit limits[RLIM_NLIMITS];
  stack_t signal_stack;
  long file_mask;
  struct {
    uint32_t descriptors, limits, timers; /* a bit for each */
    bool folder, file_mask, signal_stack;
  } changed;
} *guard;

/* The one instruction from which the filter allows any call. */
extern const char ff_after_free_call[] __attribute__((visibility("hidden")));
long ff_free_call(long a, long b, long c, long d, long e, long f, long number);
__asm__(
    ".pushsection .text\n.hidden ff_free_call, ff_after_free_call\n.globl ff_free_call, ff_after_free_call\n"
    "ff_free_call: mov %rcx, %r10\nmov 8(%rsp), %rax\nsyscall\nff_after_free_call: ret\n.popsection");

static const uint64_t our_signal = 1ull << (SIGSYS - 1);

/* The mapping of this run that holds the range, or -1. */
static long own_mapping(uint64_t start, uint64_t size) {
  for (size_t index = 0; index < guard->mapping_count; index++)
    if (start >= guard->mappings[index].start &&
        start + size <= guard->mappings[index].start + guard->mappings[index].size)
      return index;
  return -1;
}

static uint64_t whole_pages(uint64_t size) { return (size + 4095) & ~4095ull; }

static long change_mappings(long number, const long *a) {
  /* The sanitizer would keep what it learns of a library, and the loader's records are not restored. */
  if (number == SYS_mmap && a[2] & PROT_EXEC && ff_under_asan()) ff_refuse_snapshot_mode(number);
  long own = own_mapping(a[0], a[1]);
  bool makes = number == SYS_mmap && !(a[3] & MAP_FIXED);
  if (makes ? guard->mapping_count == FF_MAX_MAPPINGS : own < 0) ff_refuse_snapshot_mode(number);
  long result = ff_free_call(a[0], a[1], a[2], a[3], a[4], a[5], number);
  if (result < 0) return result;
  if (makes) own = guard->mapping_count++;
  if (makes || number == SYS_mremap) {
    guard->mappings[own].start = result;
    guard->mappings[own].size = whole_pages(makes ? a[1] : a[2]);
  } else if (number == SYS_munmap && guard->mappings[own].size == whole_pages(a[1])) {
    guard->mappings[own] = guard->mappings[--guard->mapping_count];
  }
  return result;
}

static long change_action(const long *a) {
  if (a[0] < 1 || a[0] > 64) return -EINVAL;
  if (!a[1] || a[0] == SIGSYS) return ff_free_call(a[0], 0, a[2], a[3], 0, 0, SYS_rt_sigaction);
  uint64_t bit = 1ull << (a[0] - 1);
  if (!(guard->changed_signals & bit))
    ff_free_call(a[0], 0, (long)&guard->actions[a[0]], 8, 0, 0, SYS_rt_sigaction);
  guard->changed_signals |= bit;
  struct kernel_action action = *(const struct kernel_action *)a[1];
  action.mask &= ~our_signal;
  return ff_free_call(a[0], (long)&action, a[2], a[3], 0, 0, SYS_rt_sigaction);
}

/* The mask in `context` is the one that takes effect when this handler returns. */
static long change_mask(const long *a, ucontext_t *context) {
  uint64_t *mask = (uint64_t *)&context->uc_sigmask, old = *mask, given = a[1] ? *(const uint64_t *)a[1] : 0;
  if (a[1])
    *mask = (a[0] == SIG_BLOCK ? old | given : a[0] == SIG_UNBLOCK ? old & ~given : given) & ~our_signal;
  if (a[2]) *(uint64_t *)a[2] = old;
  guard->mask_changed |= *mask != old;
  return 0;
}

static long pass_on(long number, const long *a) {
  return ff_free_call(a[0], a[1], a[2], a[3], a[4], a[5], number);
}

/* For a call that closes or replaces `descriptor`. */
static long change_descriptor(long number, const long *a, uint32_t descriptor) {
  if (descriptor >= FIRST_KEPT && descriptor <= KEPT_FOLDER) {
    if (number == SYS_close) return -EBADF;
    ff_refuse_snapshot_mode(number);
  }
  if (descriptor < FIRST_OWN_DESCRIPTOR) guard->changed.descriptors |= 1 << descriptor;
  return pass_on(number, a);
}

static long change_limit(const long *a) {
  const struct rlimit *wanted = (const struct rlimit *)a[2];
  uint32_t which = a[1];
  if (!wanted || which >= RLIM_NLIMITS) return pass_on(SYS_prlimit64, a);
  if (!(guard->changed.limits & 1 << which))
    ff_free_call(0, which, 0, (long)&guard->limits[which], 0, 0, SYS_prlimit64);
  /* A hard limit cannot be raised again, and processor time adds up over the runs. */
  if (a[0] || wanted->rlim_max < guard->limits[which].rlim_max || which == RLIMIT_CPU)
    ff_refuse_snapshot_mode(SYS_prlimit64);
  guard->changed.limits |= 1 << which;
  return pass_on(SYS_prlimit64, a);
}

/* As with the mask, it is the one in `context` that lasts. */
static long change_signal_stack(const long *a, ucontext_t *context) {
  long result = pass_on(SYS_sigaltstack, a);
  if (a[0] && !result) context->uc_stack = *(const stack_t *)a[0], guard->changed.signal_stack = true;
  return result;
}

static long emulate(long number, const long *a, ucontext_t *context) {
  switch (number) {
    case SYS_exit:
    case SYS_exit_group:
      guard->mask_changed |= *(uint64_t *)&context->uc_sigmask != guard->mask;
      ff_end_snapshot_run();
    case SYS_close:
      return change_descriptor(number, a, a[0]);
    case SYS_dup2:
    case SYS_dup3:
      return change_descriptor(number, a, a[1]);
    case SYS_chdir:
    case SYS_fchdir:
      return guard->changed.folder = true, pass_on(number, a);
    case SYS_umask:
      return guard->changed.file_mask = true, pass_on(number, a);
    case SYS_alarm:
    case SYS_setitimer:
      guard->changed.timers |= 1 << (number == SYS_alarm ? ITIMER_REAL : a[0] & 3);
      return pass_on(number, a);
    case SYS_sigaltstack:
      return change_signal_stack(a, context);
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
      return ff_is_asan_code(context->uc_mcontext.gregs[REG_RIP]) ? pass_on(number, a)
                                                                  : change_mappings(number, a);
    case SYS_rt_sigaction:
      return change_action(a);
    case SYS_rt_sigprocmask:
      return change_mask(a, context);
    case SYS_prlimit64:
      return change_limit(a);
    case SYS_prctl: /* our own fault handler's, and a sanitizer's naming of its mappings */
      if (a[0] == PR_SET_DUMPABLE || a[0] == PR_SET_VMA) return pass_on(number, a);
  }
  ff_refuse_snapshot_mode(number);
}

static void on_trap(int signal_number, siginfo_t *details, void *context) {
  (void)signal_number;
  greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
  const long arguments[] = {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9]};
  r[REG_RAX] = emulate(details->si_syscall, arguments, context);
}

#define LOAD(field, offset) \
  (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + (offset))
#define JUMP(test, value, if_so, if_not) \
  (struct sock_filter) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, if_so, if_not)
#define RETURN(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)

static bool install_filter(void) {
  enum { HARMLESS = sizeof harmless / sizeof *harmless, REST = 10 };
  struct sock_filter code[1 + HARMLESS + REST], *next = code;
  *next++ = LOAD(nr, 0);
  for (unsigned index = 0; index < HARMLESS; index++)
    *next++ = JUMP(BPF_JEQ, harmless[index], HARMLESS - index + REST - 2, 0);
  *next++ = JUMP(BPF_JEQ, SYS_close, 0, 3);
  *next++ = LOAD(args, 0);
  *next++ = JUMP(BPF_JGE, FIRST_KEPT, 1, 0);
  *next++ = JUMP(BPF_JGE, FIRST_OWN_DESCRIPTOR, 5, 0);
  *next++ = LOAD(instruction_pointer, 0);
  *next++ = JUMP(BPF_JEQ, (uint32_t)(uintptr_t)ff_after_free_call, 0, 2);
  *next++ = LOAD(instruction_pointer, 4);
  *next++ = JUMP(BPF_JEQ, (uintptr_t)ff_after_free_call >> 32, 1, 0);
  *next++ = RETURN(SECCOMP_RET_TRAP);
  *next++ = RETURN(SECCOMP_RET_ALLOW);
  struct sock_fprog program = {next - code, code};
  return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
         !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
}

bool ff_guard_start(void) {
  guard = ff_map_apart(sizeof *guard, MAP_SHARED | MAP_ANONYMOUS, -1);
  /* Only the standard descriptors may be open: another's offset would carry over from run to run. */
  for (int descriptor = FIRST_OWN_DESCRIPTOR; descriptor < 64; descriptor++)
    if (fcntl(descriptor, F_GETFD) >= 0) return false;
  if (guard == MAP_FAILED || syscall(SYS_close_range, FIRST_KEPT, ~0u, 0)) return false;
  if (open(".", O_PATH) != FIRST_OWN_DESCRIPTOR) return false;
  for (int descriptor = 0; descriptor <= FIRST_OWN_DESCRIPTOR; descriptor++)
    if (dup3(descriptor, FIRST_KEPT + descriptor, O_CLOEXEC) < 0) return false;
  close(FIRST_OWN_DESCRIPTOR);
  syscall(SYS_umask, guard->file_mask = syscall(SYS_umask, 0));
  syscall(SYS_sigaltstack, NULL, &guard->signal_stack);
  ff_free_call(SIG_UNBLOCK, (long)&our_signal, 0, 8, 0, 0, SYS_rt_sigprocmask);
  ff_free_call(SIG_BLOCK, 0, (long)&guard->mask, 8, 0, 0, SYS_rt_sigprocmask);
  struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER};
  return !sigaction(SIGSYS, &action, NULL) && install_filter();
}

static void undo_settings(void) {
  static const struct itimerval stopped;
  for (long which = 0; which < RLIM_NLIMITS; which++) {
    if (guard->changed.timers >> which & 1) ff_free_call(which, (long)&stopped, 0, 0, 0, 0, SYS_setitimer);
    if (guard->changed.limits >> which & 1)
      ff_free_call(0, which, (long)&guard->limits[which], 0, 0, 0, SYS_prlimit64);
  }
  for (long descriptor = 0; descriptor < FIRST_OWN_DESCRIPTOR; descriptor++)
    if (guard->changed.descriptors >> descriptor & 1)
      ff_free_call(FIRST_KEPT + descriptor, descriptor, 0, 0, 0, 0, SYS_dup2);
  if (guard->changed.folder) ff_free_call(KEPT_FOLDER, 0, 0, 0, 0, 0, SYS_fchdir);
  if (guard->changed.file_mask) ff_free_call(guard->file_mask, 0, 0, 0, 0, 0, SYS_umask);
  if (guard->changed.signal_stack) ff_free_call((long)&guard->signal_stack, 0, 0, 0, 0, 0, SYS_sigaltstack);
  guard->changed = (__typeof__(guard->changed)){0};
}

void ff_guard_undo(void) {
  undo_settings();
  ff_free_call(FIRST_OWN_DESCRIPTOR, FIRST_KEPT - 1, 0, 0, 0, 0, SYS_close_range);
  for (size_t index = 0; index < guard->mapping_count; index++)
    ff_free_call(guard->mappings[index].start, guard->mappings[index].size, 0, 0, 0, 0, SYS_munmap);
  for (uint64_t left = guard->changed_signals; left; left &= left - 1) {
    long number = __builtin_ctzll(left) + 1;
    ff_free_call(number, (long)&guard->actions[number], 0, 8, 0, 0, SYS_rt_sigaction);
  }
  if (guard->mask_changed) ff_free_call(SIG_SETMASK, (long)&guard->mask, 0, 8, 0, 0, SYS_rt_sigprocmask);
  guard->mapping_count = guard->changed_signals = guard->mask_changed = 0;
}

_Noreturn void ff_really_exit(int code) {
  for (;;) ff_free_call(code, 0, 0, 0, 0, 0, SYS_exit_group);
}
#else
bool ff_guard_start(void) { return false; }
void ff_guard_undo(void) {}
_Noreturn void ff_really_exit(int code) { _exit(code); }
#endif
