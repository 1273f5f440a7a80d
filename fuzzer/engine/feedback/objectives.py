"""A worker's handling of crashes, hangs and memory exhaustion: have them saved, then confirm them."""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from fuzzer.engine.clock import Clock
from fuzzer.engine.messages import Finding, FindingKind, FromWorker, NoveltyKey, Origin, PendingCrash, digest
from fuzzer.engine.settings import Settings
from fuzzer.mutators.batch import unpack
from fuzzer.target.command import ExitKind, FreshRun
from fuzzer.target.executor import Event, Executor
from fuzzer.target.native import lib

_FAULT_OF = {
    ExitKind.CRASHED: FindingKind.CRASH,
    ExitKind.OUT_OF_MEMORY: FindingKind.OUT_OF_MEMORY,
    ExitKind.HUNG: FindingKind.HANG,
}
_FRESH_TRIES = 2
_START_UP_S = 5.0
# A crash that did not repeat must not hide a later one on the same edges, nor recur for ever.
_SECOND_CHANCES = 3
# Inputs over a measured timeout are waited out for at most this share of the campaign.
_PATIENCE_SHARE, _PATIENCE_S = 0.04, 1.0


class Objectives:
    def __init__(
        self,
        settings: Settings,
        executor: Executor,
        clock: Clock,
        scratch: Path,
        report: Callable[[FromWorker], None],
    ) -> None:
        self._settings, self._executor, self._clock, self._scratch, self._report = (
            settings,
            executor,
            clock,
            scratch,
            report,
        )
        self._chances: Counter[int | bytes] = Counter()
        self._waited_s = 0.0

    def _fresh(self, data: bytes, build: str | None = None) -> FreshRun:
        target = self._settings.target.alone(self._executor.fast.is_harness, build)
        return target.run_fresh(data, self._settings.timeout_ms / 1000 + _START_UP_S, scratch=self._scratch)

    def _forget(self, event: Event) -> None:
        self._executor.faults[event.kind][event.news] = 0

    def _claim(self, event: Event) -> NoveltyKey | None:
        shared = event.news and self._settings.workers > 1
        return NoveltyKey(self._executor.numbering, tuple(event.news)) if shared else None

    def _culprit(self, event: Event, mend: Callable[[bytes], bytes]) -> bytes:
        """A crash with no status garbled the reports, and any input of its batch may have done that."""
        for data in () if event.status else map(mend, unpack(event.history)):
            if self._fresh(data).ending is ExitKind.CRASHED:
                return data
        return mend(event.data)

    def confirm(self, event: Event, origin: Origin, mend: Callable[[bytes], bytes]) -> bytes | None:
        """Settle a crash, or running out of memory. Returns the input if a fresh process failed on it too."""
        self._report(PendingCrash(event.data))
        data = self._culprit(event, mend)
        signal = os.WTERMSIG(event.status) if os.WIFSIGNALED(event.status) else 0
        for _ in range(_FRESH_TRIES):
            run = self._fresh(data)
            # A script between us and the target passes a signal on as an exit code.
            if signal and (run.ending, run.code) == (ExitKind.EXITED, 128 + signal):
                run = dataclasses.replace(run, ending=ExitKind.CRASHED, code=-signal)
            if run.ending is not ExitKind.EXITED:
                finding = _finding(run, data, origin, digest(event.data))
                self._report(dataclasses.replace(finding, novelty=self._claim(event)))
                return data
        key = event.news[0] if event.news else event.data
        first_time = not self._chances[key]
        self._chances[key] += 1
        if self._chances[key] <= _SECOND_CHANCES:
            self._forget(event)
        # Memory that ran out only after other inputs is a leak, and not this input's doing.
        fault = FindingKind.UNCONFIRMED if event.kind == lib.FF_EVENT_CRASH and first_time else None
        self._report(Finding(fault, data, origin, digest(event.data), signal, history=event.history))
        return None

    def wait_out(self, event: Event, origin: Origin, mend: Callable[[bytes], bytes]) -> None:
        """Give a late input the whole limit, from the fork point. If it ends, its news is queued."""
        fast = self._executor.fast.c
        hurried = fast.timeout_ms < self._settings.timeout_ms
        if hurried and self._waited_s > _PATIENCE_S + _PATIENCE_SHARE * self._clock.now():
            self._forget(event)
            return
        data, usual_ms, started = mend(event.data), fast.timeout_ms, self._clock.now()
        lib.ff_target_end_runner(fast)
        fast.timeout_ms = self._settings.timeout_ms
        outcome = self._executor.run(data)
        fast.timeout_ms = usual_ms
        self._waited_s += self._clock.now() - started
        if outcome == lib.FF_HUNG:
            self._report(Finding(FindingKind.HANG, data, origin, novelty=self._claim(event)))
        else:
            self._forget(event)

    def check_sanitized(self, data: bytes, origin: Origin) -> None:
        """Run a find through each -w build."""
        for build in self._settings.sanitizer_builds:
            run = self._fresh(data, build)
            if run.ending is ExitKind.CRASHED:
                self._report(dataclasses.replace(_finding(run, data, origin), build=build))
                return


def _finding(run: FreshRun, data: bytes, origin: Origin, suspect: bytes = b"") -> Finding:
    signal = -run.code if run.ending is ExitKind.CRASHED else 0
    return Finding(_FAULT_OF[run.ending], data, origin, suspect, signal, run.stderr)
