"""Objectives, in LibAFL's sense: the crashes, hangs and out-of-memory runs that we are looking for.

The fork server's word is not enough, since earlier inputs may be to blame. Each is confirmed here first.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.engine.clock import Clock
from fuzzer.engine.messages import Finding, FromWorker, NoveltyKey, Origin, PendingCrash, digest
from fuzzer.engine.settings import Settings
from fuzzer.mutators.batch import unpack
from fuzzer.output.layout import FindingKind
from fuzzer.target.command import ExitKind, FreshRun
from fuzzer.target.executor import Event, EventKind, Executor, RunStatus
from fuzzer.target.features import Domain, Features

Repair = Callable[[bytes], bytes]  # corrects the checksums of an input that ran with them bypassed

_KIND_OF = {
    ExitKind.CRASHED: FindingKind.CRASH,
    ExitKind.OUT_OF_MEMORY: FindingKind.OUT_OF_MEMORY,
    ExitKind.HUNG: FindingKind.HANG,
}
_FRESH_TRIES = 2
_START_UP_S = 5.0
# A crash that did not repeat is forgotten, so that it cannot hide a real one on the same edges. That is done
# only this often for one place, or a crash that never repeats would be confirmed over and over.
_SECOND_CHANCES = 3
# Verifying inputs that overran a measured timeout may take this share of the campaign, plus this long.
_VERIFY_SHARE, _VERIFY_S = 0.04, 1.0


@dataclass
class Objectives:
    settings: Settings
    executor: Executor
    clock: Clock
    scratch: Path
    report: Callable[[FromWorker], None]

    def __post_init__(self) -> None:
        self._chances: Counter[int | bytes] = Counter()
        self._verifying_s = 0.0

    def _fresh(self, data: bytes, build: str | None = None) -> FreshRun:
        target = self.settings.target.alone(self.executor.server.is_harness, build)
        return target.run_fresh(data, self.settings.timeout_ms / 1000 + _START_UP_S, scratch=self.scratch)

    def _novelty(self, event: Event, kind: FindingKind) -> NoveltyKey | None:
        if not event.keys or self.settings.workers == 1:
            return None
        return NoveltyKey(
            self.executor.numbering, [Features.present(Domain(kind.value), np.array(event.keys))]
        )

    def _culprit(self, event: Event, repair: Repair) -> bytes:
        """If the target corrupted the shared memory, any input of the batch may have done it."""
        for data in () if event.status else map(repair, unpack(event.history)):
            if self._fresh(data).ending is ExitKind.CRASHED:
                return data
        return repair(event.data)

    def confirm(self, event: Event, origin: Origin, repair: Repair) -> bytes | None:
        """Replay a crash or out-of-memory in a fresh process. Returns the input if it failed there too."""
        self.report(PendingCrash(event.data))
        data, pending = self._culprit(event, repair), digest(event.data)
        signal = os.WTERMSIG(event.status) if os.WIFSIGNALED(event.status) else 0
        for _ in range(_FRESH_TRIES):
            run = self._fresh(data)
            # A script between us and the target passes a signal on as an exit code.
            if signal and (run.ending, run.code) == (ExitKind.EXITED, 128 + signal):
                run = dataclasses.replace(run, ending=ExitKind.CRASHED, code=-signal)
            if kind := _KIND_OF.get(run.ending):
                signal = -run.code if kind is FindingKind.CRASH else 0
                self.report(Finding(kind, data, origin, pending, signal, novelty=self._novelty(event, kind)))
                return data
        key = event.keys[0] if event.keys else event.data
        self._chances[key] += 1
        if self._chances[key] <= _SECOND_CHANCES:
            self.executor.forget_failure(event)
        # Memory that ran out only after other inputs is a leak, and not this input's doing.
        kind = FindingKind.UNCONFIRMED if event.kind == EventKind.CRASH and self._chances[key] == 1 else None
        self.report(Finding(kind, data, origin, pending, signal, event.history))
        return None

    def verify_timeout(self, event: Event, origin: Origin, repair: Repair) -> None:
        """Run a late input again, from the fork point and with the whole limit. Only then is it a hang."""
        executor, usual_ms = self.executor, self.executor.timeout_ms
        below_hang_limit = usual_ms < self.settings.timeout_ms
        if below_hang_limit and self._verifying_s > _VERIFY_S + _VERIFY_SHARE * self.clock.now():
            executor.forget_failure(event)
            return
        data, started = repair(event.data), self.clock.now()
        executor.restart_runner()
        executor.set_timeout(self.settings.timeout_ms)
        status = executor.run(data)
        executor.set_timeout(usual_ms)
        self._verifying_s += self.clock.now() - started
        if status is RunStatus.HUNG:
            self.report(
                Finding(FindingKind.HANG, data, origin, novelty=self._novelty(event, FindingKind.HANG))
            )
        else:
            executor.forget_failure(event)

    def check_sanitized(self, data: bytes, origin: Origin) -> None:
        """Run a new corpus entry through each -w build."""
        for build in self.settings.sanitizer_builds:
            run = self._fresh(data, build)
            if run.ending is ExitKind.CRASHED:
                self.report(Finding(FindingKind.CRASH, data, origin, signal=-run.code, build=build))
                return
