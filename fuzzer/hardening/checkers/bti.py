"""Branch target identification on AArch64. As with IBT, the code is read rather than run."""

import re
from collections.abc import Iterator

from fuzzer.hardening import witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method, landing, properties
from fuzzer.hardening.objects import Function, ObjectFile, Place
from fuzzer.hardening.verdicts import Verdict, defect, documented, not_applicable, passed, worst

BTI = Mechanism(
    "bti",
    (("-mbranch-protection=standard",), ("-mbranch-protection=bti",)),
    ("-mbranch-protection",),
    isas=("aarch64",),
)

# These are all hints, which older assemblers and CPUs know only by number.
_BTI_C, _BTI_J, _BTI_JC, _PACIASP, _PACIBSP = (0xD503201F | hint << 5 for hint in (34, 36, 38, 25, 27))
_TAKES_CALL = "(bti j?c|paci[ab]sp|hint #?(34|38|25|27))"
_SIGNS = "paci[ab]sp|hint #?2[57]"
_TAKES_JUMP = "(bti j|hint #?3[68])"
# R_AARCH64_ABS64; MOVW_UABS_G0 and _G0_NC; ADR_PREL_LO21; ADD_ABS_LO12_NC; and three loads from the GOT.
_TAKES_ADDRESS = {257, 263, 264, 274, 277, 309, 312, 313}
_FEATURE = 1
_ATTRIBUTE = "branch-protection"
_OPTED_OUT = "a target attribute overrides -mbranch-protection."


def _is_on(build: Build) -> bool:
    # To clang the older flag is the same option, so the later of the two wins.
    flag = build.choice(
        "-mbranch-protection", *(["-msign-return-address"] if build.identity.is_clang else [])
    )
    return bool({"bti", "standard"} & set(re.split("[=+]", flag)))


def _compiled(build: Build) -> list[Function]:
    return build.compiled if _is_on(build) else []


def _word(code: ObjectFile, place: Place) -> int:
    return int.from_bytes(code.bytes_at(place, 4), "little")


def _failure(build: Build, function: Function, evidence: str, shown_by: witness.Witness) -> Verdict:
    if function.source_name in build.functions_with(_ATTRIBUTE):
        return documented(evidence, _OPTED_OUT, shown_by)
    return defect(evidence, shown_by)


def _pointers(code: ObjectFile) -> Iterator[Place]:
    """The addresses that data holds, or that a function computes of another."""
    yield from (r.target for r in code.data_relocations if r.target and r.type in _TAKES_ADDRESS)
    for function in code.functions:
        for relocation in code.relocations_in(function.section, function.start, function.end):
            if relocation.target and relocation.type in _TAKES_ADDRESS:
                yield relocation.target
        for instruction in code.instructions(function):
            # The assembler resolves this one itself. A function's own start is how some jump tables begin.
            if instruction.mnemonic == "adr" and not code.relocations_at(function, instruction):
                address = int(instruction.operands.rpartition("#")[2], 0)
                if not function.start <= address <= function.end:
                    yield function.section, address


@BTI.invariant(
    "entries", Method.STATIC, "A function that can be called indirectly begins with BTI C or PACIASP."
)
def entries(build: Build) -> Verdict:
    code, functions, verdicts = build.object, _compiled(build), []
    taken = set(_pointers(code)) if functions else set()
    taken |= {(function.section, function.start) for function in code.functions if function.is_resolver}
    for function in functions:
        start = (function.section, function.start)
        if not function.size or function.is_cold or not (function.is_public or start in taken):
            continue
        if _word(code, start) in (_BTI_C, _BTI_JC, _PACIASP, _PACIBSP):
            verdicts.append(passed(f"The entry of {function.name} takes an indirect call"))
        elif code.instructions(function)[0].mnemonic != "brk":  # It traps either way.
            evidence = (
                f"An indirect call of {function.name} faults: its entry is neither BTI C nor PACIASP.\n"
            )
            shown_by = witness.in_function(build.label(function), *witness.next_instruction(_TAKES_CALL))
            verdicts.append(_failure(build, function, evidence + code.listing(function, start[1]), shown_by))
    return worst(verdicts, "no function can be called indirectly")


@BTI.invariant("after-setjmp", Method.STATIC, "BTI J follows each call of a function that returns twice.")
def after_setjmp(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _compiled(build):
        for call, callee in landing.calls_that_return_twice(build, function, "bl"):
            what = f"The return from {callee} in {function.name}"
            if _word(code, (function.section, call.end)) in (_BTI_J, _BTI_JC):
                verdicts.append(passed(f"{what} is BTI J"))
                continue
            evidence = f"{what} is not BTI J, so a second return faults.\n{code.listing(function, call.end)}"
            shown_by = landing.after_each_call(build, function, "bl", _TAKES_JUMP)
            if build.choice("-mno-bti-at-return-twice"):
                verdicts.append(documented(evidence, "-mno-bti-at-return-twice asks for that.", shown_by))
            elif landing.ignores_library_names(build):
                verdicts.append(documented(evidence, landing.NO_BUILTINS, shown_by))
            else:
                verdicts.append(_failure(build, function, evidence, shown_by))
    return worst(verdicts, "nothing calls setjmp or its kin")


def _jump_labels(build: Build) -> tuple[set[str], set[str]]:
    """The labels in jump tables, and those that a computed goto may use.

    They come from the assembly: a table holds scaled distances, of which the object keeps no record.
    """
    labels, bases, computed, is_loaded = set(), set(), set(), True
    for line in build.assembly.splitlines():
        if section := re.match(r'\s+\.(?:section\s+"?([^\s,"]+)|(text|data)\b)', line):
            is_loaded = (section[1] or f".{section[2]}").startswith((".text", ".rodata", ".data"))
        elif distance := re.match(r"\s+\.(?:[248]?byte|[hx]?word)\s+\(?(\.L\w+) ?- ?(\.L\w+)", line):
            labels |= {distance[1]} if is_loaded else set()
            bases.add(distance[2])
        elif is_loaded and (taken := re.match(r"\s+(?:\.xword\s+|adrp?\s+\w+, )(\.L\w+)", line)):
            computed.add(taken[1])
    return labels, computed - bases


def _first_instructions(build: Build, function: Function) -> dict[str, str]:
    """For each label in a function's assembly, the instruction that it stands before."""
    name = re.escape(function.name)
    body = re.search(rf"^{name}:(.*?)^\s+\.size\s+{name},", build.assembly, re.DOTALL | re.MULTILINE)
    found: dict[str, str] = {}
    waiting = []
    for line in body[1].splitlines() if body else ():
        if label := re.match(r"(\.L\w+):", line):
            waiting.append(label[1])
        elif re.match(r"\s+[a-z]", line):
            found |= dict.fromkeys(waiting, " ".join(line.split()))
            waiting = []
        elif re.match(r"\s+\.(section|text|[248]?byte|[hx]?word|zero|string|asci[iz])\b", line):
            waiting = []  # They label data, or the end of the code.
    return found


@BTI.invariant("jump-targets", Method.STATIC, "Each target of a jump table or a computed goto is BTI J.")
def jump_targets(build: Build) -> Verdict:
    code, verdicts = build.object, []
    jumping = [
        function
        for function in _compiled(build)
        if not function.is_cold and any(i.mnemonic == "br" for i in code.instructions(function))
    ]
    if jumping and build.defers_code:
        return not_applicable("jump tables are read from the assembly, and under -flto there is none")
    in_tables, computed = _jump_labels(build) if jumping else (set(), set())
    for function in jumping:
        labels = in_tables | computed if landing.has_computed_goto(build, function) else in_tables
        targets = {k: first for k, first in _first_instructions(build, function).items() if k in labels}
        if "pc" in build.choice("-mbranch-protection").split("+"):
            # The address of the instruction that signs is part of the signature. Nothing jumps there.
            targets = {k: first for k, first in targets.items() if not re.match(_SIGNS, first)}
        if missing := [k for k, first in targets.items() if not re.match(f"{_TAKES_JUMP}|brk", first)]:
            evidence = f"An indirect jump in {function.name} faults: its target is not BTI J.\n"
            evidence += "\n".join(f"  {label}: {targets[label]}" for label in missing[:5])
            # Several labels may stand at one place, but those before different instructions do not.
            words = (
                _word(code, (p.section, i.address))
                for p in code.parts(function)
                for i in code.instructions(p)
            )
            wanted = sum(word in (_BTI_J, _BTI_JC) for word in words) + len({targets[k] for k in missing})
            shown_by = witness.in_function(function.name, *witness.present(f"^ {_TAKES_JUMP}", wanted))
            verdicts.append(_failure(build, function, evidence, shown_by))
        elif targets:
            verdicts.append(
                passed(f"the {len(targets)} targets of indirect jumps in {function.name} are BTI J")
            )
    return worst(verdicts, "there is no indirect jump to a label")


@BTI.invariant("marked", Method.STATIC, "The object is marked as fit for BTI.")
def marked(build: Build) -> Verdict:
    if not _compiled(build):
        return not_applicable("the flags ask for no BTI, or there is no code")
    if properties.has_feature(build.object, _FEATURE):
        return passed("the object has the BTI property")
    evidence = "The object has no BTI property, so BTI is off for every program that holds it."
    shown_by = properties.witness_of("aarch64", _FEATURE)
    if build.functions_with(_ATTRIBUTE):
        return documented(evidence, _OPTED_OUT, shown_by)
    return defect(evidence, shown_by)
