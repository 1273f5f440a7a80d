"""Running inputs through a black-box target. All that goes in and comes out can be pickled."""

import enum
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzer.findings.bugs import LEAK, failures_in
from fuzzer.findings.build import Build
from fuzzer.target.command import ExitKind

_DIAGNOSTIC_CHARACTERS = 200
_KIND_WORDS = 5
_VARYING = re.compile(r"""(?<!\w)['"`].*|<.*|0x[0-9a-fA-F]+|[0-9]+""")
_LOCATION = re.compile(r"^\S*/\S*\s*")


class Status(enum.StrEnum):
    ACCEPTED = "accepted"
    DIAGNOSED = "accepted with diagnostics"
    REJECTED = "rejected"
    HARNESS_ERROR = "harness error"
    CRASH = "crash"
    HANG = "hang"
    LEAK = "leak"  # only in the leak pass, where the report takes the place of the verdict


_BY_EXIT_CODE = {0: Status.ACCEPTED, 3: Status.DIAGNOSED, 1: Status.REJECTED}


@dataclass(frozen=True)
class Run:
    status: Status
    message: str = ""  # the first line of standard error, or the title of a failure
    bug: str = ""  # the same for failures with the same cause
    leaks: tuple[tuple[str, str], ...] = ()  # the bug and the title of each place where it leaked

    @property
    def accepted(self) -> bool:
        return self.status in (Status.ACCEPTED, Status.DIAGNOSED)

    @property
    def diagnostic(self) -> str:
        """The message less what varies with the input: its place, quotations, numbers and tail."""
        if self.status not in (Status.DIAGNOSED, Status.REJECTED):
            return ""
        return " ".join(re.findall(r"[A-Za-z_]\w*", _VARYING.sub("", self.message))[:_KIND_WORDS])


Runner = Callable[[Build, Sequence[bytes]], list[Run]]


def run_inputs(build: Build, inputs: Sequence[bytes]) -> list[Run]:
    """One fresh process for each input, and no state between them: any split of `inputs` gives the same."""
    return [_run(build, data) for data in inputs]


def _run(build: Build, data: bytes) -> Run:
    run = build.run(data)
    failures = failures_in(run, build.target.cwd)
    if build.leaks and (leaks := tuple((one.key, one.title) for one in failures if one.report.kind == LEAK)):
        return Run(Status.LEAK, leaks=leaks)
    for failure in failures:
        return Run(
            Status.HANG if failure.ending is ExitKind.HUNG else Status.CRASH, failure.title, failure.key
        )
    line = run.stderr.decode(errors="backslashreplace").strip().partition("\n")[0]
    status = _BY_EXIT_CODE.get(run.code, Status.HARNESS_ERROR)
    if build.harness and status is Status.ACCEPTED and line:
        status = Status.DIAGNOSED
    elif status is Status.HARNESS_ERROR:
        line = f"exit code {run.code}: {line}".removesuffix(": ")
    # The path of the input is new in each run.
    return Run(status, _LOCATION.sub("", line)[:_DIAGNOSTIC_CHARACTERS])
