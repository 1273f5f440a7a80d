/* How a comparison is described. Read by the pass, the runtime, the native core and (through cffi) Python. */
#ifndef FF_SITES_H
#define FF_SITES_H

/* cffi: begin */
enum ff_site_kind {
  FF_SITE_INTEGER,
  FF_SITE_FLOAT,
  FF_SITE_SWITCH,
  FF_SITE_MEMORY, /* memcmp and its like: a length is given */
  FF_SITE_STRING, /* strcmp and its like: up to a terminator */
  FF_SITE_GUESSED /* the target's own function that looks like a comparison; its pointers may be wild */
};

enum ff_site_flag {
  FF_SITE_CONSTANT = 1, /* the right operand is a constant */
  FF_SITE_ORDERED = 2,  /* less or greater, not equality */
  FF_SITE_SIGNED = 4,
  FF_SITE_BOUNDED = 8,     /* the fast variant can report its distance */
  FF_SITE_BYPASSABLE = 16, /* the fast variant can be told to treat its operands as equal */
  FF_SITE_FAULT = 32,      /* not the program's: it would fault if the left operand reached the right */
  FF_SITE_RESULT = 64,     /* it tests what a call gave */
  FF_SITE_HOOKED = 128     /* SanitizerCoverage's, which does not say what relation is tested */
};

/* SanitizerCoverage's comparisons share FF_HOOK_SITES sites in each class. The first two classes are each
 * four in a row, for operands of 1, 2, 4 and 8 bytes. */
enum ff_hook_class {
  FF_HOOK_VARIABLES,
  FF_HOOK_CONSTANT = 4,
  FF_HOOK_FLOAT = 8,
  FF_HOOK_DOUBLE,
  FF_HOOK_MEMORY,
  FF_HOOK_STRING,
  FF_HOOK_CLASSES
};
#define FF_HOOK_SITES 8192

enum ff_variant { FF_FAST, FF_FULL, FF_TRACE };
/* cffi: end */

/* A fault site's left operand: a number with a limit, a string whose length has one, or a divisor. */
enum ff_fault_form { FF_FAULT_LIMIT, FF_FAULT_STRING, FF_FAULT_ZERO };

/* Each module has 2 to this power of lookup counters, after its functions' (pass/lookups.h). */
enum { FF_LOOKUP_BITS = 11 };

#endif
