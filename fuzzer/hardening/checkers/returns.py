"""Where a function leaves with a return address that came from the stack, on ISAs with a link register."""

import enum
import re
from collections.abc import Iterator

from fuzzer.hardening.build import Build
from fuzzer.hardening.objects import Function, Instruction, ObjectFile, is_return

_SHADOW_POINTER = {"aarch64": r"\[x18\b", "riscv64": r"\((gp|s2)\)"}
_MOVES = {
    "aarch64": r"(?P<kind>st|ld)(r|ur|p) (x\d+, |fp, )?(x30|lr)\b.*\[",
    "riscv64": r"(c\.)?(?P<kind>s|l)d(sp)? ra,",
}
_EH_RETURN = "__builtin_eh_return"
_LEAVES_BLOCK = r"b|bl|bl?r(a[ab]z?)?|brk|udf|(c\.)?(j(al)?r?|ebreak|unimp)|\.byte"


class Access(enum.Enum):
    """What an instruction does with the return address."""

    STORE = "store"
    LOAD = "load"
    PUSH = "push"  # To the shadow call stack.
    POP = "pop"
    SIGN = "sign"
    AUTHENTICATE = "authenticate"


def access(isa: str, instruction: Instruction) -> Access | None:
    text = f"{instruction.mnemonic} {instruction.operands}".strip()
    if re.match(r"paci[ab](sp| x30,)", text):
        return Access.SIGN
    if re.match(r"auti[ab](sp| x30,)|reta[ab]", text):
        return Access.AUTHENTICATE
    if not (match := re.match(_MOVES[isa], text)):
        return None
    stores = match["kind"].startswith("s")
    if re.search(_SHADOW_POINTER[isa], text):
        return Access.PUSH if stores else Access.POP
    return Access.STORE if stores else Access.LOAD


def accesses(code: ObjectFile, function: Function) -> set[Access | None]:
    parts = (*code.parts(function), *code.outlined(function))
    return {access(code.isa, instruction) for part in parts for instruction in code.instructions(part)}


def count(code: ObjectFile, function: Function, kind: Access) -> int:
    return sum(access(code.isa, i) is kind for part in code.parts(function) for i in code.instructions(part))


def unwinds(build: Build, function: Function) -> bool:
    """Whether it uses __builtin_eh_return, and so leaves through an address that the unwinder wrote."""
    return build.mentions(_EH_RETURN) and any(
        _EH_RETURN in build.preprocessed[found.start : found.end]
        for found in build.definitions
        if found.name == function.source_name
    )


def has_own_reload(build: Build) -> bool:
    """Whether inline assembly loads the return address, which no compiler can protect."""
    return build.has_inline_assembly(r"\bld\w*\s+(\w+\s*,\s*)?(x30|lr|ra)\b")


def _is_tail_call(code: ObjectFile, function: Function, instruction: Instruction) -> bool:
    if instruction.mnemonic != "b":
        return False
    target = code.branch_target(function, instruction)
    own = (*code.parts(function), *code.outlined(function))
    return target is None or not any(part.holds(target) or target == (part.section, part.end) for part in own)


def exits(code: ObjectFile, function: Function, repair: Access) -> Iterator[tuple[Instruction, bool]]:
    """Each return or tail call after a reload of the return address, and whether `repair` came between.

    Only paths that fall through are followed, so each one that is reported can really be taken.
    """
    last = None
    for instruction in code.instructions(function):
        if (kind := access(code.isa, instruction)) in (Access.LOAD, repair):
            last = kind
        elif kind is None and re.match(r"(x30|lr|ra),", instruction.operands):
            last = None  # It serves as a scratch register, or gets its value back from another.
        if last and (is_return(instruction) or _is_tail_call(code, function, instruction)):
            yield instruction, last is repair
        if is_return(instruction) or re.fullmatch(_LEAVES_BLOCK, instruction.mnemonic):
            last = None
