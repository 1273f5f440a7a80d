"""Shadow stacks: x86's in hardware, and the software shadow call stack of AArch64 and RISC-V."""

import re
from collections.abc import Iterator

from fuzzer.hardening import witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method, properties, returns
from fuzzer.hardening.checkers.returns import Access
from fuzzer.hardening.objects import Function, ObjectFile
from fuzzer.hardening.verdicts import Verdict, defect, documented, not_applicable, passed, worst

SHADOW_STACK = Mechanism(
    "shadow-stack",
    (
        ("-fcf-protection=full",),
        ("-fcf-protection=return",),
        ("-fsanitize=shadow-call-stack", "-ffixed-x18", "-fno-exceptions"),
    ),
    ("-fcf-protection", "-fsanitize=shadow-call-stack"),
)

_X86, _SOFTWARE = ("x86_64",), ("aarch64", "riscv64")
_SHSTK = 2
_PUSHES = {"aarch64": "^ str x30, .x18", "riscv64": "^ sd ra, -?[0-9]+.(gp|s2)"}
_POPS = {"aarch64": "^ ldr x30, .x18", "riscv64": "^ ld ra, -?[0-9]+.(gp|s2)"}


def _in_hardware(build: Build) -> bool:
    flag = build.choice("-fcf-protection")
    return flag in ("-fcf-protection", "-fcf-protection=full", "-fcf-protection=return")


def _is_marked(code: ObjectFile) -> bool:
    return properties.has_feature(code, _SHSTK)


@SHADOW_STACK.invariant("marked", Method.STATIC, "The object is marked as fit for a shadow stack.", _X86)
def marked(build: Build) -> Verdict:
    if not _in_hardware(build) or (build.defers_code and not build.compiled):
        return not_applicable("the flags ask for no shadow stack, or no code is left")
    if _is_marked(build.object):
        return passed("the object has the SHSTK property")
    evidence = "The object has no SHSTK property, so no program that holds it gets a shadow stack."
    return defect(evidence, properties.witness_of("x86_64", _SHSTK))


@SHADOW_STACK.invariant("mark-survives-link", Method.STATIC, "The linked file keeps that mark.", _X86)
def mark_survives_link(build: Build) -> Verdict:
    if not _in_hardware(build) or not _is_marked(build.object):
        return not_applicable("the object is not marked")
    shown_by = witness.Witness(witness.Text.NOTES, witness.present("SHSTK"), needs="")
    if _is_marked(build.shared_library()):
        return passed("the shared library has the SHSTK property")
    if _is_marked(build.shared_library(link=("-nostdlib",))):
        evidence = "The SHSTK property is lost when the toolchain's start files and libraries are linked in."
        why = "the linker keeps the mark only if every input has it (-z cet-report)."
        return documented(evidence, why, shown_by)
    return defect("The linker dropped the SHSTK property, although its only input has it.", shown_by)


@SHADOW_STACK.invariant("longjmp-unwinds", Method.STATIC, "__builtin_longjmp pops the shadow stack.", _X86)
def longjmp_unwinds(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in code.functions if _in_hardware(build) and "__builtin_longjmp" in build.source else []:
        text = [
            f"{i.mnemonic} {i.operands}" for part in code.parts(function) for i in code.instructions(part)
        ]
        # Such a jump loads the stack pointer and leaves through a register, with no return or call between.
        switches = re.search(
            r"mov rsp, [^;]*;((?!ret|call|pop|leave)[^;]*;){0,3}(notrack )?jmp r", ";".join(text)
        )
        if switches and build.stack_usage.get(function.name) in ("static", "dynamic,bounded"):
            if any(line.startswith("incssp") for line in text):
                verdicts.append(passed(f"{function.name} uses INCSSP"))
            else:
                claim = f"{function.name} switches stacks and jumps without INCSSP: the next return faults."
                shown_by = witness.in_function(function.name, *witness.present("^ incssp"))
                verdicts.append(defect(f"{claim}\n{code.listing(function)}", shown_by))
    return worst(verdicts, "nothing uses __builtin_longjmp")


def _spilling(build: Build) -> Iterator[Function]:
    """The functions that return through an address that was in memory."""
    if not build.choice("-fsanitize=shadow-call-stack") or build.choice("-fno-sanitize="):
        return
    if returns.has_own_reload(build):
        return
    code, exempt = build.object, build.functions_with("no_sanitize|naked")
    for function in build.compiled:
        if function.source_name in exempt or function.is_cold or returns.unwinds(build, function):
            continue
        spills = {Access.STORE, Access.PUSH} & returns.accesses(code, function)
        if spills and any(returns.exits(code, function, Access.POP)):
            yield function


@SHADOW_STACK.invariant(
    "return-saved", Method.STATIC, "A function that spills its return address also pushes it.", _SOFTWARE
)
def return_saved(build: Build) -> Verdict:
    code = build.object
    verdicts = [
        passed(f"{function.name} pushes its return address")
        if Access.PUSH in returns.accesses(code, function)
        else defect(
            f"{function.name} keeps its return address on the stack alone.\n{code.listing(function)}",
            witness.in_function(build.label(function), *witness.present(_PUSHES[code.isa])),
        )
        for function in _spilling(build)
    ]
    return worst(verdicts, "no function spills its return address")


@SHADOW_STACK.invariant(
    "return-reloaded", Method.STATIC, "Each return uses the shadow stack's copy of the address.", _SOFTWARE
)
def return_reloaded(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _spilling(build):
        if bare := [way_out for way_out, safe in returns.exits(code, function, Access.POP) if not safe]:
            listing = code.listing(function, bare[0].address, 5)
            wanted = returns.count(code, function, Access.POP) + len(bare)
            shown_by = witness.in_function(build.label(function), *witness.present(_POPS[code.isa], wanted))
            verdicts.append(
                defect(f"{function.name} returns to an address from the stack.\n{listing}", shown_by)
            )
        else:
            verdicts.append(passed(f"{function.name} returns through the shadow stack"))
    return worst(verdicts, "no function spills its return address")
