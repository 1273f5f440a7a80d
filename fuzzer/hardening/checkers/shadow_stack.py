"""Shadow stacks: x86's in hardware, and the software shadow call stack of AArch64 and RISC-V."""

import re
import struct
from collections.abc import Iterator

from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method
from fuzzer.hardening.objects import Function, Instruction, ObjectFile, is_return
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
_FEATURES = struct.pack("<II", 0xC0000002, 4)  # GNU_PROPERTY_X86_FEATURE_1_AND and its size.
_SHSTK = 2
_SHADOW_POINTER = {"aarch64": r"\[x18\b", "riscv64": r"\((gp|s2)\)"}
_RETURN_ACCESS = {
    "aarch64": r"(?P<kind>st|ld)(r|ur|p) (x\d+, )?(x30|lr)\b.*\[",
    "riscv64": r"(c\.)?(?P<kind>s|l)d(sp)? ra,",
}


def _in_hardware(build: Build) -> bool:
    flag = build.choice("-fcf-protection")
    wanted = flag in ("-fcf-protection", "-fcf-protection=full", "-fcf-protection=return")
    return wanted and not build.defers_code


def _is_marked(code: ObjectFile) -> bool:
    if ".note.gnu.property" not in code.section_names:
        return False
    _, found, rest = code.data(code.section_names.index(".note.gnu.property")).partition(_FEATURES)
    return bool(found and rest[0] & _SHSTK)


@SHADOW_STACK.invariant("marked", Method.STATIC, "The object is marked as fit for a shadow stack.", _X86)
def marked(build: Build) -> Verdict:
    if not _in_hardware(build):
        return not_applicable("the flags ask for no shadow stack")
    if _is_marked(build.object):
        return passed("the object has the SHSTK property")
    return defect("The object has no SHSTK property, so no program that holds it gets a shadow stack.")


@SHADOW_STACK.invariant("mark-survives-link", Method.STATIC, "The linked file keeps that mark.", _X86)
def mark_survives_link(build: Build) -> Verdict:
    if not _in_hardware(build) or not _is_marked(build.object):
        return not_applicable("the object is not marked")
    flags = [flag for flag in build.flags if not flag.startswith("-fsanitize=")]
    flags += ["-fPIC", "-shared", *build.toolchain.link_flags]

    def keeps_mark(*extra: str) -> bool:
        build.cc("program.c", *flags, *extra, "-o", "program.so")
        return _is_marked(ObjectFile(build.read("program.so"), build.identity.isa))

    if keeps_mark():
        return passed("the shared library has the SHSTK property")
    if keeps_mark("-nostdlib"):
        evidence = "The SHSTK property is lost when the toolchain's start files and libraries are linked in."
        return documented(evidence, "the linker keeps the mark only if every input has it (-z cet-report).")
    return defect("The linker dropped the SHSTK property, although its only input has it.")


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
        if switches and function.name in build.stack_usage and build.stack_usage[function.name] != "dynamic":
            if any(line.startswith("incssp") for line in text):
                verdicts.append(passed(f"{function.name} uses INCSSP"))
            else:
                claim = f"{function.name} switches stacks and jumps without INCSSP: the next return faults."
                verdicts.append(defect(f"{claim}\n{code.listing(function)}"))
    return worst(verdicts, "nothing uses __builtin_longjmp")


def _access(isa: str, instruction: Instruction) -> str:
    """What an instruction does with the return address: store, load, push, pop, or nothing."""
    text = f"{instruction.mnemonic} {instruction.operands}"
    if not (match := re.match(_RETURN_ACCESS[isa], text)):
        return ""
    stores = match["kind"].startswith("s")
    if re.search(_SHADOW_POINTER[isa], text):
        return "push" if stores else "pop"
    return "store" if stores else "load"


def _spilling(build: Build) -> Iterator[tuple[Function, list[str]]]:
    """The functions that return through an address that was in memory, with each instruction's access."""
    if not build.choice("-fsanitize=shadow-call-stack") or build.choice("-fno-sanitize="):
        return
    exempt = build.functions_with("no_sanitize|naked")
    for function in build.object.functions:
        code = build.object.instructions(function)
        accesses = [_access(build.identity.isa, instruction) for instruction in code]
        compiled = function.name in build.stack_usage and function.source_name not in exempt
        if compiled and {"store", "push"} & set(accesses) and any(map(is_return, code)):
            yield function, accesses


@SHADOW_STACK.invariant(
    "return-saved", Method.STATIC, "A function that spills its return address also pushes it.", _SOFTWARE
)
def return_saved(build: Build) -> Verdict:
    verdicts = [
        passed(f"{function.name} pushes its return address")
        if "push" in accesses
        else defect(
            f"{function.name} keeps its return address on the stack alone.\n{build.object.listing(function)}"
        )
        for function, accesses in _spilling(build)
    ]
    return worst(verdicts, "no function spills its return address")


@SHADOW_STACK.invariant(
    "return-reloaded", Method.STATIC, "Each return uses the shadow stack's copy of the address.", _SOFTWARE
)
def return_reloaded(build: Build) -> Verdict:
    verdicts = []
    for function, accesses in _spilling(build):
        last_load = ""
        for instruction, access in zip(build.object.instructions(function), accesses, strict=True):
            if access in ("load", "pop"):
                last_load = access
            elif is_return(instruction):
                if last_load == "load":
                    listing = build.object.listing(function, instruction.address, 5)
                    verdicts.append(
                        defect(f"{function.name} returns to an address from the stack.\n{listing}")
                    )
                elif last_load == "pop":
                    verdicts.append(passed(f"{function.name} returns through the shadow stack"))
                last_load = ""
            elif re.fullmatch(r"b|bl|br|blr|(c\.)?j(al)?r?", instruction.mnemonic):
                last_load = ""  # What follows is reached from elsewhere.
    return worst(verdicts, "no function spills its return address")
