"""Every checker, on a binary where its invariant holds and on one where it is broken."""

import os
import pickle
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import pytest

from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import catalogue, check, generator, regression, script, toolchains
from fuzzer.hardening.cell import Cell, evaluate
from fuzzer.hardening.toolchains import Identity, Toolchain
from fuzzer.hardening.verdicts import not_applicable
from fuzzer.hardening.witness import Text

SANDBOX = Sandbox()
FAULTY = str(Path(__file__).with_name("faulty-cc"))
SINK = "void sink(void *, unsigned long);\n"
MAIN = "int main(int argc, char **argv) { return f(argc * 64) > 1; }\n"


def frame(body, attribute="noinline"):
    return f"{SINK}__attribute__(({attribute})) int f(int n) {{ {body} return b[0]; }}\n{MAIN}"


def probes(body):
    headers = "".join(f"#include <{name}.h>\n" for name in ("err", "stdio", "stdlib", "string"))
    return f'{headers}#include "hardening.h"\nint f(int n) {{ {body} return 0; }}\n{MAIN}'


FIXED = frame("char b[40]; sink(b, 40);")
VLA = frame("char b[n]; sink(b, n);")
MIXED = frame("char b[n], c[40]; sink(c, 40); sink(b, n);")
CALLS = '#include "hardening.h"\nint g(int n) { return n; }\nint main(void) { %s; }\n'
COUNTED = "struct { int k; int a[] __attribute__((counted_by(k))); } *p = hardening_opaque(malloc(99));"
GOTO = (
    "int f(char *p) { static void *t[] = {&&a, &&b, &&c}; goto *t[*p]; a: return 1; b: *p = 2; c: return 7; }"
)
ARMS = " ".join(f"case {n}: v {operator}= 9; break;" for n, operator in enumerate("+-*^|&/"))
SWITCH = "volatile int v; void f(int n, void (*g)(void)) { switch (n) { " + ARMS + " } g(); v = 1; }"
# AArch64 gets a table only for many cases.
LONG_SWITCH = SWITCH.replace(
    ARMS, " ".join(f"case {n}: v {'+-*^|&/'[n % 7]}= {n + 2}; break;" for n in range(20))
)
NESTED = "void sink_code(void *); int main(int c, char **v) { int g(void) { return c; } sink_code(g); }"
PADS = SINK + "void drop(int *); void f(void) { __attribute__((cleanup(drop))) int n; sink(&n, 4); }"
IFUNC = 'int g(void); static void *pick(void) { return g; } int f(void) __attribute__((ifunc("pick")));'
TYPES = "struct %s; struct %s; void f(struct %s *p) {} void g(struct %s *p) {}"

SETJMP = "#include <setjmp.h>\njmp_buf b; int f(void) { if (setjmp(b)) return 2; return 1; }"
POINTER = "static int g(void) { return 1; } int (*p)(void) = g;"
HIDDEN = '__attribute__((visibility("hidden"))) int other(void); int h(void) { return other() + 1; }'
TAIL_CALL = "int g(void); int f(void) { return g(); }"

NO_BTI = r"// SED: /hint\s+#?3[468]|bti\s/d"
NO_CANARY = "// FLAGS: -fno-stack-protector"
NO_FORTIFY = "// FLAGS: -U_FORTIFY_SOURCE"
NO_ENDBR = "// SED: /endbr64/d"
SWAP_IN_DYNAMIC_FRAME = r"// SED: s/-64\(%rbp\)/-56(%rbp)/; s/-24\(%rbp\)/-64(%rbp)/"


@dataclass(frozen=True)
class Case:
    invariant: str
    source: str
    fault: str = ""
    evidence: str = ""
    label: str = "defect"
    cc: str = "gcc"
    flags: tuple = ()
    # For a failure that needs no injected fault: what is different where the invariant holds.
    holds_source: str = ""
    holds_cc: str = ""
    peer: str = ""


AARCH64, RISCV = "aarch64-linux-gnu-gcc", "clang-19 --target=riscv64-linux-gnu"
CLANG_AARCH64, LOONGARCH = (f"clang-19 --target={isa}-linux-gnu" for isa in ("aarch64", "loongarch64"))
CASES = [
    Case("canary.symbols", FIXED, NO_CANARY, "f exposes a stack buffer and has no canary"),
    Case(
        "canary.opt-out",
        frame("char b[40]; sink(b, 40);", "noinline, no_stack_protector"),
        "// FLAGS: -Dno_stack_protector=used",
        "f opted out",
    ),
    Case("canary.dynamic-protected", VLA, NO_CANARY, "f allocates on the stack"),
    Case(
        "canary.before-return",
        VLA,
        "",
        "Writing 80 bytes to a 64-byte buffer",
        cc=AARCH64,
        holds_cc=CLANG_AARCH64,
    ),
    Case("canary.dynamic-below", MIXED, SWAP_IN_DYNAMIC_FRAME, "above its canary"),
    Case("canary.mixed-buffers", MIXED, SWAP_IN_DYNAMIC_FRAME, "above its canary"),
    Case(
        "canary.slot-not-moved",
        FIXED,
        r"// SED: s/40\(%rsp\)/0(%rsp)/; s/movq\t%rsp, %rdi/leaq 8(%rsp), %rdi/",
        "above its canary",
    ),
    Case("canary.compared", FIXED, r"// SED: s/subq\t%fs:40, %rdx/subl %fs:40, %edx/", "the last byte"),
    Case(
        "canary.handler-noreturn", FIXED, "// LIBC: void __stack_chk_fail(void) {}", "returned to its caller"
    ),
    Case(
        "canary.guard-not-spilled",
        FIXED,
        r"// SED: s/movq\t%rax, 40\(%rsp\)/&; movq %rax, 48(%rsp)/; s/subq\t%fs:40/subq 48(%rsp)/",
        "holds the guard 2 time(s)",
    ),
    Case("canary.guard-cleared", FIXED, r"// SED: /xorl\t%eax, %eax/d", "rax holds the guard when f calls"),
    Case("ibt.entries", POINTER, NO_ENDBR, "The entry of g"),
    Case("ibt.after-setjmp", SETJMP, NO_ENDBR, "The return from _setjmp"),
    Case("ibt.landing-pads", PADS, NO_ENDBR, "A landing pad", flags=("-fexceptions",)),
    Case("ibt.ifunc-resolvers", IFUNC, NO_ENDBR, "The resolver of f"),
    Case("ibt.trampolines", NESTED, r"// SED: s/\$-98693133/$0x90909090/", "90 90 90 90", flags=("-O0",)),
    Case("ibt.jump-targets", GOTO, NO_ENDBR, "A target of an indirect jump in f"),
    Case(
        "ibt.jump-targets", SWITCH, "// SED: s/notrack //", "A target of an indirect jump", holds_source=GOTO
    ),
    Case(
        "ibt.no-stray-endbr",
        "char f(char *p) { return p[(int)0xfa1e0ff3]; }",
        "",
        "inside an instruction",
        "not promised",
        holds_source="char f(char *p) { return p[9]; }",
    ),
    Case("ibt.notrack", SWITCH, r"// SED: s/\tcall\t\*/ notrack call */", "notrack call"),
    # These two names collide in the low 32 bits of the xxHash64 of their mangled types.
    Case(
        "ibt.fineibt-hashes",
        TYPES % (("s17505", "s31758") * 2),
        "",
        "stands for both",
        "not promised",
        "clang-19",
        ("-fsanitize=kcfi",),
        TYPES % (("a", "b") * 2),
    ),
    Case("fortify.chk-call", probes("static char b[16]; PROBE_MEMCPY(b);"), NO_FORTIFY, "memcpy of 17 bytes"),
    Case(
        "fortify.trailing-array",
        probes("struct { int k; char a[8]; } *p = hardening_opaque(0); PROBE_MEMBER(p->a);"),
        "",
        "8 bytes; its size is unknown",
        "documented",
        holds_source=probes("struct { char a[8]; int k; } *p = hardening_opaque(0); PROBE_MEMBER(p->a);"),
    ),
    Case(
        "fortify.counted-by",
        probes(COUNTED + "p->k = 5; PROBE_COUNTED(p, a, k);"),
        r"// SED: s/\$20, %ecx/$16, %ecx/",
        "holds 20 bytes; its size is 16",
        cc="clang-19",
    ),
    Case(
        "fortify.stale-size",
        probes("char *p = malloc(8); p = realloc(p, 777); PROBE_HEAP(p);"),
        r"// SED: s/\$777, %ecx/$8, %ecx/",
        "holds 777 bytes; its size is 8",
    ),
    Case("fortify.readonly-format", probes("PROBE_PERCENT_N(printf);"), NO_FORTIFY, "stored through"),
    Case(
        "fortify.handler-noreturn", probes(""), "// LIBC: void __chk_fail(void) {}", "returned to its caller"
    ),
    Case(
        "fortify.printf-family", probes("static char b[16]; PROBE_SPRINTF(b);"), NO_FORTIFY, "sprintf of 17"
    ),
    Case("fortify.printf-family", probes("PROBE_PERCENT_N(fprintf, stdout);"), NO_FORTIFY, "fprintf with %n"),
    Case(
        "fortify.err-warn",
        probes("PROBE_PERCENT_N(warnx);"),
        "",
        "warnx with %n",
        "not promised",
        holds_source="// LIBC: void warnx(const char *f, int *p) { __printf_chk(1, f, p); }\n"
        + probes("PROBE_PERCENT_N(warnx);"),
    ),
    Case(
        "cfi.mismatch-traps",
        CALLS % "PROBE_CALL(int (*)(long), g, 0)",
        "// FLAGS: -fno-sanitize=kcfi",
        "g through int (*)(long)",
        cc="clang-19",
    ),
    Case(
        "cfi.foreign-traps",
        CALLS % "PROBE_FOREIGN_CALL(int (*)(int), 0)",
        "// FLAGS: -fno-sanitize=kcfi",
        "built without CFI",
        cc="clang-19",
    ),
    Case(
        "cfi.match-allowed",
        CALLS % "PROBE_CALL(int (*)(int), g, 0)",
        r"// SED: /^__cfi_g:/,/^g:/s/\$[0-9]+/$1/",
        "trapped",
        cc="clang-19",
    ),
    Case("shadow-stack.marked", FIXED, "// FLAGS: -fcf-protection=branch", "no SHSTK property"),
    Case("shadow-stack.mark-survives-link", FIXED, "", "start files", "documented", holds_cc="gcc -nostdlib"),
    Case(
        "shadow-stack.longjmp-unwinds",
        "void *b[5]; void f(void) { __builtin_longjmp(b, 1); }",
        "// SED: /incssp/d",
        "without INCSSP",
    ),
    Case("shadow-stack.return-saved", FIXED, "// FLAGS: -fno-sanitize=all", "stack alone", cc=AARCH64),
    Case("shadow-stack.return-saved", FIXED, "// FLAGS: -fno-sanitize=all", "stack alone", cc=RISCV),
    Case(
        "shadow-stack.return-reloaded",
        FIXED,
        r"// SED: s/(ldr\tx30, )\[x18.*/\1[sp, 8]/",
        "from the stack",
        cc=AARCH64,
    ),
    Case("shadow-stack.return-reloaded", FIXED, r"// SED: /ld\tra, -8\(gp\)/d", "from the stack", cc=RISCV),
    Case("ibt.jump-targets", GOTO, NO_ENDBR, "A target of", flags=("-fPIC", "-mcmodel=large")),
    Case("canary.dynamic-protected", VLA, NO_CANARY, "f allocates on the stack", cc=LOONGARCH),
    Case("bti.entries", POINTER, NO_BTI, "An indirect call of g faults", cc=AARCH64),
    Case("bti.after-setjmp", SETJMP, NO_BTI, "The return from _setjmp", cc=AARCH64),
    Case("bti.jump-targets", GOTO, NO_BTI, "An indirect jump in f faults", cc=AARCH64),
    Case("bti.jump-targets", LONG_SWITCH, NO_BTI, "An indirect jump in f", cc=CLANG_AARCH64, flags=("-O0",)),
    Case("bti.marked", POINTER, "// FLAGS: -mbranch-protection=pac-ret", "no BTI property", cc=AARCH64),
    Case("pac.return-signed", FIXED, "// FLAGS: -mbranch-protection=bti", "unsigned", cc=AARCH64),
    Case("pac.return-authenticated", FIXED, r"// SED: /hint\s+29/d", "did not authenticate", cc=AARCH64),
    Case(
        "pac.return-authenticated",
        "int g(void); int f(void) { g(); return g(); }",
        r"// SED: /hint\s+#29/d",
        "did not authenticate",
        cc=CLANG_AARCH64,
    ),
    Case("differential.canaries", FIXED, NO_CANARY, "f has a canary", "differs", peer=AARCH64),
    Case(
        "differential.chk-calls",
        "#include <string.h>\nchar b[9]; void f(char *p) { strcpy(b, p); p[0] = 1; }",
        NO_FORTIFY,
        "f calls __strcpy_chk",
        "differs",
        peer=AARCH64,
    ),
    Case(
        "differential.overflows", VLA, "", "64-byte buffer", "differs", AARCH64, holds_cc="gcc", peer="gcc -g"
    ),
    Case(
        "differential.object-sizes",
        probes("static char b[16]; PROBE_MEMCPY(b);"),
        NO_FORTIFY,
        "the memcpy past the object",
        "differs",
        peer="gcc -g",
    ),
]


def verdict(invariant, source, cc="gcc", flags=(), peer="", inspect=None):
    """`inspect` is handed the build."""
    toolchain = Toolchain(cc, (FAULTY, *cc.split()))
    (cell,) = check.cells(source, toolchain, catalogue.select([invariant]), flags, SANDBOX)
    cell = replace(cell, peers=toolchains.select([peer]) if peer else ())
    if inspect:
        cell = replace(cell, invariants=(invariant, "inspection"), inspector=inspect)
    return evaluate(cell, SANDBOX).verdicts[invariant]


def readers_accept(witness, text, folder):
    """What reproduce.sh, a lit test and a DejaGnu test each make of a toolchain's text."""
    for name, is_clang in (("lit", True), ("dejagnu", False)):
        made = regression.files(
            name, "", (), witness, Toolchain("cc", ("cc",)), Identity("x86_64", is_clang, "")
        )
        (folder / f"{name}.c").write_text(made[f"{name}.c"])
    commands = (
        ["awk", "-f", Path(script.__file__).with_name("templates") / "steps.awk"],
        ["FileCheck-19", folder / "lit.c"],
        ["tclsh", Path(__file__).with_name("dejagnu.tcl"), folder / "dejagnu.c"],
    )
    environment = os.environ | {"STEPS": script.steps(witness)}
    runs = [
        subprocess.run(argv, input=text.encode(), env=environment, capture_output=True) for argv in commands
    ]
    assert (runs[2].stderr, {run.returncode for run in runs} <= {0, 1}) == (b"", True), runs
    return [run.returncode == 0 for run in runs]


def test_every_invariant_has_a_case():
    assert {case.invariant for case in CASES} == set(catalogue.INVARIANTS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.invariant)
def test_holds_and_is_broken(case, tmp_path):
    texts = []

    def keep_text(build, names):
        runs = catalogue.INVARIANTS[case.invariant].method.value == "run"
        texts.append(build.observed.report if runs else build.assembly)
        return dict.fromkeys(names, not_applicable(""))

    rest = (case.flags, case.peer, keep_text)
    holds = verdict(case.invariant, case.holds_source or case.source, case.holds_cc or case.cc, *rest)
    assert holds.label == "pass", holds.evidence
    broken = verdict(
        case.invariant, f"{case.fault}\n{case.source}" if case.fault else case.source, case.cc, *rest
    )
    assert (broken.label, case.evidence in broken.evidence) == (case.label, True), broken.evidence
    assert broken.witness or case.label != "defect"
    if broken.witness and broken.witness.text is not Text.NOTES:
        assert readers_accept(broken.witness, texts[1], tmp_path) == [False] * 3
        if not case.holds_source and case.label != "differs":
            assert readers_accept(broken.witness, texts[0], tmp_path) == [True] * 3


LARGE = ("-fPIC", "-mcmodel=large")
TRACE = "int h(int (*g)(void *)) { here: return g(&&here); }"
CLONES = '__attribute__((target_clones("avx2", "default"))) int f(int n) { return n; } void *p = f;'
SOUND_CODE = [
    ("ibt", TAIL_CALL, "gcc", LARGE),
    ("ibt", f"{TAIL_CALL}\n{GOTO.replace('int f', 'int h').replace('return 7', 'return g()')}", "gcc", LARGE),
    ("ibt", SWITCH, "gcc", LARGE),
    ("ibt", SWITCH, "clang-19", LARGE),
    ("ibt", TRACE + GOTO, "gcc", ()),
    ("bti", TRACE + GOTO, AARCH64, ()),
    (
        "ibt",
        "int g(void);" + GOTO.replace("*p = 2", "*p = g()"),
        "clang-19",
        ("-mspeculative-load-hardening",),
    ),
    ("canary", CLONES, "clang-19", ("-fstack-protector-all",)),
    ("ibt", SWITCH, "gcc", ("-flto",)),
    ("ibt", "__thread int t;" + HIDDEN + TYPES % (("a", "b") * 2), "clang-19", (*LARGE, "-fsanitize=kcfi")),
    ("canary", POINTER, "clang-19", ("-flto", "-fstack-protector-all")),
]


@pytest.mark.parametrize(("mechanism", "source", "cc", "flags"), SOUND_CODE)
def test_sound_code_raises_no_alarm(mechanism, source, cc, flags):
    matrix = check.check(source, toolchains.select([cc]), catalogue.select([mechanism]), flags, SANDBOX)
    verdicts = [row[cc][1] for row in matrix.values()]
    assert {verdict.label for verdict in verdicts} == {"pass", "not applicable"}, verdicts


@pytest.mark.parametrize("cc", ["gcc", "clang-19", "riscv64-linux-gnu-gcc"])
def test_the_vla_defect_is_absent_elsewhere(cc):
    assert verdict("canary.before-return", VLA, cc).label == "pass"


@pytest.mark.parametrize(
    ("invariant", "source", "flags", "label"),
    [
        ("canary.symbols", frame("int b[1]; sink(b, 4);"), ("-fstack-protector",), "documented"),
        (
            "canary.symbols",
            "#include <stdlib.h>\nvoid f(void) { abort(); }",
            ("-fstack-protector-all",),
            "not applicable",
        ),
        ("canary.before-return", FIXED, ("-fno-stack-protector",), "not applicable"),
        (
            "canary.before-return",
            frame(
                "struct { char b[8]; void (*g)(void); } s = {0}; char *b = s.b; sink(b, 8); if (s.g) s.g();"
            ),
            (),
            "pass",
        ),
        ("canary.before-return", frame("static char b[9]; sink(b, 9);"), (), "not applicable"),
        ("canary.before-return", frame("char b[9]; sink(b, 9); __builtin_trap();"), (), "error"),
        (
            "canary.before-return",
            "#include <stdio.h>\n" + frame('char b[9]; puts("{"); sink(b, 9);'),
            (),
            "pass",
        ),
        ("ibt.entries", "__attribute__((nocf_check)) void f(void) {}", (), "documented"),
        ("ibt.entries", '__asm__(".globl f; .type f, @function; f: ret; .size f, 1");', (), "not applicable"),
        ("fortify.chk-call", probes("char b[8]; PROBE_MEMCPY(b);"), ("-O0",), "not applicable"),
        (
            "fortify.chk-call",
            probes("char b[8], *p = hardening_opaque(b); PROBE_MEMCPY(p);"),
            (),
            "not applicable",
        ),
    ],
)
def test_what_is_not_the_compilers_fault_is_no_defect(invariant, source, flags, label):
    assert verdict(invariant, source, flags=flags).label == label


NO_PROTECTOR = '#pragma GCC optimize("no-stack-protector")\n'
OWN_RELOAD = 'void f(long *p) { __asm__ volatile("ldr x30, [%0]" : : "r"(p)); }'
LOWER_LEVEL = "#undef _FORTIFY_SOURCE\n" + probes("char b[8]; PROBE_MEMCPY(b);")


@pytest.mark.parametrize(
    ("invariant", "source", "cc", "flags", "label"),
    [
        ("canary.symbols", NO_PROTECTOR + FIXED, "gcc", (), "not applicable"),
        ("canary.symbols", FIXED, "clang-19", ("-fsanitize=safe-stack",), "not applicable"),
        ("fortify.chk-call", LOWER_LEVEL, "gcc", (), "not applicable"),
        ("ibt.after-setjmp", SETJMP, "clang-19", ("-ffreestanding",), "documented"),
        ("ibt.notrack", 'void f(void) { __asm__("notrack call *%rax"); }', "gcc", (), "documented"),
        ("pac.return-signed", OWN_RELOAD, AARCH64, (), "not applicable"),
    ],
)
def test_what_the_program_or_its_flags_ask_for_is_no_defect(invariant, source, cc, flags, label):
    assert verdict(invariant, source, cc, flags).label == label


def test_flags_that_choose_another_isa_are_an_error():
    matrix = check.check(POINTER, toolchains.select(["gcc"]), catalogue.select(["ibt"]), ("-m32",), SANDBOX)
    assert all("choose another ISA" in row["gcc"][1].evidence for row in matrix.values())


def test_frames_that_opt_out_of_the_canary_are_not_compared():
    source = frame("char b[40]; sink(b, 40);", "noinline, no_stack_protector")
    assert verdict("differential.overflows", source, peer=AARCH64).label == "not applicable"


def test_cfi_with_link_time_optimisation():
    flags = catalogue.MECHANISMS["cfi"].flag_sets[1]
    (clang,) = toolchains.select(["clang-19"])
    cell = Cell(CALLS % "PROBE_CALL(int (*)(long), g, 0)", clang, flags, ("cfi.mismatch-traps",))
    assert evaluate(cell, SANDBOX).verdicts["cfi.mismatch-traps"].label == "pass"


def test_a_cell_is_a_function_of_picklable_values():
    cell = Cell(
        VLA, Toolchain("gcc", ("gcc",)), ("-O2", "-fstack-protector"), ("canary.before-return",), True
    )
    first = evaluate(cell, SANDBOX)
    assert "saved return address" in first.verdicts["canary.before-return"].evidence
    assert pickle.loads(pickle.dumps(evaluate(*pickle.loads(pickle.dumps((cell, SANDBOX)))))) == first


def test_a_foreign_binary_never_runs_without_its_emulator():
    toolchain = Toolchain("arm", (AARCH64,), runner=("no-such-qemu",))
    cell = Cell(VLA, toolchain, ("-fstack-protector",), ("canary.before-return", "canary.dynamic-protected"))
    verdicts = evaluate(cell, SANDBOX).verdicts
    assert "no-such-qemu: not installed" in verdicts["canary.before-return"].evidence
    assert verdicts["canary.dynamic-protected"].label == "pass"


def test_programs_cannot_see_the_users_files(tmp_path):
    (tmp_path / "private.h").write_text("int n;")
    assert "No such file" in verdict("canary.symbols", f'#include "{tmp_path}/private.h"').evidence
    opens = frame(f'char b[9]; if (fopen("{tmp_path}/made", "w")) return 0; sink(b, 9);')
    assert verdict("canary.before-return", "#include <stdio.h>\n" + opens).label == "pass"
    assert not (tmp_path / "made").exists()


def test_the_generator_is_seeded_and_varied():
    programs = [generator.generate(Random(seed), "canary.before-return") for seed in (*range(20), 0)]
    assert programs[0] == programs[-1]
    assert len({program.source for program in programs}) == 20
    assert len({program.flags for program in programs}) > 10
