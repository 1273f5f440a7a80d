"""Objectives, in LibAFL's sense: the crashes, exits and out-of-memory runs that we are looking for.

The fork server's word is not enough, since earlier inputs or a bypassed checksum may be to blame. So a
failure is run again alone, and then in a fresh process. Failures are told apart by their *signature*, a hash
of the kind and the stack. One that is not confirmed is forgotten, so that it cannot hide a real one.
"""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.engine.clock import Clock, TimeShare
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.feedback.sequences import Sequences
from fuzzer.engine.messages import Finding, FromWorker, NoveltyKey, Origin, PendingCrash, digest
from fuzzer.findings.bugs import signature
from fuzzer.findings.build import Build
from fuzzer.mutators.batch import pack, unpack
from fuzzer.output.layout import FindingKind
from fuzzer.target.command import ExitKind
from fuzzer.target.events import Event, EventKind, Fault
from fuzzer.target.executor import Executor
from fuzzer.target.features import Domain, Features

_KIND_OF = {
    ExitKind.CRASHED: FindingKind.CRASH,
    ExitKind.OUT_OF_MEMORY: FindingKind.OUT_OF_MEMORY,
    ExitKind.HUNG: FindingKind.HANG,
    ExitKind.EXITED: FindingKind.EXIT,
}
_FRESH_TRIES = 2
# Fresh processes for a signature that they have failed to confirm before get this share of the time.
_RETRY_SHARE, _RETRY_S = 0.05, 1.0


def _signal(status: int) -> int:
    return os.WTERMSIG(status) if os.WIFSIGNALED(status) else 0


@dataclass
class Objectives:
    build: Build  # the target, for fresh processes
    executor: Executor
    clock: Clock
    checksums: Checksums
    sequences: Sequences
    scratch: Path
    report: Callable[[FromWorker], None]

    def __post_init__(self) -> None:
        self.outgrew_memory = False  # memory ran out only after other inputs
        self._met: set[str] = set()  # signatures
        self._saved: set[str] = set()
        self._doubted: set[str] = set()  # a fresh process has passed an input with one of these
        self._confirmed: set[bytes] = set()  # digests
        self._retries = TimeShare(self.clock, _RETRY_SHARE, _RETRY_S)

    @property
    def has_found(self) -> bool:
        return bool(self._met or self._saved or self._confirmed)

    @property
    def bugs(self) -> int:
        """How many failures with different signatures are saved."""
        return len(self._saved)

    def know(self, fault: Fault) -> None:
        """A failure like this one is saved already."""
        self._saved.add(signature(fault))

    def confirm(self, event: Event, origin: Origin, bypassed: bool) -> bytes | None:
        """Report the event if it is new and real. Returns the input if a fresh process crashed on it."""
        with self.clock.aside():
            known = signature(event.fault)
        # New counters may mean another cause. Not so for an exit, which many targets take on any error.
        is_corruption = event.kind == EventKind.CRASH and not event.status
        if known in self._saved and (event.kind == EventKind.EXIT or not event.keys) and not is_corruption:
            return None
        finding = Finding(None, event.data, origin, signal=_signal(event.status), signature=known)
        if event.kind == EventKind.CRASH and not bypassed and (known not in self._met or is_corruption):
            self.report(PendingCrash(event.data))
            finding = dataclasses.replace(finding, pending=digest(event.data))
        self._met.add(known)
        with self.executor.timeout(self.build.timeout_ms):
            if is_corruption:
                finding = self._find_corrupter(event, finding, bypassed)
            else:
                finding = self._judge(event, finding, bypassed)
        if finding.kind or finding.pending:
            self.report(finding)
        return finding.data if finding.kind is FindingKind.CRASH else None

    def confirm_input(self, data: bytes, origin: Origin, pending: bool = False) -> None:
        """Save an input that is known to have crashed, however like a saved crash it is."""
        finding = Finding(None, data, origin, pending=digest(data) if pending else b"")
        if digest(data) not in self._confirmed:
            unconfirmed = dataclasses.replace(finding, kind=FindingKind.UNCONFIRMED if pending else None)
            finding = self._fresh(finding, EventKind.CRASH) or unconfirmed
        self.report(finding)

    def _fresh(self, finding: Finding, kind: int) -> Finding | None:
        """The finding with its kind, if a fresh process fails on its input."""
        build = self.build
        for _ in range(_FRESH_TRIES):
            if kind == EventKind.EXIT:
                failures = build.failures_of(run := build.run(finding.data))
                ending = failures[0].ending if failures else None
            else:
                # A leak in this run would not be the crash that we are after.
                options, limit_s = (
                    "detect_leaks=0" * build.harness,
                    build.timeout_ms / 1000 + build.start_up_s,
                )
                run = build.target.run_fresh(finding.data, limit_s, options, scratch=self.scratch)
                # A script between us and the target passes a signal on as an exit code.
                if finding.signal and (run.ending, run.code) == (ExitKind.EXITED, 128 + finding.signal):
                    run = dataclasses.replace(run, ending=ExitKind.CRASHED, code=-finding.signal)
                ending = None if run.ending is ExitKind.EXITED else run.ending
            if ending:
                self._confirmed.add(digest(finding.data))
                signal = max(-run.code, 0) if ending is ExitKind.CRASHED else 0
                return dataclasses.replace(finding, kind=_KIND_OF[ending], signal=signal)
        return None

    def _alone(self, data: bytes) -> Fault | None:
        fault, _ = self.executor.run_sequence(pack([data]))
        return fault if fault and fault.kind != EventKind.HANG else None

    def _judge(self, event: Event, finding: Finding, bypassed: bool) -> Finding:
        known, executor = finding.signature, self.executor
        had_company = executor.server.is_persistent and event.earlier_inputs > 0
        is_certain = not bypassed and (
            not had_company or event.kind == EventKind.OUT_OF_MEMORY
        )  # or too costly
        repeats, is_warm = False, executor.warm_up_input is not None
        # The bug may be behind the checksum, or on the path of a wrong one.
        for data in dict.fromkeys(
            (self.checksums.repair(event.data) if bypassed else event.data, event.data)
        ):
            if not (fault := event.fault if is_certain else self._alone(data)):
                continue
            repeats, alone = True, signature(fault)
            if alone != known:
                executor.forget_failure(event)
                if alone in self._saved:
                    return finding
            candidate = dataclasses.replace(finding, data=data, signature=alone, novelty=self._novelty(event))
            if confirmed := self._retry(candidate, fault.kind):
                return confirmed

        executor.forget_failure(event)
        if bypassed and not repeats and self.checksums.blame(event.data, self._alone):
            return finding
        if not repeats and known not in self._doubted and (confirmed := self._retry(finding, event.kind)):
            return confirmed  # it is flaky
        # Memory that ran out only after other inputs is a leak, and not this input's doing.
        self.outgrew_memory |= event.kind == EventKind.OUT_OF_MEMORY and had_company
        if event.kind == EventKind.OUT_OF_MEMORY or known in self._saved:
            return finding
        with self.clock.aside():
            return self.sequences.explain(
                event, finding, is_warm or (had_company and not repeats), bypassed and not repeats
            )

    def _retry(self, finding: Finding, kind: int) -> Finding | None:
        if finding.signature not in self._doubted:
            with self.clock.aside():
                confirmed = self._fresh(finding, kind)
        elif self._retries.allows():
            with self.clock.aside(), self._retries.spending():
                confirmed = self._fresh(finding, kind)
        else:
            return None
        (self._saved if confirmed else self._doubted).add(finding.signature)
        return confirmed

    def _novelty(self, event: Event) -> NoveltyKey | None:
        if not event.keys or event.kind == EventKind.EXIT:
            return None
        counters = Features.present(Domain(EventKind(event.kind).name), np.array(event.keys))
        return NoveltyKey(self.executor.numbering, [counters])

    def _find_corrupter(self, event: Event, finding: Finding, bypassed: bool) -> Finding:
        """If the target corrupted the shared memory, any input of the batch may have done it."""
        for data in (*unpack(event.history), event.data):
            data = self.checksums.repair(data) if bypassed else data
            if confirmed := self._fresh(dataclasses.replace(finding, data=data, signature=""), event.kind):
                return confirmed
        if bypassed:
            self.checksums.blame_all()
            return finding
        history = event.history + pack([event.data])
        return dataclasses.replace(finding, kind=FindingKind.UNCONFIRMED, sequence=history)
