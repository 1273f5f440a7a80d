"""Running inputs through the -w builds, whose sanitizers see what the target does not.

Every find is checked. So is each input with a new *execution pattern*, a set of counters that no earlier
input hit, for as long as a share of the time lasts. This is the method of AFL++'s SAND.
"""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.engine.clock import Clock, TimeShare
from fuzzer.engine.messages import Finding, FromWorker, Origin, digest
from fuzzer.engine.settings import Settings
from fuzzer.findings.bugs import signature
from fuzzer.findings.build import Build, open_build
from fuzzer.mutators.batch import pack, unpack
from fuzzer.output.layout import FindingKind
from fuzzer.target.command import ExitKind
from fuzzer.target.events import EventKind
from fuzzer.target.executor import Executor
from fuzzer.target.snapshot_mode import SnapshotMode

_SLOWER = 5  # times that a sanitizer may slow an input down
_SHARE, _ALLOWANCE_S = 0.3, 0.2
_BATCH = 64


class _FreshProcesses:
    """Any compiler's build. A harness clears a whole batch in one process."""

    def __init__(self, build: Build, scratch: Path) -> None:
        self._build, self._scratch = build, scratch
        self.batch = _BATCH if build.harness else 1

    def suspects(self, inputs: Sequence[bytes], timeout_ms: int) -> Sequence[bytes]:
        if len(inputs) == 1 or not self._build.harness:
            return inputs
        with tempfile.TemporaryDirectory(prefix=".batch-", dir=self._scratch) as folder:
            for number, data in enumerate(inputs):
                Path(folder, f"{number:06}").write_bytes(data)
            if not self._build.failures_in_order(Path(folder)):
                return ()
        half = len(inputs) // 2
        return [*self.suspects(inputs[:half], timeout_ms), *self.suspects(inputs[half:], timeout_ms)]

    def confirmed(self, data: bytes) -> None:
        pass


class _Running:
    """A build from fuzzer-cc, which is kept running like the target."""

    batch = _BATCH

    def __init__(self, executor: Executor, settings: Settings) -> None:
        self._executor = executor
        self._mode = SnapshotMode(executor, not settings.always_fork, lambda text: None)
        self._signatures: dict[bytes, str] = {}  # of the last suspects
        self._saved: set[str] = set()

    def suspects(self, inputs: Sequence[bytes], timeout_ms: int) -> Sequence[bytes]:
        executor, packed = self._executor, pack(inputs)
        executor.set_timeout(timeout_ms)
        self._signatures = {}
        while packed:
            executor.refresh()
            executor.runner_seen[: executor.counter_count] = 0xFF  # its coverage is of no interest
            if executor.must_stop:
                break
            packed = packed[executor.run_packed(packed) :]
            for event in executor.take_events():
                if event.kind == EventKind.CRASH and (known := signature(event.fault)) not in self._saved:
                    self._signatures[event.data] = known if event.fault.frames else ""
                    executor.forget_failure(event)  # until a fresh process has confirmed it
        self._mode.refresh()
        return list(self._signatures)

    def confirmed(self, data: bytes) -> None:
        self._saved |= {self._signatures[data]} - {""}


class SanitizerBuilds:
    def __init__(
        self,
        settings: Settings,
        executor: Executor,
        clock: Clock,
        scratch: Path,
        report: Callable[[FromWorker], None],
    ) -> None:
        self._executor, self._report, self._closing = executor, report, contextlib.ExitStack()
        self.close = self._closing.close
        targets = map(settings.target.with_program, settings.sanitizer_builds)
        harness = executor.server.is_harness
        self.builds = [open_build(target, _SLOWER * settings.timeout_ms, harness) for target in targets]
        self._runners = [self._runner(n, settings, scratch) for n in range(len(self.builds))]
        self._time = TimeShare(clock, _SHARE, _ALLOWANCE_S)
        self._checked: set[bytes] = set()
        self._waiting: list[bytes] = []
        self.bugs: set[str] = set()
        # Counted time does not pass while another program runs, so it cannot bound that.
        if self.builds and not clock.counted:
            executor.collect_patterns()

    def _runner(self, number: int, settings: Settings, scratch: Path) -> _FreshProcesses | _Running:
        target = settings.target.with_program(settings.sanitizer_builds[number])
        with contextlib.suppress(UsageError):  # as for a build by an earlier release
            if target.is_instrumented:
                (folder := scratch / f"w{number}").mkdir(exist_ok=True)
                return _Running(
                    self._closing.enter_context(Executor(target, folder, settings.max_input)), settings
                )
        return _FreshProcesses(self.builds[number], scratch)

    def check(self, data: bytes, origin: Origin) -> None:
        if self.builds and digest(data) not in self._checked:
            self._checked.add(digest(data))
            self._check([data], origin, self.builds[0].timeout_ms)

    def tend(self, repair: Callable[[bytes], bytes]) -> None:
        """Call between rounds. `repair` corrects an input's checksums."""
        while self.builds and self._time.allows():
            # The shortest are taken first: they are the quickest.
            self._waiting = self._waiting or sorted(unpack(self._executor.take_patterns()), key=len)[::-1]
            if not self._waiting:
                return
            count = min(len(self._waiting), *(runner.batch for runner in self._runners))
            with self._time.spending():
                inputs = [repair(self._waiting.pop()) for _ in range(count)]
                self._check(inputs, Origin("pattern"), _SLOWER * self._executor.timeout_ms)

    def _check(self, inputs: list[bytes], origin: Origin, timeout_ms: int) -> None:
        for number, (build, runner) in enumerate(zip(self.builds, self._runners, strict=True)):
            for data in runner.suspects(inputs, timeout_ms):
                failures = build.failures_of(run := build.run(data))
                if not failures or (failure := failures[0]).ending is not ExitKind.CRASHED:
                    continue
                runner.confirmed(data)
                inputs = [other for other in inputs if other != data]
                # With no stack there is no telling whether two are one bug, so each is kept.
                known = failure.key if failure.frames else ""
                self.bugs.add(known)
                signal = max(-run.code, 0)
                self._report(
                    Finding(FindingKind.CRASH, data, origin, signal=signal, build=number, signature=known)
                )
