"""Finding a harness's leaks while it is fuzzed.

LeakSanitizer is too slow to ask after each input. As in libFuzzer, an input is a suspect if it allocates more
blocks than it frees. Suspects are then replayed together in one fresh process, with the leak check on.
"""

import dataclasses
import math
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.engine.clock import Clock, TimeShare
from fuzzer.engine.messages import Finding, FromWorker, Notice, Origin
from fuzzer.findings.bugs import LEAK, Failure
from fuzzer.findings.build import Build, LeakCheckError
from fuzzer.findings.shrink import shorten
from fuzzer.mutators.batch import pack
from fuzzer.output.layout import FindingKind
from fuzzer.target.executor import Executor

_CHECK_SHARE, _CHECK_S, _SAMPLE_SHARE = 0.03, 2.0, 0.01
_CHECK_INTERVAL_S, _SAMPLE_INTERVAL_S = 0.25, 0.02
_SAMPLES, _KEPT_SAMPLES = 4, 16  # asked for at a time, and kept, for each number of blocks left over
_BATCH, _SHORTEN_S, _FINISH_S = 256, 10.0, 3.0


class Leaks:
    def __init__(
        self,
        build: Build,
        executor: Executor,
        clock: Clock,
        scratch: Path,
        report: Callable[[FromWorker], None],
    ) -> None:
        self._build = dataclasses.replace(build, leaks=True, exits=False)
        self._executor, self._clock, self._scratch, self._report = executor, clock, scratch, report
        self.possible = build.can_find_leaks
        self.active = build.harness and self.possible and build.target.wants_leaks is not False
        self._checking = TimeShare(clock, _CHECK_SHARE, _CHECK_S)
        self._sampling = TimeShare(clock, _SAMPLE_SHARE, _CHECK_INTERVAL_S)
        self._checked_at = self._sampled_at = 0.0
        # Suspects with new coverage are all checked. Of the others, those that leave different numbers of
        # blocks get equal room, so that a common leak or a cache does not crowd out a rare one.
        self._novel: deque[tuple[bytes, Origin]] = deque()
        self._samples: dict[int, deque[tuple[bytes, Origin]]] = defaultdict(
            lambda: deque(maxlen=_KEPT_SAMPLES)
        )
        self._known: set[str] = set()
        if self.active:
            executor.want_unfreed(_SAMPLES)

    @property
    def unchecked(self) -> int:
        return len(self._novel)

    def suspect(
        self, data: bytes, origin: Origin, has_new_coverage: bool, repair: Callable[[bytes], bytes]
    ) -> None:
        if has_new_coverage or origin.is_seed:
            self._novel.append((repair(data), origin))
            return
        # What only fills a cache leaves nothing more the second time.
        with self._sampling.spending():
            data = repair(data)
            with self._executor.dropping_events():
                self._executor.run(data)
            if self._executor.unfreed:
                self._samples[self._executor.unfreed].append((data, origin))

    def tend(self) -> None:
        """Call between rounds."""
        now = self._clock.now()
        if self.active and now > self._sampled_at + _SAMPLE_INTERVAL_S and self._sampling.allows():
            self._sampled_at = now
            self._executor.want_unfreed(_SAMPLES)
        if (
            now > self._checked_at + _CHECK_INTERVAL_S
            and (self._novel or self._samples)
            and self._checking.allows()
        ):
            self._checked_at = now
            with self._checking.spending():
                self._check_batch()

    def finish(self) -> None:
        deadline = time.monotonic() + _FINISH_S
        while (self._novel or self._samples) and time.monotonic() < deadline:
            self._check_batch()

    def _check_batch(self) -> None:
        suspects = dict(self._novel.popleft() for _ in range(min(len(self._novel), _BATCH)))
        while self._samples and len(suspects) < _BATCH:
            suspects |= self._samples.popitem()[1]
        try:
            self._check(sorted(suspects, key=len), suspects)
        except LeakCheckError as error:
            self._report(Notice(str(error)))
            self.active = False
            self._executor.want_unfreed(0)

    def _check(self, inputs: list[bytes], origins: dict[bytes, Origin]) -> None:
        # A pointer that the next input overwrites is lost only then, so the last input runs twice.
        failures = self._run([*inputs, inputs[-1]]) if self.active else []
        if any(failure.report.kind != LEAK for failure in failures):  # which hides the leaks
            for half in (inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]) if len(inputs) > 1 else ():
                self._check(half, origins)
            return
        for failure in failures:
            if failure.key not in self._known:
                self._known.add(failure.key)
                least = self._least([*inputs, inputs[-1]], failure.key)
                finding = Finding(FindingKind.LEAK, least[-1], origins[least[-1]], signature=failure.key)
                if len(least) > 1:
                    finding = dataclasses.replace(
                        finding, sequence=pack(least), earlier_inputs=len(least) - 1
                    )
                self._report(finding)

    def _least(self, inputs: list[bytes], key: str) -> list[bytes]:
        def leaks(some: Sequence[bytes]) -> bool:
            return any(failure.key == key for failure in self._run(some))

        deadline = math.inf if self._clock.counted else time.monotonic() + _SHORTEN_S
        return inputs[:1] if leaks(inputs[:1]) else shorten(inputs, leaks, deadline)

    def _run(self, inputs: Sequence[bytes]) -> list[Failure]:
        with tempfile.TemporaryDirectory(prefix=".leaks-", dir=self._scratch) as folder:
            for number, data in enumerate(inputs):
                Path(folder, f"{number:06}").write_bytes(data)
            return self._build.failures_in_order(Path(folder))
