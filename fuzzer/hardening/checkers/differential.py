"""One program under a toolchain and its peers: the same compiler for other ISAs, or in other versions.

No rule is needed to see that a peer protects what this toolchain leaves open. But back ends may differ by
design, so a difference is a lead and never a defect.
"""

import re
from collections.abc import Callable, Mapping

from fuzzer.hardening import witness
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method, canary, fortify
from fuzzer.hardening.observations import Ending
from fuzzer.hardening.toolchains import BuildError
from fuzzer.hardening.verdicts import Verdict, differs, not_applicable, passed, worst

DIFFERENTIAL = Mechanism(
    "differential",
    # Back ends inline differently, and then functions of one name are no longer the same code.
    tuple(
        (protector, "-U_FORTIFY_SOURCE", f"-D_FORTIFY_SOURCE={level}", "-fno-inline")
        for protector, level in (("-fstack-protector-strong", 3), ("-fstack-protector", 2))
    ),
    ("-fstack-protector", "-D_FORTIFY_SOURCE"),
)

# For each protection, as a statement: None where it holds, and where it does not, how to see that.
Protections = Mapping[str, witness.Witness | None]


def _compare(build: Build, protections: Callable[[Build], Protections], otherwise: str) -> Verdict:
    if not build.peers:
        return not_applicable("no other toolchain is the same compiler for another ISA or in another version")
    own, verdicts = protections(build), []
    for peer in build.peers:
        try:
            theirs = protections(peer)
        except BuildError:
            continue  # The peer's own cell reports it.
        name = f"{peer.toolchain.name} ({peer.identity})"
        for statement in (statement for statement in own if statement in theirs):
            if own[statement] is None or theirs[statement] is not None:
                verdicts.append(passed(f"as well protected as with {name}"))
            else:
                evidence = f"With {name}, {statement}. With {build.toolchain.name} that is not so."
                verdicts.append(differs(evidence, own[statement]))
    return worst(verdicts, otherwise)


def _canaries(build: Build) -> Protections:
    return {
        f"{function.name} has a canary": None
        if canary.checks_canary(build, function)
        else canary.calls_handler(function)
        for function in canary.eligible(build)
    }


def _checked_calls(build: Build) -> Protections:
    found: dict[str, witness.Witness | None] = {}
    for function in build.compiled:
        used = build.object.references(function)
        checked = {match[1] for name in used if (match := re.fullmatch(r"__(\w+)_chk", name))}
        for callee in sorted(checked | (used & build.object.undefined)):
            shown_by = witness.in_function(
                function.name, *witness.present(f"__{witness.literal(callee)}_chk")
            )
            found[f"{function.name} calls __{callee}_chk for {callee}"] = (
                None if callee in checked else shown_by
            )
    return found


def _overflows(build: Build) -> Protections:
    found: dict[str, witness.Witness | None] = {}
    # Without a canary it is only the ISA's frame layout that decides.
    for frame in (frame for frame in canary.frames(build) if frame.canary):
        statement = f"an overflow of the {frame.size}-byte buffer of {frame.function} cannot take its return"
        if frame.overflow is Ending.HIJACKED:
            found[statement] = canary.never(frame, '"canary":-.*"overflow":"hijacked"')
        elif frame.return_slot:
            found.setdefault(statement, None)
    return found


def _object_sizes(build: Build) -> Protections:
    found: dict[str, witness.Witness | None] = {}
    for probe in fortify.probes(build, "write", "print", "unsized"):
        stopped = f'"line":{probe.line},.*"subject":"{witness.literal(probe.subject)}","ending":"aborted"'
        statement = f"the {probe.subject} past the object at line {probe.line} is stopped"
        if probe.ending is Ending.ABORTED:
            found[statement] = None
        else:
            found.setdefault(statement, witness.in_report(*witness.present(stopped)))
    return found


@DIFFERENTIAL.invariant("canaries", Method.STATIC, "A function that has a canary with a peer has one here.")
def canaries(build: Build) -> Verdict:
    return _compare(build, _canaries, "the builds have no function in common")


@DIFFERENTIAL.invariant(
    "chk-calls", Method.STATIC, "A call that a peer sends to a _chk function goes there too."
)
def chk_calls(build: Build) -> Verdict:
    return _compare(build, _checked_calls, "the builds have no library call in common")


@DIFFERENTIAL.invariant(
    "overflows", Method.RUN, "An overflow that a peer stops does not take the return here."
)
def overflows(build: Build) -> Verdict:
    return _compare(build, _overflows, "no stack buffer reaches sink() in two builds")


@DIFFERENTIAL.invariant(
    "object-sizes", Method.RUN, "A write past an object that a peer stops is stopped here."
)
def object_sizes(build: Build) -> Verdict:
    return _compare(build, _object_sizes, "no PROBE_ macro that writes ran in two builds")
