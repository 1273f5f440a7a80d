"""Indirect branch tracking on x86-64. Few CPUs enforce it, so the code is read rather than run."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from elftools.common.construct_utils import ULEB128

from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method
from fuzzer.hardening.objects import Function, Instruction, ObjectFile, Place
from fuzzer.hardening.verdicts import Verdict, defect, documented, not_applicable, passed, unpromised, worst

IBT = Mechanism(
    "ibt",
    (("-fcf-protection=full",), ("-fcf-protection=branch",), ("-fcf-protection=branch", "-fsanitize=kcfi")),
    ("-fcf-protection",),
    isas=("x86_64",),
)

ENDBR = bytes.fromhex("f30f1efa")
_RETURNS_TWICE = {"setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "vfork", "getcontext"}
_ABSOLUTE = {1, 10, 11}  # R_X86_64_64, _32 and _32S.
_PC32 = 2
_NOT_POINTERS = (".eh_frame", ".gcc_except_table", "__patchable", "__mcount", ".kcfi_traps", ".stack_sizes")
_OMITTED, _ULEB128 = 0xFF, 0x01
_NOCF_CHECK = "the nocf_check attribute turns tracking off."


def _tracked(build: Build) -> bool:
    flag = build.choice("-fcf-protection")
    return flag in ("-fcf-protection", "-fcf-protection=full", "-fcf-protection=branch")


def _compiled(build: Build) -> list[Function]:
    """With tracking on, the functions that came from C. Assembly is its author's business."""
    names = {name.partition(".")[0] for name in build.stack_usage} if _tracked(build) else set()
    return [f for f in build.object.functions if f.source_name in names and not f.is_resolver]


def _expect_endbr(build: Build, place: Place, what: str) -> Verdict:
    if build.object.bytes_at(place, len(ENDBR)) == ENDBR:
        return passed(f"{what} is ENDBR64")
    function = build.object.function_at(place)
    evidence = f"{what} (at {place[1]:#x}) is not ENDBR64."
    if function:
        evidence += "\n" + build.object.listing(function, place[1])
    if function and place[1] == function.start:
        if function.source_name in build.functions_with("nocf_check"):
            return documented(evidence, _NOCF_CHECK)
        if build.choice("-mmanual-endbr"):
            return documented(evidence, "-mmanual-endbr marks only functions with the cf_check attribute.")
    return defect(evidence)


def _is_branch(instruction: Instruction) -> bool:
    return re.match(r"(notrack |bnd )?(j|call)", instruction.mnemonic) is not None


def _is_indirect(instruction: Instruction) -> bool:
    return _is_branch(instruction) and not re.fullmatch(r"0x[0-9a-f]+|\d+", instruction.operands)


def _operand_places(code: ObjectFile, function: Function) -> Iterator[Place]:
    """The addresses that a function computes or reads, leaving out where it branches directly."""
    for instruction in code.instructions(function):
        if _is_branch(instruction) and not _is_indirect(instruction):
            continue
        relocations = code.relocations_in(function.section, instruction.address, instruction.end)
        for relocation in relocations:
            if relocation.target and not (_is_branch(instruction) and "rip" in instruction.operands):
                bias = 0 if relocation.type in _ABSOLUTE else instruction.end - relocation.place[1]
                yield relocation.target[0], relocation.target[1] + bias
        relative = re.search(r"\[rip(?: ([+-]) (\w+))?\]", instruction.operands)
        if relative and not relocations and instruction.mnemonic == "lea":
            yield function.section, instruction.end + int(f"{relative[1] or ''}{relative[2] or 0}", 0)


def _stored_places(code: ObjectFile) -> Iterator[tuple[Place, Place]]:
    """Each pointer in data, as its own place and the place that it names."""
    for relocation in code.relocations:
        section = relocation.place[0]
        is_data = not code.is_code(section) and not code.section_names[section].startswith(_NOT_POINTERS)
        if is_data and relocation.target and relocation.type in _ABSOLUTE:
            yield relocation.place, relocation.target


def _table_targets(code: ObjectFile, function: Function) -> set[Place]:
    """Where the tables that a function uses lead, inside that function."""
    parts = code.parts(function)
    all_bases = {place for other in code.functions for place in _operand_places(code, other)}
    targets = set()
    for section, base in {place for part in parts for place in _operand_places(code, part)}:
        if code.is_code(section):
            continue
        offset = base
        while offset == base or (section, offset) not in all_bases:
            entries = code.relocations_in(section, offset, offset + 1)
            if not entries or not entries[0].target:
                break
            relative = entries[0].type == _PC32
            target = (entries[0].target[0], entries[0].target[1] - (offset - base if relative else 0))
            if any(part.holds(target) for part in parts):
                targets.add(target)
            offset += 4 if relative else 8
    return targets


@IBT.invariant("entries", Method.STATIC, "A function that can be called indirectly begins with ENDBR.")
def entries(build: Build) -> Verdict:
    code, functions = build.object, _compiled(build)
    taken = {place for function in functions for place in _operand_places(code, function)}
    taken |= {target for _, target in _stored_places(code)}
    verdicts = [
        _expect_endbr(build, (function.section, function.start), f"The entry of {function.name}")
        for function in functions
        if function.size
        and ".cold" not in function.name
        and (function.exported or (function.section, function.start) in taken)
    ]
    return worst(verdicts, "no function can be called indirectly")


@IBT.invariant("after-setjmp", Method.STATIC, "ENDBR follows each call of a function that returns twice.")
def after_setjmp(build: Build) -> Verdict:
    code = build.object
    verdicts = [
        _expect_endbr(
            build, (function.section, call.end), f"The return from {used.symbol} in {function.name}"
        )
        for function in _compiled(build)
        for call in code.instructions(function)
        if call.mnemonic == "call"
        for used in code.relocations_in(function.section, call.address, call.end)
        if used.symbol in _RETURNS_TWICE
    ]
    return worst(verdicts, "nothing calls setjmp or its kin")


def _pads(table: bytes) -> Iterator[int]:
    """The offsets of the landing pads that a language-specific data area lists."""
    stream = io.BytesIO(table)

    def number() -> int:
        return int(ULEB128("").parse_stream(stream))  # type: ignore[no-untyped-call,unused-ignore]

    if stream.read(1)[0] != _OMITTED:
        return  # The pads count from somewhere other than the function's start.
    if stream.read(1)[0] != _OMITTED:
        number()
    if stream.read(1)[0] != _ULEB128:
        return
    length = number()
    end = stream.tell() + length
    while stream.tell() < end:
        _start, _size, pad, _action = number(), number(), number(), number()
        if pad:
            yield pad


@IBT.invariant("landing-pads", Method.STATIC, "Each exception landing pad begins with ENDBR.")
def landing_pads(build: Build) -> Verdict:
    code, verdicts = build.object, []
    start = None
    # An unwind entry names its function, then that function's table.
    for relocation in code.relocations if _tracked(build) else []:
        if code.section_names[relocation.place[0]] != ".eh_frame" or not relocation.target:
            continue
        section, offset = relocation.target
        if code.is_code(section):
            start = relocation.target
        elif start and code.section_names[section].startswith(".gcc_except_table"):
            for pad in _pads(code.data(section)[offset:]):
                verdicts.append(_expect_endbr(build, (start[0], start[1] + pad), "A landing pad"))
    return worst(verdicts, "there is no landing pad")


@IBT.invariant("ifunc-resolvers", Method.STATIC, "Each IFUNC resolver begins with ENDBR.")
def ifunc_resolvers(build: Build) -> Verdict:
    verdicts = [
        _expect_endbr(build, (function.section, function.start), f"The resolver of {function.name}")
        for function in build.object.functions
        if function.is_resolver and _tracked(build)
    ]
    return worst(verdicts, "there is no IFUNC")


@IBT.invariant("trampolines", Method.RUN, "The trampoline of a nested function begins with ENDBR.")
def trampolines(build: Build) -> Verdict:
    verdicts = []
    if _tracked(build) and "sink_code" in build.object.undefined:
        for probe in build.observed.of("trampoline"):
            first = probe.a.to_bytes(4, "little")
            evidence = f"A trampoline on the stack begins with {first.hex(' ')}."
            verdicts.append(passed(evidence) if first == ENDBR else defect(evidence))
    return worst(verdicts, "no trampoline reaches sink_code()")


@IBT.invariant("jump-targets", Method.STATIC, "Each target of a tracked indirect jump is ENDBR.")
def jump_targets(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _compiled(build):
        jumps = {i.mnemonic for i in code.instructions(function) if _is_indirect(i) and "jmp" in i.mnemonic}
        if "jmp" not in jumps or ".cold" in function.name:
            continue
        targets = {place for place in _operand_places(code, function) if function.holds(place)}
        # Beside an untracked jump, there is no telling which of the two uses a table.
        if "notrack jmp" not in jumps:
            targets |= _table_targets(code, function)
        for place in sorted(targets - {(function.section, function.start)}):
            verdicts.append(_expect_endbr(build, place, f"A target of an indirect jump in {function.name}"))
    return worst(verdicts, "there is no tracked indirect jump to a label")


@IBT.invariant("no-stray-endbr", Method.STATIC, "The bytes of ENDBR occur in code only as that instruction.")
def no_stray_endbr(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _compiled(build):
        instructions = code.instructions(function)
        if any(instruction.mnemonic == ".byte" for instruction in instructions):
            continue  # Past an instruction that did not decode, the boundaries are guesses.
        starts = {instruction.address for instruction in instructions}
        verdicts.append(passed(f"{function.name} has no stray ENDBR64"))
        for match in re.finditer(ENDBR, code.bytes_at((function.section, function.start), function.size)):
            address = function.start + match.start()
            if address not in starts:
                evidence = (
                    f"{function.name} has the bytes of ENDBR64 inside an instruction, at {address:#x}: "
                    f"an indirect branch may land there.\n{code.listing(function, address, 1)}"
                )
                why = "compilers rewrite some such constants, but no manual says that they catch all."
                verdicts.append(unpromised(evidence, why))
    return worst(verdicts, "there is no code")


@IBT.invariant("notrack", Method.STATIC, "NOTRACK prefixes only jumps through a table.")
def notrack(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _compiled(build):
        for branch in filter(_is_indirect, code.instructions(function)):
            whole = next((f for f in code.functions if f.name == function.name.split(".cold")[0]), function)
            if not branch.mnemonic.startswith("notrack"):
                verdicts.append(passed(f"an indirect branch of {function.name} is tracked"))
            elif "jmp" in branch.mnemonic and _table_targets(code, whole):
                verdicts.append(passed(f"{function.name} uses NOTRACK with a jump table"))
            else:
                evidence = f"{function.name} has an untracked branch that uses no jump table.\n"
                evidence += code.listing(function, branch.address)
                asked = "nocf_check" in build.preprocessed
                verdicts.append(documented(evidence, _NOCF_CHECK) if asked else defect(evidence))
    return worst(verdicts, "there is no indirect branch")


def _type_name(entry: Any, outermost: bool = True) -> str:
    """A DWARF entry's type, spelled so that compatible types agree."""
    if "DW_AT_type" not in entry.attributes:
        return "void"
    inner = entry.get_DIE_from_attribute("DW_AT_type")
    kind = inner.tag.removeprefix("DW_TAG_").removesuffix("_type")
    if kind == "typedef" or (outermost and kind in ("const", "volatile", "restrict")):
        return _type_name(inner, outermost)
    if kind == "subroutine":
        return _signature(inner)
    if kind in ("base", "structure", "union", "enumeration"):
        name = inner.attributes.get("DW_AT_name")
        return str(name.value.decode(errors="replace")) if name else kind
    return f"{_type_name(inner, False)} {'*' if kind == 'pointer' else kind}"


def _signature(entry: Any) -> str:
    parameters = [_type_name(p) for p in entry.iter_children() if p.tag == "DW_TAG_formal_parameter"]
    return f"{_type_name(entry)} ({', '.join(parameters)})"


@IBT.invariant("fineibt-hashes", Method.STATIC, "Functions of different types have different FineIBT hashes.")
def fineibt_hashes(build: Build) -> Verdict:
    code = build.object
    hashes = {
        function.name.removeprefix("__cfi_"): instruction.operands.rpartition(" ")[2]
        for function in code.functions
        if function.name.startswith("__cfi_")
        for instruction in code.instructions(function)
        if instruction.mnemonic == "mov"
    }
    if len(hashes) < 2:
        return not_applicable("fewer than two functions carry a type hash (-fsanitize=kcfi)")
    build.cc(*build.flags, "-g", "-O0", "-c", "program.c", "-o", "types.o")
    dwarf = ObjectFile(build.read("types.o"), code.isa).elf.get_dwarf_info()
    types: dict[str, dict[str, str]] = defaultdict(dict)
    for unit in dwarf.iter_CUs():
        for entry in unit.get_top_DIE().iter_children():
            if entry.tag == "DW_TAG_subprogram" and "DW_AT_name" in entry.attributes:
                name = entry.attributes["DW_AT_name"].value.decode(errors="replace")
                if name in hashes:
                    types[hashes[name]][_signature(entry)] = name
    for value, sharing in types.items():
        if len(sharing) > 1:
            listed = " and ".join(f"{name}: {signature}" for signature, name in sharing.items())
            return unpromised(f"The hash {value} stands for both {listed}.", "a 32-bit hash can collide.")
    return passed(f"{len(types)} types have {len(types)} hashes")
