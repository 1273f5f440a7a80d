"""Running finds through the -w builds, whose sanitizers see what the target does not."""

from collections.abc import Callable

from fuzzer.engine.messages import Finding, FromWorker, Origin, digest
from fuzzer.engine.settings import Settings
from fuzzer.findings.build import open_build
from fuzzer.output.layout import FindingKind
from fuzzer.target.command import ExitKind

_SLOWER = 5  # times that a sanitizer may slow an input down


class SanitizerBuilds:
    def __init__(self, settings: Settings, harness: bool, report: Callable[[FromWorker], None]) -> None:
        targets = map(settings.target.with_program, settings.sanitizer_builds)
        self.builds = [open_build(target, _SLOWER * settings.timeout_ms, harness) for target in targets]
        self._report = report
        self._checked: set[bytes] = set()

    def check(self, data: bytes, origin: Origin) -> None:
        if not self.builds or digest(data) in self._checked:
            return
        self._checked.add(digest(data))
        for number, build in enumerate(self.builds):
            failures = build.failures_of(run := build.run(data))
            if failures and (failure := failures[0]).ending is ExitKind.CRASHED:
                # With no stack there is no telling whether two are one bug, so each is kept.
                known = failure.key if failure.frames else ""
                signal = max(-run.code, 0)
                self._report(
                    Finding(FindingKind.CRASH, data, origin, signal=signal, build=number, signature=known)
                )
                return
