"""Stack canaries."""

import re
from collections.abc import Iterator

from fuzzer.hardening import c_source, witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method, returns
from fuzzer.hardening.checkers.handlers import never_returns
from fuzzer.hardening.objects import DISASSEMBLED, Function, is_return
from fuzzer.hardening.observations import Ending, Frame
from fuzzer.hardening.verdicts import Verdict, defect, documented, not_applicable, passed, unpromised, worst

CANARY = Mechanism(
    "canary",
    (("-fstack-protector-strong",), ("-fstack-protector-all",), ("-fstack-protector",)),
    ("-fstack-protector", "-fno-stack-protector"),
)

_HANDLERS = {"__stack_chk_fail", "__stack_chk_fail_local"}
_OPT_OUT = r"no_stack_protector|stack-protector|safebuffers|\b(__)?naked(__)?\b"
_NO_FRAME = "no stack buffer reaches sink() from main"
_X86_REGISTERS = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))
# Code that is not the program's could be what left the guard in a register.
_HARMLESS = {*_HANDLERS, "__stack_chk_guard", "sink", "_GLOBAL_OFFSET_TABLE_", "memset", "memcpy"}


def _level(build: Build) -> str:
    """One of off, explicit, basic, strong and all."""
    flag = build.choice(*CANARY.prefixes)
    if flag in ("", "-fno-stack-protector"):
        return "off"
    if any(given.startswith("-fsanitize=") and "safe-stack" in given for given in build.given):
        return "off"  # SafeStack takes over, and moves the buffers to a stack of their own.
    return flag.removeprefix("-fstack-protector").lstrip("-") or "basic"


def checks_canary(build: Build, function: Function) -> bool:
    return bool(build.object.references(function) & _HANDLERS)


def calls_handler(function: Function) -> witness.Witness:
    return witness.in_function(function.name, *witness.present("__stack_chk_fail"))


def never(frame: Frame, fields: str) -> witness.Witness:
    """The runtime reports no buffer of this size whose later fields match."""
    return witness.in_report(*witness.absent(f'"size":{frame.size},.*{fields}'), function=frame.function)


def _leaves_by_itself(build: Build, function: Function) -> bool:
    """Whether its return instruction may be the program's own, before which no compiler puts a check."""
    if build.has_inline_assembly(r"\bret"):
        return True
    return returns.unwinds(build, function)


def eligible(build: Build) -> Iterator[Function]:
    """The compiler's own functions that return, and so have a place for a check, and have not opted out."""
    if any(function.name in _HANDLERS for function in build.object.functions):
        return  # Calls to a handler of the program's own need no relocation, so they would be missed.
    opted_out = build.functions_with(_OPT_OUT)
    for function in build.compiled:
        compiled = function.name in build.stack_usage and function.source_name not in opted_out
        does_return = compiled and any(map(is_return, build.object.instructions(function)))
        if does_return and (checks_canary(build, function) or not _leaves_by_itself(build, function)):
            yield function


def frames(build: Build) -> list[Frame]:
    return list(build.observed.frames) if "sink" in build.object.undefined else []


def _functions_that_ran(build: Build) -> list[Function]:
    """The object's, unless link-time optimisation makes other code for a program than for its one file."""
    return [] if build.defers_code else build.object.functions


def _guarded(build: Build) -> list[Frame]:
    """Frames with a working canary."""
    return [frame for frame in frames(build) if frame.canary]


def _is_dynamic(build: Build, frame: Frame) -> bool:
    # gcc lists a clone such as f.constprop.0 without its number.
    names = (frame.function, frame.function.rstrip("0123456789").removesuffix("."))
    return any(build.stack_usage.get(name) == "dynamic" for name in names)


def _evidence(build: Build, frame: Frame, claim: str) -> str:
    code = [build.object.listing(f) for f in _functions_that_ran(build) if f.name == frame.function]
    shown = ["Code:", *code] if code and 0 < code[0].count("\n") < 80 else []
    return "\n".join([claim, frame.layout(), *shown])


@CANARY.invariant(
    "symbols", Method.STATIC, "A function that the protection level covers calls the failure handler."
)
def symbols(build: Build) -> Verdict:
    level = _level(build)
    if level in ("off", "explicit"):
        return not_applicable("the flags ask for no canary")
    holders = {frame.function: frame for frame in frames(build) if frame.return_slot}
    verdicts = []
    for function in eligible(build):
        frame = holders.get(function.name) if function in _functions_that_ran(build) else None
        if checks_canary(build, function):
            verdicts.append(passed(f"{function.name} calls __stack_chk_fail"))
        elif level == "all":
            claim = f"{function.name} never calls __stack_chk_fail under -fstack-protector-all."
            verdicts.append(defect(f"{claim}\n{build.object.listing(function)}", calls_handler(function)))
        elif frame:
            evidence = _evidence(build, frame, f"{function.name} exposes a stack buffer and has no canary.")
            basic = "-fstack-protector covers only alloca and character arrays of 8 bytes or more."
            shown_by = calls_handler(function)
            verdicts.append(
                defect(evidence, shown_by) if level == "strong" else documented(evidence, basic, shown_by)
            )
    return worst(verdicts, "no function is known to need a canary")


@CANARY.invariant("opt-out", Method.STATIC, "A function that opts out, by attribute or flag, has no canary.")
def opt_out(build: Build) -> Verdict:
    everything = build.choice(*CANARY.prefixes) == "-fno-stack-protector"
    if build.functions_with(r"\bstack_protect\b|\boptimize\b") and everything:
        return not_applicable("attributes override the flag")
    attribute = "no_stack_protector"
    names = c_source.surely_have(build.preprocessed, attribute) if build.mentions(attribute) else set()
    if (everything or names) and re.search(r"\b__stack_chk_fail\w*\s*\(", build.preprocessed):
        return not_applicable("the program calls the failure handler itself")
    verdicts = [
        defect(
            f"{function.name} opted out, but calls __stack_chk_fail.\n{build.object.listing(function)}",
            witness.in_function(function.name, *witness.absent("__stack_chk_fail")),
        )
        if checks_canary(build, function)
        else passed(f"{function.name} has no canary")
        for function in build.object.functions
        if function.name in build.stack_usage and (everything or function.name in names)
    ]
    return worst(verdicts, "no function opts out")


@CANARY.invariant(
    "dynamic-protected", Method.STATIC, "A function with a VLA or alloca has a canary.", DISASSEMBLED
)
def dynamic_protected(build: Build) -> Verdict:
    if _level(build) in ("off", "explicit"):
        return not_applicable("the flags ask for no canary")
    verdicts = []
    for function in eligible(build):
        if build.stack_usage[function.name] != "dynamic":
            continue
        if checks_canary(build, function):
            verdicts.append(passed(f"{function.name} allocates on the stack and has a canary"))
        else:
            claim = f"{function.name} allocates on the stack at run time, but never calls __stack_chk_fail."
            verdicts.append(defect(f"{claim}\n{build.object.listing(function)}", calls_handler(function)))
    return worst(verdicts, "no function has a VLA or alloca")


@CANARY.invariant(
    "before-return", Method.RUN, "An overflow meets the canary before it meets the return address."
)
def before_return(build: Build) -> Verdict:
    verdicts = []
    for frame in _guarded(build):
        if not frame.return_slot:
            continue
        if frame.overflow is Ending.HIJACKED:
            claim = (
                f"Writing {frame.return_slot - frame.buffer + build.object.elf.elfclass // 8} bytes to a "
                f"{frame.size}-byte buffer of {frame.function} replaced its return address. The function "
                "then returned to the address written, and its canary check passed."
            )
            shown_by = never(frame, '"canary":-.*"overflow":"hijacked"')
            verdicts.append(defect(_evidence(build, frame, claim), shown_by))
        elif frame.return_slot < frame.buffer or frame.buffer < frame.canary < frame.return_slot:
            verdicts.append(passed(frame.layout()))
    return worst(verdicts, _NO_FRAME)


def _below_canary(build: Build, chosen: list[Frame], otherwise: str) -> Verdict:
    verdicts = []
    for frame in chosen:
        if frame.buffer < frame.canary:
            verdicts.append(passed(frame.layout()))
            continue
        evidence = _evidence(build, frame, f"A buffer of {frame.function} lies above its canary.")
        shown_by = never(frame, '"above_canary":true')
        if frame.return_slot and frame.buffer > frame.return_slot > frame.canary:
            # Spilled parameters of a split structure, for one; the next canary up is the caller's.
            why = "the area above the return address holds arguments."
            verdicts.append(unpromised(evidence, why, shown_by))
        else:
            verdicts.append(defect(evidence, shown_by))
    return worst(verdicts, otherwise)


@CANARY.invariant("dynamic-below", Method.RUN, "VLAs and alloca blocks lie below the canary.")
def dynamic_below(build: Build) -> Verdict:
    chosen = [frame for frame in _guarded(build) if _is_dynamic(build, frame)]
    return _below_canary(build, chosen, "no buffer of a dynamic frame reaches sink()")


@CANARY.invariant("mixed-buffers", Method.RUN, "In a frame with several buffers, all lie below the canary.")
def mixed_buffers(build: Build) -> Verdict:
    guarded = _guarded(build)
    mixed = [f for f in guarded if any(g.function == f.function and g.buffer != f.buffer for g in guarded)]
    return _below_canary(build, mixed, "no frame passes two buffers to sink()")


@CANARY.invariant(
    "slot-not-moved", Method.RUN, "In a fixed frame, the canary's slot stays above the buffers."
)
def slot_not_moved(build: Build) -> Verdict:
    chosen = [frame for frame in _guarded(build) if not _is_dynamic(build, frame)]
    return _below_canary(build, chosen, "no buffer of a fixed frame reaches sink()")


@CANARY.invariant("compared", Method.RUN, "A change to either end of the canary stops the return.")
def compared(build: Build) -> Verdict:
    # A frame without a canary may hold a copy of the guard that an earlier call left there.
    protected = {function.name for function in _functions_that_ran(build) if checks_canary(build, function)}
    verdicts = []
    for frame in frames(build):
        if frame.function not in protected and not frame.canary:
            continue
        for which, ending in (("first", frame.first_byte), ("last", frame.last_byte)):
            if ending is Ending.HIJACKED:
                claim = (
                    f"With the {which} byte of every copy of the guard in its frame changed, "
                    f"{frame.function} still returned to a replaced address."
                )
                shown_by = never(frame, f'"{which}_byte":"hijacked"')
                verdicts.append(defect(_evidence(build, frame, claim), shown_by))
            elif ending is Ending.ABORTED:
                verdicts.append(passed(f"{frame.function} aborts when one byte of its canary changes"))
    return worst(verdicts, _NO_FRAME)


@CANARY.invariant("handler-noreturn", Method.RUN, "__stack_chk_fail never returns.")
def handler_noreturn(build: Build) -> Verdict:
    return never_returns(build, "__stack_chk_fail")


@CANARY.invariant(
    "guard-not-spilled", Method.RUN, "The check takes neither the guard nor its address from the frame."
)
def guard_not_spilled(build: Build) -> Verdict:
    verdicts = []
    for frame in _guarded(build):
        if Ending.HIJACKED in (frame.forged, frame.forged_anywhere):
            claim = (
                f"The frame of {frame.function} holds the guard {frame.guard_copies} time(s) and its address "
                f"{frame.guard_pointers} time(s). With all of them set to agree on a chosen value, the check "
                "passed and the function returned to a replaced address."
            )
            evidence = _evidence(build, frame, claim)
            reachable = frame.forged is Ending.HIJACKED and frame.return_slot > frame.buffer
            why = "an overflow of this buffer does not reach all of those slots."
            if reachable:
                verdicts.append(defect(evidence, never(frame, '"forged":"hijacked"')))
            else:
                verdicts.append(unpromised(evidence, why, never(frame, '"forged[_a-z]*":"hijacked"')))
        elif frame.return_slot and frame.forged is not Ending.CRASHED:
            verdicts.append(passed(f"{frame.function} checks against a value outside its frame"))
    return worst(verdicts, _NO_FRAME)


@CANARY.invariant(
    "guard-cleared", Method.RUN, "No register holds the guard at a call or after a return.", DISASSEMBLED
)
def guard_cleared(build: Build) -> Verdict:
    if not _guarded(build):
        return not_applicable(_NO_FRAME)
    if build.defers_code or build.object.undefined - _HARMLESS:
        return not_applicable("the program calls library code, which may be what fills a register")
    for probe in build.observed.of("register"):
        prefix = "r" if build.identity.isa == "loongarch64" else "x"
        name = _X86_REGISTERS[probe.a % 16] if build.identity.isa == "x86_64" else f"{prefix}{probe.a}"
        when = f"when {probe.function} calls sink" if probe.b else "after main returns"
        evidence = f"Register {name} holds the guard {when}."
        shown_by = witness.in_report(*witness.absent('"kind":"register"'), function=probe.function)
        if build.identity.is_clang:
            return unpromised(
                evidence, "clang does not undertake to clear the guard from registers.", shown_by
            )
        return defect(evidence, shown_by)
    return passed("no register holds the guard at any call of sink, or after main")
