"""The check that the canary and FORTIFY share: a failure handler ends the process."""

from fuzzer.hardening.build import Build
from fuzzer.hardening.observations import Ending
from fuzzer.hardening.verdicts import Verdict, defect, not_applicable, passed, worst


def never_returns(build: Build, handler: str) -> Verdict:
    if any(function.name == handler for function in build.object.functions):
        return not_applicable(f"the program brings its own {handler}")
    verdicts = [
        defect(f"{handler} returned to its caller, in a process that catches SIGABRT.", probe.never_again())
        if probe.ending is Ending.SURVIVED
        else passed(f"{handler} ended a process that catches SIGABRT")
        for probe in build.observed.of("handler")
        if probe.subject == handler
    ]
    return worst(verdicts, f"the program has no main, or the C library no {handler}")
