"""A campaign's figures, and the two files of AFL++'s that hold them."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from fuzzer.base.version import __version__
from fuzzer.engine.campaign.writer import OutputWriter
from fuzzer.engine.messages import PluginTally, Progress
from fuzzer.output.afl_stats import PLOT_COLUMNS, read_counts, write_stats
from fuzzer.output.layout import FindingKind

_CURVE_POINTS = 512


def add_tallies(workers: Iterable[Progress]) -> dict[str, PluginTally]:
    totals: dict[str, PluginTally] = {}
    for worker in workers:
        for name, tally in worker.plugins.items():
            total = totals.setdefault(name, PluginTally())
            total.calls += tally.calls
            total.finds += tally.finds
            total.edges += tally.edges
            total.failure = total.failure or tally.failure
    return totals


@dataclass
class Stats:
    output: OutputWriter
    banner: str
    workers: list[Progress]
    bugs: int = 0
    bugs_elsewhere: int = 0  # that only the model-written harnesses beside it have found
    imported: int = 0
    max_depth: int = 0
    last_seen: dict[FindingKind | None, float] = field(default_factory=dict)  # wall time; None is for finds
    curve: list[tuple[float, int]] = field(default_factory=list)  # edges over this run's seconds

    def __post_init__(self) -> None:
        self._began, self._began_wall = time.monotonic(), time.time()
        self._samples: deque[tuple[float, int]] = deque([(0.0, 0)])
        self._cycles_at_find = 0
        self._earlier = read_counts(self.output.folder)
        self.imported = self._earlier.get("corpus_imported", 0)
        self.max_depth = self._earlier.get("max_depth", 0)
        for kind, key in (
            (None, "last_find"),
            (FindingKind.CRASH, "last_crash"),
            (FindingKind.HANG, "last_hang"),
        ):
            self.last_seen[kind] = self._earlier.get(key, 0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def executions(self) -> int:
        return sum(worker.executions for worker in self.workers)

    @property
    def best_worker(self) -> Progress:
        """Workers share their finds, so the one with the most edges gives the campaign's coverage."""
        return max(self.workers, key=lambda worker: worker.edges)

    @property
    def cycles(self) -> int:
        return sum(worker.visits for worker in self.workers) // max(self.best_worker.scheduled, 1)

    @property
    def stamp(self) -> str:
        seconds = self.seconds + self._earlier.get("run_time", 0)
        return f"time:{int(seconds * 1000)},execs:{self.executions + self._earlier.get('execs_done', 0)}"

    def saved(self, kind: FindingKind) -> int:
        return len(self.output.findings[kind].paths)

    def plugins(self) -> dict[str, PluginTally]:
        return add_tallies(self.workers)

    def note_find(self, depth: int) -> None:
        self.last_seen[None], self._cycles_at_find = time.time(), self.cycles
        self.max_depth = max(self.max_depth, depth)

    def sample(self) -> None:
        now = self.seconds
        self._samples.append((now, self.executions))
        while now - self._samples[0][0] > 60 and len(self._samples) > 2:
            self._samples.popleft()
        if len(self.curve) >= _CURVE_POINTS:
            del self.curve[1::2]
        # While the seeds run, edges climb from 0, and that would flatten all that follows.
        if self.best_worker.started and (not self.curve or now - self.curve[-1][0] >= now / _CURVE_POINTS):
            self.curve.append((now, self.best_worker.edges))

    def speed(self, window_s: float) -> float:
        """Executions a second, lately."""
        end, executions = self._samples[-1]
        start, before = next(
            ((t, n) for t, n in reversed(self._samples) if end - t >= window_s), self._samples[0]
        )
        return (executions - before) / max(end - start, 1e-9)

    def _figures(self) -> dict[str, object]:
        best_worker, queue = self.best_worker, self.output.queue
        run_time = self.seconds + self._earlier.get("run_time", 0)
        executions = self.executions + self._earlier.get("execs_done", 0)
        return {
            "start_time": int(self._began_wall),
            "last_update": int(time.time()),
            "run_time": int(run_time),
            "fuzzer_pid": os.getpid(),
            "cycles_done": self.cycles + self._earlier.get("cycles_done", 0),
            "cycles_wo_finds": max(self.cycles - self._cycles_at_find, 0),
            "execs_done": executions,
            "execs_per_sec": f"{executions / max(run_time, 1e-3):.2f}",
            "execs_ps_last_min": f"{self.speed(60):.2f}",
            "corpus_count": len(queue.paths),
            "corpus_imported": self.imported,
            "max_depth": self.max_depth,
            "cur_item": queue.numbers.get(best_worker.current, 0),
            "pending_favs": best_worker.unvisited_favoured,
            "pending_total": best_worker.unvisited,
            "stability": f"{100 * min(worker.stability for worker in self.workers):.2f}%",
            "bitmap_cvg": f"{100 * best_worker.edges / max(best_worker.total_edges, 1):.2f}%",
            "saved_crashes": self.saved(FindingKind.CRASH),
            "saved_hangs": self.saved(FindingKind.HANG),
            "saved_ooms": self.saved(FindingKind.OUT_OF_MEMORY),
            "saved_unconfirmed": self.saved(FindingKind.UNCONFIRMED),
            "saved_leaks": self.saved(FindingKind.LEAK),
            "saved_exits": self.saved(FindingKind.EXIT),
            "bugs": self.bugs,
            "last_find": int(self.last_seen[None]),
            "last_crash": int(self.last_seen[FindingKind.CRASH]),
            "last_hang": int(self.last_seen[FindingKind.HANG]),
            "exec_timeout": best_worker.timeout_ms,
            "edges_found": best_worker.edges,
            "total_edges": best_worker.total_edges,
            "frontier_branches": best_worker.frontier,
            "workers": len(self.workers),
            "afl_banner": self.banner,
            "afl_version": f"frontier-fuzzer-{__version__}",
        }

    def write(self) -> None:
        figures = self._figures()
        write_stats(self.output.folder, figures)
        figures |= {
            "relative_time": figures["run_time"],
            "map_size": figures["bitmap_cvg"],
            "execs_per_sec": f"{self.speed(5):.2f}",
            "total_execs": figures["execs_done"],
        }
        row = ", ".join(str(figures[column]) for column in PLOT_COLUMNS) + "\n"
        with open(self.output.folder / "plot_data", "ab", buffering=0) as file:
            size = file.tell()
            text = (row if size else f"# {', '.join(PLOT_COLUMNS)}\n{row}").encode()
            written = 0
            with contextlib.suppress(OSError):
                written = file.write(text)
            if written < len(text):  # a full disk leaves no half row
                file.truncate(size)
