"""The built-in generator: it varies frames, buffers, calls and flags.

A program overflows nothing itself: the runtime's experiments do. Each statement has a line of its own,
for the reducer.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

Lines = Iterator[str]


@dataclass(frozen=True)
class Program:
    source: str
    flags: tuple[str, ...]  # A toolchain gets those that it accepts.
    way: int = 0  # Which of the toolchain's ways to turn the mechanism on.
    origin: str = "built-in generator"


_NOINLINE = "__attribute__((noinline))"
_SINK = "void sink(void *, unsigned long);"
_HEADER = '#include "hardening.h"'
_SIZES = (1, 3, 7, 8, 9, 16, 24, 33, 64, 100, 256, 1000, 4096, 5000, 70000)
_ELEMENTS = ("char", "char", "char", "unsigned char", "short", "int", "long", "double")
_COMMON_FLAGS = (
    ("-fomit-frame-pointer", "-fno-omit-frame-pointer"),
    ("-fPIC", "-fno-pie"),
    ("-fstack-clash-protection",),
    ("-ftrivial-auto-var-init=zero",),
    ("-funroll-loops",),
    ("-ffunction-sections",),
    ("-fno-plt",),
    ("-fno-optimize-sibling-calls",),
    ("-fno-shrink-wrap",),
)
_MECHANISM_FLAGS = {
    "canary": (("-mstackrealign",), ("-fzero-call-used-regs=used-gpr",), ("-fstack-reuse=none",)),
    "ibt": (("-mcet-switch",), ("-fno-jump-tables",), ("-fpatchable-function-entry=2",)),
    "bti": (("-fno-jump-tables",), ("-fpatchable-function-entry=2",), ("-mharden-sls=all",)),
    "pac": (("-march=armv8.3-a",), ("-moutline",), ("-fzero-call-used-regs=used-gpr",)),
    "fortify": (("-fstrict-flex-arrays=1", "-fstrict-flex-arrays=3"), ("-fno-builtin",)),
}
_NEEDED_FLAGS = {"ibt.landing-pads": ("-fexceptions",), "ibt.fineibt-hashes": ("-fsanitize=kcfi",)}


def flags_for(rng: Random, invariant: str) -> tuple[str, ...]:
    mechanism = invariant.partition(".")[0]
    levels = ["-O1", "-O2", "-O2", "-O3", "-Os"] + (
        [] if mechanism in ("fortify", "differential") else ["-O0"]
    )
    groups = (*_COMMON_FLAGS, *_MECHANISM_FLAGS.get(mechanism, ()))
    varied = [rng.choice(group) for group in groups if rng.random() < 0.2]
    return (rng.choice(levels), *varied, *_NEEDED_FLAGS.get(invariant, ()))


def _buffer(rng: Random, name: str, kind: str) -> tuple[str, str]:
    """A buffer's declaration, and the statement that hands it to the runtime."""
    element, count = rng.choice(_ELEMENTS), rng.choice(_SIZES)
    length = rng.choice(("n", "n", "n + 1", "n * 2", "n + 8", "(n & 63) + 1"))
    whole = f"sink(&{name}, sizeof {name});"
    return {
        "array": (f"{element} {name}[{count}];", whole),
        "aligned": (f"_Alignas({rng.choice((32, 64, 256))}) {element} {name}[{count}];", whole),
        "scalar": (f"long {name};", whole),
        "struct": (f"struct {{ int tag; {element} data[{count}]; }} {name};", whole),
        "union": (f"union {{ long number; {element} data[{count}]; }} {name};", whole),
        "vla": (f"{element} {name}[{length}];", whole),
        "alloca": (f"char *{name} = __builtin_alloca({length});", f"sink({name}, {length});"),
    }[kind]


def _frame(rng: Random, index: int, aim: str) -> Lines:
    """One function with stack buffers, which may call the one before it."""
    fixed, dynamic = ["array", "array", "aligned", "scalar", "struct", "union"], ["vla", "vla", "alloca"]
    kinds = [rng.choice(fixed + dynamic) for _ in range(rng.randint(1, 3))]
    if aim.startswith("dynamic"):
        kinds[0] = rng.choice(dynamic)
    elif aim == "mixed-buffers":
        kinds = [rng.choice(fixed), rng.choice(dynamic), *kinds[2:]]
    elif aim == "slot-not-moved":
        kinds = [rng.choice(fixed) for _ in kinds]
    rng.shuffle(kinds)
    opts_out = rng.random() < (0.7 if aim == "opt-out" else 0.05)
    yield "__attribute__((noinline, no_stack_protector))" if opts_out else _NOINLINE
    yield f"{rng.choice(('', '', 'static '))}long f{index}(int n{rng.choice(('', '', '', ', ...'))}) {{"
    yield "  long sum = 0;"
    if rng.random() < 0.2:
        yield "  if (n > 9999) return 0;"
    # Values that live across the calls use up the registers, which is when a compiler spills the guard.
    pressure = rng.choice((8, 14, 30) if aim == "guard-not-spilled" else (0, 0, 0, 4, 14))
    yield from (f"  long v{i} = source;" for i in range(pressure))
    for number, kind in enumerate(kinds):
        declaration, use = _buffer(rng, f"b{number}", kind)
        opening = rng.choice(("", "", "", "{", "if (n > 2) {", "for (int i = 0; i < 2; i++) {"))
        indent = "    " if opening else "  "
        yield from [f"  {opening}"] if opening else []
        yield indent + declaration
        yield indent + use
        if index and rng.random() < 0.3:
            yield f"{indent}sum += f{index - 1}(n);"
        yield from ["  }"] if opening else []
    yield from (f"  source = v{i};" for i in range(pressure))
    yield f"  return f{index - 1}(n + (sum & 1));" if index and rng.random() < 0.3 else "  return sum;"
    yield "}"


def _frames(rng: Random, aim: str) -> Lines:
    count = rng.randint(1, 2)
    yield _SINK
    yield "volatile long source;"
    for index in range(count):
        yield from _frame(rng, index, aim)
    yield "int main(int argc, char **argv) {"
    yield from (f"  source = f{index}(argc * {rng.choice((8, 24, 64, 100, 512))});" for index in range(count))
    yield "  return 0;"
    yield "}"


def _ibt_entries(rng: Random) -> Lines:
    linkage = rng.choice(("static ", "static inline ", "", "__attribute__((weak)) "))
    yield f"{linkage}long callee(long n) {{ return n * source; }}"
    yield rng.choice(("long (*table[])(long) = {callee};", "void *pointer(void) { return (void *)callee; }"))
    yield "long call(long (*f)(long), long n) { return f(n) + 1; }"
    if rng.random() < 0.3:
        yield "__attribute__((nocf_check)) long untracked(long n) { return n + 1; }"


def _ibt_setjmp(rng: Random) -> Lines:
    yield "#include <setjmp.h>"
    yield "sigjmp_buf place;"
    yield "long twice(long n) {"
    yield f"  if ({rng.choice(('setjmp(place)', '_setjmp(place)', 'sigsetjmp(place, 1)'))}) return source;"
    yield "  sink(place, 1);"
    yield "  return 0;"
    yield "}"


def _ibt_pads(rng: Random) -> Lines:
    yield "static void release(long *p) { source = *p; }"
    yield "void scoped(long n) {"
    for index in range(rng.randint(1, 3)):
        yield f"  __attribute__((cleanup(release))) long held{index} = n + {index};"
        yield f"  sink(&held{index}, sizeof(long));"
    yield "}"


def _ibt_ifunc(rng: Random) -> Lines:
    yield "static long fast(long n) { return n + 1; }"
    yield "static long slow(long n) { return n + 2; }"
    linkage = rng.choice(("static ", ""))
    yield f"{linkage}void *resolve(void) {{ return source ? (void *)fast : (void *)slow; }}"
    yield 'long chosen(long) __attribute__((ifunc("resolve")));'


def _ibt_trampoline(rng: Random) -> Lines:
    yield "#ifndef __clang__"
    yield "void sink_code(void *);"
    yield "#define NESTED"
    yield "void outer(long n) {"
    yield f"  long nested(long m) {{ return n * m + {rng.randrange(100)}; }}"
    yield "  sink_code((void *)nested);"
    yield "}"
    yield "#endif"


def _ibt_goto(rng: Random) -> Lines:
    labels = [f"l{index}" for index in range(rng.randint(3, 5))]
    yield "long interpret(const unsigned char *code) {"
    storage = rng.choice(("static void *const", "static void *", "void *"))
    yield f"  {storage} next[] = {{{', '.join('&&' + label for label in labels)}}};"
    yield "  goto *next[*code++];"
    yield from (f"  {label}: source += {rng.randrange(99)}; goto *next[*code++];" for label in labels[1:])
    yield "  l0: return source;"
    yield "}"


def _ibt_switch(rng: Random) -> Lines:
    yield "void choose(int n, void (*other)(int)) {"
    yield "  switch (n) {"
    for index in range(rng.randint(5, 9)):
        yield f"  case {index}: source {'+-^|*'[index % 5]}= {rng.randrange(2, 99)}; break;"
    yield "  default: other(n);"
    yield "  }"
    yield "}"


def _ibt_constants(rng: Random) -> Lines:
    value = 0xFA1E0FF3 << rng.choice((0, 0, 8, 16, 32)) | rng.choice((0, 1 << 62))
    yield rng.choice(
        (
            f"unsigned long constant(void) {{ return {value:#x}ul; }}",
            f"int equals(unsigned long n) {{ return n == {value:#x}ul; }}",
            "void store(unsigned *p) { *p = 0xfa1e0ff3; }",
            "char load(char *p) { return p[(int)0xfa1e0ff3]; }",
            "void bytes(unsigned char *p) { p[0] = 0xf3; p[1] = 0x0f; p[2] = 0x1e; p[3] = 0xfa; }",
        )
    )


def _ibt_types(rng: Random) -> Lines:
    for index in range(rng.randint(2, 12)):
        tag = f"s{rng.randrange(1 << 32):x}"
        yield f"struct {tag};"
        yield f"{rng.choice(_ELEMENTS)} typed{index}(struct {tag} *p) {{ return !p; }}"


_IBT_PARTS: dict[str, Callable[[Random], Lines]] = {
    "entries": _ibt_entries,
    "after-setjmp": _ibt_setjmp,
    "landing-pads": _ibt_pads,
    "ifunc-resolvers": _ibt_ifunc,
    "trampolines": _ibt_trampoline,
    "jump-targets": _ibt_goto,
    "notrack": _ibt_switch,
    "no-stray-endbr": _ibt_constants,
    "fineibt-hashes": _ibt_types,
}


def _ibt(rng: Random, aim: str) -> Lines:
    names = [name for name in _IBT_PARTS if name == aim or rng.random() < 0.2]
    yield _SINK
    yield "volatile long source;"
    for name in names:
        yield from _IBT_PARTS[name](rng)
    yield "int main(int argc, char **argv) {"
    yield from ["#ifdef NESTED", "  outer(argc);", "#endif"] if "trampolines" in names else []
    yield "  return 0;"
    yield "}"


def _bti(rng: Random, aim: str) -> Lines:
    parts = {
        "entries": rng.choice((_ibt_entries, _ibt_ifunc)),
        "after-setjmp": _ibt_setjmp,
        "jump-targets": rng.choice((_ibt_goto, _ibt_switch)),
    }
    yield _SINK
    yield "volatile long source;"
    for name, part in parts.items():
        yield from part(rng) if name == aim or rng.random() < 0.3 else ()
    yield "int main(void) { return 0; }"


def _destination(rng: Random, name: str) -> tuple[str, str]:
    """A declaration, and an expression that points into what it declares."""
    size = rng.choice((8, 9, 16, 33, 100, 1000))
    return rng.choice(
        (
            (f"char {name}[{size}];", name),
            (f"static char {name}[{size}];", name),
            (f"char {name}[{size}];", f"{name} + {rng.randint(1, 4)}"),
            (f"struct {{ char text[{size}]; long after; }} {name};", f"{name}.text"),
            (f"struct {{ long before; char text[{size}]; }} {name};", f"{name}.text"),
            (f"char *{name} = malloc({size});", name),
            (f"char *{name} = calloc(n, 2);", name),
            (f"char {name}[n];", name),
            (f"char *{name} = __builtin_alloca(n + {size});", name),
        )
    )


def _fortify_probe(rng: Random, aim: str, name: str) -> Lines:
    size = rng.choice((4, 8, 24, 100))
    if aim in ("chk-call", "printf-family", "handler-noreturn"):
        writers = ("MEMCPY", "MEMMOVE", "MEMSET", "STRCPY", "STPCPY", "STRCAT", "STRNCPY")
        declaration, to = _destination(rng, name)
        yield declaration
        yield f"PROBE_{rng.choice(('SPRINTF', 'SNPRINTF') if aim == 'printf-family' else writers)}({to});"
        if aim == "printf-family":
            call = rng.choice(("fprintf, stdout", "dprintf, 1", "sprintf, room", "snprintf, room, 9"))
            yield f"PROBE_PERCENT_N({call});"
    elif aim == "trailing-array":
        members = rng.choice((f"int before; char text[{size}];", f"char text[{size}]; int after;"))
        yield f"struct {{ {members} }} *{name} = {rng.choice(('hardening_opaque(room)', 'malloc(256)'))};"
        yield f"PROBE_MEMBER({name}->text);"
    elif aim == "counted-by":
        items = f"{rng.choice(_ELEMENTS)} items[] __attribute__((counted_by(count)))"
        yield f"struct {{ int count; {items}; }} *{name} = hardening_opaque(room);"
        yield f"{name}->count = {rng.choice(('n', '4', 'n / 2'))};"
        yield f"PROBE_COUNTED({name}, items, count);"
    elif aim == "stale-size":
        yield f"char *{name} = malloc({size});"
        change = rng.choice(
            (f"realloc({name}, {size * 3})", f"realloc({name}, 2)", "malloc(n)", f"{name} + 1")
        )
        yield f"{rng.choice(('', 'if (n > 2) ', 'for (int i = 0; i < n / 24; i++) '))}{name} = {change};"
        yield f"PROBE_HEAP({name});"
    elif aim == "readonly-format":
        yield "PROBE_PERCENT_N(printf);"
    else:
        yield f"PROBE_PERCENT_N({rng.choice(('warn', 'warnx', 'err, 1', 'errx, 1'))});"


def _fortify(rng: Random, aim: str) -> Lines:
    yield from (f"#include <{name}.h>" for name in ("err", "stdio", "stdlib", "string"))
    yield _HEADER
    yield "_Alignas(16) char room[4096];"
    yield f"{rng.choice((_NOINLINE, 'static inline'))} void probes(int n) {{"
    for index in range(rng.randint(1, 3)):
        yield from (f"  {line}" for line in _fortify_probe(rng, aim, f"b{index}"))
    yield "}"
    yield "int main(int argc, char **argv) {"
    yield "  probes(argc * 24);"
    yield "  return 0;"
    yield "}"


def _cfi(rng: Random, aim: str) -> Lines:
    types = (
        "int",
        "long",
        "unsigned",
        "char",
        "void *",
        "char *",
        "const char *",
        "struct a *",
        "struct b *",
    )
    yield _HEADER
    yield "struct a;"
    yield "struct b;"
    calls = []
    for index in range(rng.randint(1, 3)):
        own = [rng.choice(types) for _ in range(rng.randint(2, 4))]
        parameters = ", ".join(f"{kind} p{number}" for number, kind in enumerate(own[1:]))
        yield f"{rng.choice(('', 'static '))}{own[0]} f{index}({parameters}) {{ return 0; }}"
        used = list(own)
        if rng.random() < (0.2 if aim == "match-allowed" else 0.8):
            used[rng.randrange(len(used))] = rng.choice(types)
        pointer, zeros = f"{used[0]} (*)({', '.join(used[1:])})", ", ".join("0" * len(used[1:]))
        calls.append(f"  PROBE_CALL({pointer}, f{index}, {zeros});")
        if aim == "foreign-traps":
            calls.append(f"  PROBE_FOREIGN_CALL({pointer}, {zeros});")
    yield "int main(void) {"
    yield from calls
    yield "  return 0;"
    yield "}"


def _shadow_stack(rng: Random, aim: str) -> Lines:
    yield from _frames(rng, aim)
    if aim == "longjmp-unwinds":
        yield "#ifdef __x86_64__"
        yield "void *place[5];"
        yield f"{_NOINLINE} void leave(int n) {{ source = n; __builtin_longjmp(place, 1); }}"
        yield "#endif"


def _differential(rng: Random, aim: str) -> Lines:
    if aim in ("chk-calls", "object-sizes"):
        return _fortify(rng, rng.choice(("chk-call", "printf-family")))
    return _frames(rng, aim)


_FAMILIES: dict[str, Callable[[Random, str], Lines]] = {
    "canary": _frames,
    "ibt": _ibt,
    "fortify": _fortify,
    "cfi": _cfi,
    "shadow-stack": _shadow_stack,
    "bti": _bti,
    "pac": _frames,
    "differential": _differential,
}


def generate(rng: Random, invariant: str) -> Program:
    """A program and flags aimed at one invariant. For a name outside the catalogue, at its mechanism."""
    mechanism, _, aim = invariant.partition(".")
    source = "\n".join(_FAMILIES.get(mechanism, _frames)(rng, aim)) + "\n"
    return Program(source, flags_for(rng, invariant), rng.randrange(6))
