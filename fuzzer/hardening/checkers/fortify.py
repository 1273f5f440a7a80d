"""_FORTIFY_SOURCE, and the object sizes that it rests on."""

import re

from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers import Mechanism, Method
from fuzzer.hardening.checkers.handlers import never_returns
from fuzzer.hardening.observations import UNKNOWN_SIZE, Ending, Probe
from fuzzer.hardening.verdicts import Verdict, defect, documented, passed, unpromised, worst

FORTIFY = Mechanism(
    "fortify",
    tuple(("-U_FORTIFY_SOURCE", f"-D_FORTIFY_SOURCE={level}") for level in (3, 2, 1)),
    ("-D_FORTIFY_SOURCE",),
)

_ERR_FAMILY = {"err", "errx", "warn", "warnx", "error", "error_at_line"}


def _level(build: Build) -> int:
    """The level in force. Without optimisation the C library's headers ignore the macro."""
    flag = build.choice("-D_FORTIFY_SOURCE", "-U_FORTIFY_SOURCE")
    if not flag.startswith("-D") or build.choice("-O") in ("", "-O0"):
        return 0
    # The source, or a flag in another spelling, may have set another level. The C library has the last word.
    value = build.macros.get("__USE_FORTIFY_LEVEL", flag.partition("=")[2])
    return int(value) if value.isdecimal() else 1


def probes(build: Build, *kinds: str, level: int = 1) -> list[Probe]:
    return build.observed.of(*kinds) if "PROBE_" in build.source and _level(build) >= level else []


def _overflows(build: Build, kind: str) -> list[Verdict]:
    verdicts = []
    for probe in probes(build, kind):
        size, whole = probe.a, probe.b
        what = f"Line {probe.line}: {probe.subject} of {size + 1} bytes into an object known to hold {size}"
        if probe.ending is Ending.ABORTED:
            verdicts.append(passed(f"{what} was stopped"))
        elif probe.ending is Ending.SURVIVED:
            evidence = f"{what} went through unchecked."
            if size != whole and build.identity.is_clang:
                why = "clang loses a member's size in the C library's inline wrappers, and checks the whole."
                verdicts.append(unpromised(evidence, why, probe.never_again()))
            elif build.mentions(r"\b_*optimize_*\s*\(|#pragma GCC optimize"):
                why = "FORTIFY needs optimisation, which the program overrides."
                verdicts.append(documented(evidence, why, probe.never_again()))
            else:
                verdicts.append(defect(evidence, probe.never_again()))
    return verdicts


def _percent_n(probe: Probe) -> Verdict | None:
    what = f"Line {probe.line}: {probe.subject} with %n in a writable format"
    if probe.b:
        return defect(f"{what} stored through its argument.", probe.never_again())
    return passed(f"{what} was stopped") if probe.ending is Ending.ABORTED else None


@FORTIFY.invariant(
    "chk-call", Method.RUN, "A write past an object of known size goes to a _chk call and aborts."
)
def chk_call(build: Build) -> Verdict:
    return worst(_overflows(build, "write"), "no PROBE_MEM* or PROBE_ST* ran on an object of known size")


@FORTIFY.invariant("trailing-array", Method.RUN, "An array at the end of a structure has its declared size.")
def trailing_array(build: Build) -> Verdict:
    strict = build.choice("-fstrict-flex-arrays") not in ("", "-fstrict-flex-arrays=0")
    verdicts = []
    for probe in probes(build, "member"):
        reported, declared = probe.a, probe.b
        size = "unknown" if reported == UNKNOWN_SIZE else f"{reported} bytes"
        evidence = (
            f"Line {probe.line}: {probe.subject} is declared with {declared} bytes; its size is {size}."
        )
        if reported != UNKNOWN_SIZE and reported <= declared:
            verdicts.append(passed(evidence))
        elif strict:
            verdicts.append(
                unpromised(
                    evidence, "__builtin_object_size may always give an upper bound.", probe.never_again()
                )
            )
        else:
            verdicts.append(
                documented(
                    evidence,
                    "without -fstrict-flex-arrays, any trailing array is flexible.",
                    probe.never_again(),
                )
            )
    return worst(verdicts, "no PROBE_MEMBER ran")


def _size_verdict(probe: Probe, subject: str) -> Verdict:
    """Too small a size aborts a correct program; too large a one is the estimate that manuals allow."""
    reported, real = probe.a, probe.b
    size = "unknown" if reported == UNKNOWN_SIZE else f"{reported} bytes"
    evidence = f"Line {probe.line}: {subject} holds {real} bytes; its size is {size}."
    if reported == real:
        return passed(evidence)
    if 0 <= reported < real:
        return defect(evidence, probe.never_again())
    return documented(evidence, "__builtin_dynamic_object_size may give an upper bound.", probe.never_again())


@FORTIFY.invariant("counted-by", Method.RUN, "A counted_by array has the size that its count gives.")
def counted_by(build: Build) -> Verdict:
    verdicts = []
    for probe in probes(build, "counted"):
        array, _, count = map(re.escape, probe.subject.partition(" "))
        annotated = rf"\b{array}\s*\[\s*\][^;]*counted_by_*\s*\(\s*{count}\s*\)"
        if probe.b >= 0 and re.search(annotated, build.preprocessed) and _knows_counted_by(build):
            verdicts.append(_size_verdict(probe, probe.subject.partition(" ")[0]))
    return worst(verdicts, "no PROBE_COUNTED ran on a counted_by array, or the compiler lacks the attribute")


def _knows_counted_by(build: Build) -> bool:
    build.write("ask.c", b"#if __has_attribute(counted_by)\nknown\n#endif\n")
    return b"known" in build.cc("-E", "-P", "ask.c").stdout


@FORTIFY.invariant("stale-size", Method.RUN, "A heap block's size follows realloc and reassignment.")
def stale_size(build: Build) -> Verdict:
    known = [probe for probe in probes(build, "heap") if UNKNOWN_SIZE not in (probe.a, probe.b)]
    return worst([_size_verdict(p, p.subject) for p in known], "no PROBE_HEAP ran on a block of known size")


@FORTIFY.invariant("readonly-format", Method.RUN, "printf refuses %n in a writable format, from level 2.")
def readonly_format(build: Build) -> Verdict:
    tried = [probe for probe in probes(build, "percent-n", level=2) if probe.subject == "printf"]
    return worst(list(filter(None, map(_percent_n, tried))), "no PROBE_PERCENT_N(printf) ran at level 2 or 3")


@FORTIFY.invariant("handler-noreturn", Method.RUN, "__chk_fail never returns.")
def handler_noreturn(build: Build) -> Verdict:
    return never_returns(build, "__chk_fail")


@FORTIFY.invariant("printf-family", Method.RUN, "The rest of the printf family checks sizes and %n too.")
def printf_family(build: Build) -> Verdict:
    family = ("fprintf", "dprintf", "sprintf", "snprintf", "asprintf")
    tried = [probe for probe in probes(build, "percent-n", level=2) if probe.subject in family]
    verdicts = [*_overflows(build, "print"), *filter(None, map(_percent_n, tried))]
    return worst(verdicts, "no probe of the printf family ran")


@FORTIFY.invariant("err-warn", Method.RUN, "err, warn and their kin refuse %n in a writable format.")
def err_warn(build: Build) -> Verdict:
    tried = [probe for probe in probes(build, "percent-n", level=2) if probe.subject in _ERR_FAMILY]
    verdicts = [
        unpromised(verdict.evidence, "the C library has no fortified version of it.", verdict.witness)
        if verdict.standing
        else verdict
        for verdict in filter(None, map(_percent_n, tried))
    ]
    return worst(verdicts, "no PROBE_PERCENT_N of err or warn ran at level 2 or 3")
