"""Indirect branch tracking on x86-64. Few CPUs enforce it, so the code is read rather than run."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from elftools.common.construct_utils import ULEB128

from fuzzer.hardening import witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method, landing, x86
from fuzzer.hardening.objects import Function, ObjectFile, Place
from fuzzer.hardening.verdicts import Verdict, defect, documented, not_applicable, passed, unpromised, worst
from fuzzer.hardening.witness import Witness

IBT = Mechanism(
    "ibt",
    (("-fcf-protection=full",), ("-fcf-protection=branch",), ("-fcf-protection=branch", "-fsanitize=kcfi")),
    ("-fcf-protection",),
    isas=("x86_64",),
)

ENDBR = bytes.fromhex("f30f1efa")
_OMITTED, _ULEB128 = 0xFF, 0x01
_NOCF_CHECK = "the nocf_check attribute turns tracking off."


def _tracked(build: Build) -> bool:
    flag = build.choice("-fcf-protection")
    return flag in ("-fcf-protection", "-fcf-protection=full", "-fcf-protection=branch")


def _compiled(build: Build) -> list[Function]:
    return build.compiled if _tracked(build) else []


def _is_endbr(code: ObjectFile, place: Place) -> bool:
    return code.bytes_at(place, len(ENDBR)) == ENDBR


def _expect_endbr(build: Build, function: Function, place: Place, what: str, shown_by: Witness) -> Verdict:
    if _is_endbr(build.object, place):
        return passed(f"{what} is ENDBR64")
    part = next((part for part in build.object.parts(function) if part.holds(place)), function)
    evidence = f"{what} (at {place[1]:#x}) is not ENDBR64.\n{build.object.listing(part, place[1])}"
    if place == (function.section, function.start):
        if function.source_name in build.functions_with("nocf_check"):
            return documented(evidence, _NOCF_CHECK, shown_by)
        if build.choice("-mmanual-endbr"):
            why = "-mmanual-endbr marks only functions with the cf_check attribute."
            return documented(evidence, why, shown_by)
    return defect(evidence, shown_by)


def _expect_at_entry(build: Build, function: Function, what: str) -> Verdict:
    shown_by = witness.in_function(build.label(function), *witness.next_instruction("endbr64"))
    return _expect_endbr(build, function, (function.section, function.start), what, shown_by)


def _expect_at_labels(build: Build, function: Function, places: set[Place], what: str) -> list[Verdict]:
    """Labels get other names from another compiler, so the witness counts the ENDBRs of the function."""
    code = build.object
    wanted = sum(i.mnemonic == "endbr64" for part in code.parts(function) for i in code.instructions(part))
    wanted += sum(not _is_endbr(code, place) for place in places)
    shown_by = witness.in_function(build.label(function), *witness.present("^ endbr64", wanted))
    return [_expect_endbr(build, function, place, what, shown_by) for place in sorted(places)]


@IBT.invariant("entries", Method.STATIC, "A function that can be called indirectly begins with ENDBR.")
def entries(build: Build) -> Verdict:
    functions = [function for function in _compiled(build) if function.size and not function.is_cold]
    taken = x86.addresses(build.object).pointers() if functions else set()
    verdicts = [
        _expect_at_entry(build, function, f"The entry of {function.name}")
        for function in functions
        if function.is_public or (function.section, function.start) in taken
    ]
    return worst(verdicts, "no function can be called indirectly")


@IBT.invariant("after-setjmp", Method.STATIC, "ENDBR follows each call of a function that returns twice.")
def after_setjmp(build: Build) -> Verdict:
    verdicts = [
        _expect_endbr(
            build,
            function,
            (function.section, call.end),
            f"The return from {callee} in {function.name}",
            landing.after_each_call(build, function, "call", "endbr64"),
        )
        for function in _compiled(build)
        for call, callee in landing.calls_that_return_twice(build, function, "call")
    ]
    verdict = worst(verdicts, "nothing calls setjmp or its kin")
    if verdict.standing and landing.ignores_library_names(build):
        return documented(verdict.evidence, landing.NO_BUILTINS, verdict.witness)
    return verdict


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
    code, owner = build.object, None
    pads: dict[Function, set[Place]] = defaultdict(set)
    # An unwind entry names its function, then that function's table.
    for relocation in code.relocations if _tracked(build) else []:
        if code.section_names[relocation.place[0]] != ".eh_frame" or not relocation.target:
            continue
        section, offset = relocation.target
        if code.is_code(section):
            owner = code.function_at(relocation.target)
        elif owner and code.section_names[section].startswith(".gcc_except_table"):
            places = {(owner.section, owner.start + pad) for pad in _pads(code.data(section)[offset:])}
            pads[code.whole(owner)] |= places
    verdicts = [
        verdict
        for function, places in pads.items()
        for verdict in _expect_at_labels(build, function, places, f"A landing pad of {function.name}")
    ]
    return worst(verdicts, "there is no landing pad")


@IBT.invariant("ifunc-resolvers", Method.STATIC, "Each IFUNC resolver begins with ENDBR.")
def ifunc_resolvers(build: Build) -> Verdict:
    verdicts = [
        _expect_at_entry(build, function, f"The resolver of {function.name}")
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
            shown_by = witness.in_report(*witness.absent(f'"kind":"trampoline","line":0,"a":{probe.a},'))
            verdicts.append(passed(evidence) if first == ENDBR else defect(evidence, shown_by))
    return worst(verdicts, "no trampoline reaches sink_code()")


@IBT.invariant("jump-targets", Method.STATIC, "Each target of a tracked indirect jump is ENDBR.")
def jump_targets(build: Build) -> Verdict:
    code, verdicts = build.object, []
    for function in _compiled(build):
        parts = code.parts(function)
        jumps = {i.mnemonic for part in parts for i in code.instructions(part) if x86.is_indirect(i)}
        if "jmp" not in jumps or function.is_cold:
            continue
        addresses, start = x86.addresses(code), (function.section, function.start)
        # The jump may be a tail call, so an address in the function is a target only for a computed goto.
        targets = {place for place in addresses.taken_by(function) if any(p.holds(place) for p in parts)}
        if targets - {start} and not landing.has_computed_goto(build, function):
            targets = set()
        if targets and (build.choice("-mspeculative-load") or "speculative_load" in build.preprocessed):
            # That hardening compares each return address with the one that it expects.
            targets -= {
                (p.section, i.end) for p in parts for i in code.instructions(p) if i.mnemonic == "call"
            }
        # Beside an untracked jump, there is no telling which of the two uses a table.
        if "notrack jmp" not in jumps:
            targets |= addresses.table_targets(function)
        what = f"A target of an indirect jump in {function.name}"
        verdicts += _expect_at_labels(build, function, targets - {start}, what)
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
    if build.choice("-fbasic-block-sections=").partition("=")[2] not in ("", "none", "labels"):
        return not_applicable("the blocks of a function lie apart, so its jump tables cannot be followed")
    code, verdicts = build.object, []
    for function in _compiled(build):
        for branch in filter(x86.is_indirect, code.instructions(function)):
            if not branch.mnemonic.startswith("notrack"):
                verdicts.append(passed(f"an indirect branch of {function.name} is tracked"))
            elif "jmp" in branch.mnemonic and x86.addresses(code).table_targets(code.whole(function)):
                verdicts.append(passed(f"{function.name} uses NOTRACK with a jump table"))
            else:
                evidence = f"{function.name} has an untracked branch that uses no jump table.\n"
                evidence += code.listing(function, branch.address)
                shown_by = witness.in_function(build.label(function), *witness.absent(f"^ {branch.mnemonic}"))
                if "nocf_check" in build.preprocessed:
                    verdicts.append(documented(evidence, _NOCF_CHECK, shown_by))
                elif build.has_inline_assembly("notrack"):
                    verdicts.append(documented(evidence, "inline assembly is emitted as written.", shown_by))
                else:
                    verdicts.append(defect(evidence, shown_by))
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
    # Linked, since pyelftools knows too few relocations to read the debug information of an object.
    dwarf = build.shared_library(("-g", "-O0", "-fno-lto")).elf.get_dwarf_info()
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
