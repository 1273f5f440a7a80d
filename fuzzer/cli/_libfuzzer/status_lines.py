"""The lines with which libFuzzer reports its progress. ClusterFuzz and OSS-Fuzz's checks parse them."""

import time
from collections.abc import Sequence

from fuzzer.cli._libfuzzer.flags import Flags
from fuzzer.cli._output import notify
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.messages import NewCoverage, Progress


class StatusLines:
    def __init__(self, flags: Flags, seeds: Sequence[SeedFile]) -> None:
        self._flags, self._sizes = flags, [seed.size for seed in seeds]
        self._workers: Sequence[Progress] = [Progress()]
        self._loaded_at: float | None = None
        self._edges, self._finds, self._bytes = 0, 0, sum(self._sizes)
        self._pulse_at = 0
        self.has_started = False  # the seeds have all run

    @property
    def seconds(self) -> float:
        """Since the harness was ready for its first input."""
        return 0 if self._loaded_at is None else time.monotonic() - self._loaded_at

    @property
    def runs(self) -> int:
        """As libFuzzer counts: once for the empty input and each seed, though we run those several times."""
        seeds = len(self._sizes) + 1
        if not self.has_started:
            return min(max(worker.executions for worker in self._workers), seeds)
        runs = seeds + sum(one.executions - one.seed_executions for one in self._workers if one.started)
        return runs if self._flags.runs < 0 else min(runs, max(self._flags.runs, seeds))

    @property
    def _speed(self) -> int:
        return int(self.runs / max(self.seconds, 1))

    @property
    def _peak_mb(self) -> int:
        return max(worker.peak_mb for worker in self._workers)

    def _say(self, text: str) -> None:
        if self._flags.verbosity:
            notify(text, keep="\t")

    def _say_status(self, event: str, more: str = "") -> None:
        features = max(self._edges, *(worker.features for worker in self._workers))
        self._say(
            f"#{self.runs}\t{event:6} cov: {self._edges} ft: {features} "
            f"corp: {len(self._sizes) + self._finds}/{self._bytes}b "
            f"exec/s: {self._speed} rss: {self._peak_mb}Mb{more}"
        )

    def update(self, workers: Sequence[Progress]) -> None:
        self._workers, sizes = workers, self._sizes
        self._edges = max(self._edges, *(worker.edges for worker in workers))
        if self._loaded_at is None and any(worker.checks for worker in workers):
            self._loaded_at, edges = time.monotonic(), max(worker.total_edges for worker in workers)
            self._say(f"INFO: Loaded 1 modules   ({edges} inline 8-bit counters): {edges} edges")
            self._say(
                f"INFO: seed corpus: files: {len(sizes)} min: {min(sizes)}b max: {max(sizes)}b "
                f"total: {sum(sizes)}b rss: {self._peak_mb}Mb"
                if sizes
                else "INFO: A corpus is not provided, starting from an empty corpus"
            )
        if not self.has_started and any(worker.started for worker in workers):
            self.has_started = True
            self._say_status("INITED")
        if self.has_started and self.seconds >= 2 and self.runs >= self._pulse_at:
            self._pulse_at = 2 * self.runs
            self._say_status("pulse")

    def note_find(self, find: NewCoverage) -> None:
        self._finds, self._bytes = self._finds + 1, self._bytes + len(find.data)
        # Several workers may each count an edge as new, so theirs are taken from their reports alone.
        self._edges += find.new_edges * (len(self._workers) == 1 and find.origin.stage != "slow")
        self._say_status("NEW", f" L: {len(find.data)} MS: 1 {find.origin.stage}-")

    def say_done(self) -> None:
        self._say_status("DONE")
        self._say(f"Done {self.runs} runs in {int(self.seconds)} second(s)")

    def say_final_stats(self) -> None:
        figures = {
            "number_of_executed_units": self.runs,
            "average_exec_per_sec": self._speed,
            "new_units_added": self._finds,
            "slowest_unit_time_sec": int(max(worker.slowest_s for worker in self._workers)),
            "peak_rss_mb": self._peak_mb,
        }
        for name, value in figures.items() if self._flags.print_final_stats else ():
            notify(f"{f'stat::{name}:':31} {value}")
