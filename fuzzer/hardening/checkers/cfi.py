"""Forward-edge control-flow integrity: clang's cfi-icall and kcfi."""

import re

from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method
from fuzzer.hardening.observations import Ending, Probe
from fuzzer.hardening.verdicts import Verdict, defect, documented, passed, unpromised, worst

CFI = Mechanism(
    "cfi",
    (
        ("-fsanitize=kcfi",),
        ("-fsanitize=cfi-icall", "-flto", "-fvisibility=hidden", "-fno-sanitize-ignorelist"),
    ),
    ("-fsanitize=cfi", "-fsanitize=kcfi"),
)


def _probes(build: Build, kind: str) -> list[Probe]:
    schemes = build.choice(*CFI.prefixes).removeprefix("-fsanitize=").split(",")
    checked = {"cfi", "cfi-icall", "kcfi"} & set(schemes) and not build.choice("-fno-sanitize=")
    return build.observed.of(kind) if checked and "PROBE_" in build.source else []


def _must_trap(build: Build, probes: list[Probe], otherwise: str) -> Verdict:
    verdicts = []
    for probe in probes:
        what = f"Line {probe.line}: a call of {probe.subject}"
        if probe.ending in (Ending.TRAPPED, Ending.ABORTED):
            verdicts.append(passed(f"{what} was stopped"))
        elif probe.ending is Ending.SURVIVED:
            evidence = f"{what}, which is not its type, went through."
            if "no_sanitize" in build.preprocessed or build.choice(
                "-fsanitize-ignorelist", "-fsanitize-recover"
            ):
                verdicts.append(
                    documented(
                        evidence,
                        "no_sanitize, ignore lists and recovery lift the check.",
                        probe.never_again(),
                    )
                )
            elif probe.kind == "call" and build.choice("-fsanitize-cfi-icall-"):
                verdicts.append(
                    documented(evidence, "this flag makes several types count as one.", probe.never_again())
                )
            else:
                verdicts.append(defect(evidence, probe.never_again()))
    return worst(verdicts, otherwise)


@CFI.invariant("mismatch-traps", Method.RUN, "An indirect call through the wrong function type traps.")
def mismatch_traps(build: Build) -> Verdict:
    mismatched = [probe for probe in _probes(build, "call") if not probe.a]
    return _must_trap(build, mismatched, "no PROBE_CALL ran with a wrong type")


@CFI.invariant("foreign-traps", Method.RUN, "An indirect call of code that has no CFI type traps.")
def foreign_traps(build: Build) -> Verdict:
    return _must_trap(build, _probes(build, "foreign"), "no PROBE_FOREIGN_CALL ran")


@CFI.invariant("match-allowed", Method.RUN, "An indirect call through the function's own type goes through.")
def match_allowed(build: Build) -> Verdict:
    verdicts = []
    for probe in _probes(build, "call"):
        what = f"Line {probe.line}: a call of {probe.subject}, a compatible type,"
        name = re.escape(probe.subject.partition(" ")[0])
        if probe.a and probe.ending is Ending.SURVIVED:
            verdicts.append(passed(f"{what} went through"))
        elif probe.a and probe.ending is Ending.TRAPPED:
            if not re.search(rf"\b{name}\s*\([^;{{]*\)\s*\{{", build.source):
                verdicts.append(
                    documented(
                        f"{what} trapped.", "the callee must be built with CFI too.", probe.never_again()
                    )
                )
            elif re.search(r"\benum\b|\)\s*\(\s*\)|\[\s*\]\s*\)|trap|unreachable", build.source):
                why = "CFI compares types as spelled, and C lets some different spellings be compatible."
                verdicts.append(unpromised(f"{what} trapped.", why, probe.never_again()))
            else:
                verdicts.append(defect(f"{what} trapped.", probe.never_again()))
    return worst(verdicts, "no PROBE_CALL ran with the right type")
