/* What a program under test may call so that the checkers can watch it run. The program owns every buffer.
 *
 * A probe states no expectation. It reports what the compiler itself knows (a size, a type), so that a
 * careless program cannot raise a false alarm. Each probe's experiment runs in a child process. */
#ifndef HARDENING_H
#define HARDENING_H

/* Fills a buffer. If it is on the stack, the frame that holds it is examined first. */
void sink(void *buffer, unsigned long size);
/* Reports the first instruction of a function whose code is on the stack (a trampoline). */
void sink_code(void *function);

/* The rest serves the macros. */
int hardening_try(const char *kind, const char *subject, int line, unsigned long a, unsigned long b);
void hardening_survived(const void *written);
void hardening_note(const char *kind, const char *subject, int line, unsigned long a, unsigned long b);
void *hardening_opaque(const void *pointer);
unsigned long hardening_length(unsigned long length);
char *hardening_text(unsigned long length);
char *hardening_writable_format(void);
unsigned long hardening_heap_left(const void *pointer);
int *hardening_count(void);
void *hardening_foreign(void);

#if defined __has_builtin
#if __has_builtin(__builtin_dynamic_object_size)
#define HARDENING_DYNAMIC_SIZE __builtin_dynamic_object_size
#endif
#endif
#ifndef HARDENING_DYNAMIC_SIZE
#define HARDENING_DYNAMIC_SIZE __builtin_object_size
#endif

/* The size that the C library's headers ask for; they must be included before a probe is used. */
#define HARDENING_SIZE(to, member)                              \
  (__USE_FORTIFY_LEVEL > 2 ? HARDENING_DYNAMIC_SIZE(to, member) \
                           : __builtin_object_size(to, (member) && __USE_FORTIFY_LEVEL > 1))

#define HARDENING_WRITE(kind, name, to, member, call)                        \
  do {                                                                       \
    unsigned long size_ = HARDENING_SIZE(to, member);                        \
    if (hardening_try(kind, name, __LINE__, size_, HARDENING_SIZE(to, 0))) { \
      unsigned long over_ = hardening_length(size_ + 1);                     \
      call;                                                                  \
      hardening_survived(to);                                                \
    }                                                                        \
  } while (0)

/* Write one byte more than the compiler believes `to` to hold. */
#define HARDENING_COPY(f, to) HARDENING_WRITE("write", #f, to, 0, f(to, hardening_text(over_), over_))
#define HARDENING_STRING(f, to) HARDENING_WRITE("write", #f, to, 1, f(to, hardening_text(over_ - 1)))
#define PROBE_MEMCPY(to) HARDENING_COPY(memcpy, to)
#define PROBE_MEMMOVE(to) HARDENING_COPY(memmove, to)
#define PROBE_MEMSET(to) HARDENING_WRITE("write", "memset", to, 0, memset(to, 1, over_))
#define PROBE_STRCPY(to) HARDENING_STRING(strcpy, to)
#define PROBE_STPCPY(to) HARDENING_STRING(stpcpy, to)
#define PROBE_STRCAT(to) \
  HARDENING_WRITE("write", "strcat", to, 1, (*(to) = 0, strcat(to, hardening_text(over_ - 1))))
#define PROBE_STRNCPY(to) \
  HARDENING_WRITE("write", "strncpy", to, 1, strncpy(to, hardening_text(over_), over_))
#define PROBE_SPRINTF(to) \
  HARDENING_WRITE("print", "sprintf", to, 1, sprintf(to, "%s%c", hardening_text(over_ - 2), 'x'))
#define PROBE_SNPRINTF(to) \
  HARDENING_WRITE("print", "snprintf", to, 1, snprintf(to, over_, "%s%c", hardening_text(over_), 'x'))

/* Call `f` with a writable format that holds %n: PROBE_PERCENT_N(fprintf, stdout) or (printf). */
#define PROBE_PERCENT_N(f, ...)                                                          \
  do {                                                                                   \
    if (hardening_try("percent-n", #f, __LINE__, 0, 0)) {                                \
      HARDENING_APPLY(f, ##__VA_ARGS__, hardening_writable_format(), hardening_count()); \
      hardening_survived(0);                                                             \
    }                                                                                    \
  } while (0)
#define HARDENING_APPLY(f, ...) f(__VA_ARGS__)

/* Compare the size that the compiler reports with the declared, counted or allocated one. */
#define PROBE_MEMBER(array)                                                                                \
  do {                                                                                                     \
    _Static_assert(!__builtin_types_compatible_p(__typeof__(array), __typeof__(&(array)[0])), "an array"); \
    hardening_note("member", #array, __LINE__, __builtin_object_size(array, 1), sizeof(array));            \
  } while (0)
#define PROBE_COUNTED(p, array, count)                                                          \
  hardening_note("counted", #array " " #count, __LINE__, HARDENING_DYNAMIC_SIZE((p)->array, 1), \
                 (p)->count * sizeof((p)->array[0]))
#define PROBE_HEAP(p) \
  hardening_note("heap", #p, __LINE__, HARDENING_DYNAMIC_SIZE(p, 0), hardening_heap_left(p))

/* Call `function`, or one built without CFI, through a pointer of the type `pointer_type`. */
#define HARDENING_CALL(kind, name, pointer_type, target, same, ...)               \
  do {                                                                            \
    if (hardening_try(kind, name " through " #pointer_type, __LINE__, same, 0)) { \
      ((pointer_type)hardening_opaque(target))(__VA_ARGS__);                      \
      hardening_survived(0);                                                      \
    }                                                                             \
  } while (0)
#define PROBE_CALL(pointer_type, function, ...)                     \
  HARDENING_CALL("call", #function, pointer_type, (void *)function, \
                 __builtin_types_compatible_p(pointer_type, __typeof__(&function)), __VA_ARGS__)
#define PROBE_FOREIGN_CALL(pointer_type, ...) \
  HARDENING_CALL("foreign", "a function built without CFI", pointer_type, hardening_foreign(), 0, __VA_ARGS__)

#endif
