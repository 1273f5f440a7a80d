"""Running and judging trials on pinned cores, and storing each result so that a benchmark can be resumed."""

import concurrent.futures
import dataclasses
import functools
import json
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import builds, fuzzers
from benchmarks.builds import ROOT, Kind
from benchmarks.fuzzers import Fuzzer, Mode
from benchmarks.judge import Coverage, Judge
from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable

FORMAT = 1
# The shares of a trial's time at which coverage is measured. Most is found early.
_MOMENTS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0)
_OUR_SOURCES = ("instrumentation", "native", "fuzzer")


@dataclasses.dataclass(frozen=True)
class Trial:
    target: str
    mode: Mode
    fuzzer: Fuzzer
    number: int
    seconds: int

    def __str__(self) -> str:
        return f"{self.target} {self.mode}, {self.fuzzer.name} #{self.number}"

    def path(self, results: Path) -> Path:
        return (
            results / f"{self.seconds}s" / self.mode / self.target / self.fuzzer.name / f"{self.number}.json"
        )


@dataclasses.dataclass(frozen=True)
class Result:
    target: str
    mode: str
    fuzzer: str
    number: int
    seconds: int
    fingerprint: str
    finished: float
    load_average: float
    executions: int
    restarts: int
    inputs: int
    failed_inputs: int
    branches: int
    total_branches: int
    lines: int
    # Pairs of seconds and branches.
    curve: Sequence[Sequence[float]]


@dataclasses.dataclass(frozen=True)
class Settings:
    results: Path
    builds: Path
    cores: Sequence[int]
    stop_after_s: int | None = None
    accept_stale_builds: bool = False


@dataclasses.dataclass
class Missing:
    failed: list[Trial] = dataclasses.field(default_factory=list)
    unstarted: list[Trial] = dataclasses.field(default_factory=list)  # for want of time

    def raise_failures(self) -> None:
        if self.failed:
            names = "; ".join(map(str, self.failed))
            raise RunError(f"no result, for the reasons above, from: {names}. Run the same command to retry")


@functools.cache
def fingerprint(target: str, fuzzer: Fuzzer) -> str:
    """Changes when a stored result no longer speaks for this target and fuzzer."""
    paths = [
        f"targets/{target}",
        f"seeds/{target}",
        *(_OUR_SOURCES if fuzzer.kind.plain is Kind.OURS else ()),
    ]
    return builds.digest((ROOT / path for path in paths), (builds.CFLAGS, fuzzer.flags, fuzzer.environment))


def load(path: Path) -> Result:
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format") != FORMAT:
            raise ValueError("written by another version")
        return Result(**fields)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UsageError(f"{path}: not a result ({error}); delete it, or choose other --results") from None


def _is_done(trial: Trial, results: Path) -> bool:
    path, current = trial.path(results), fingerprint(trial.target, trial.fuzzer)
    return path.exists() and load(path).fingerprint == current


def _judge_over_time(trial: Trial, folder: Path, found_s: Mapping[Path, float]) -> dict[float, Coverage]:
    measured = {}
    with tempfile.TemporaryDirectory(prefix="judge-") as scratch:
        judge = Judge(folder, Path(scratch), program=trial.mode is Mode.PROGRAM)
        previous_s = float("-inf")
        for moment_s in (share * trial.seconds for share in _MOMENTS):
            judge.add([file for file, at_s in found_s.items() if previous_s < at_s <= moment_s])
            measured[moment_s] = judge.coverage()
            previous_s = moment_s
    return measured


def _run(trial: Trial, folders: Mapping[Kind, Path], results: Path, cancelled: threading.Event) -> None:
    path = trial.path(results)
    work = path.with_suffix("")
    path.unlink(missing_ok=True)
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    seeds = ROOT / "seeds" / trial.target
    run = fuzzers.Run(trial.fuzzer, trial.mode, folders, seeds, work, trial.seconds, trial.number, cancelled)
    outcome = fuzzers.fuzz(run)
    load_average = os.getloadavg()[0]
    measured = _judge_over_time(trial, folders[Kind.JUDGE], outcome.found_s)
    last = measured[trial.seconds]
    result = Result(
        target=trial.target,
        mode=trial.mode,
        fuzzer=trial.fuzzer.name,
        number=trial.number,
        seconds=trial.seconds,
        fingerprint=fingerprint(trial.target, trial.fuzzer),
        finished=time.time(),
        load_average=load_average,
        executions=outcome.executions,
        restarts=outcome.restarts,
        inputs=last.inputs,
        failed_inputs=last.failed_inputs,
        branches=last.branches,
        total_branches=last.total_branches,
        lines=last.lines,
        curve=[(moment_s, coverage.branches) for moment_s, coverage in measured.items()],
    )
    # Ctrl-C also kills the judge's processes, which would pass for crashes.
    if not cancelled.is_set():
        write_atomic(path, json.dumps({"format": FORMAT} | dataclasses.asdict(result)) + "\n")
        speed = result.executions / trial.seconds
        print(f"{trial}: {result.branches} branches, {speed:,.0f} executions/s", file=sys.stderr)


def _core_groups(cores: Sequence[int], size: int) -> list[list[int]]:
    """Disjoint groups of `size` cores. If too few were chosen for one group, others make it up."""
    pool = (
        list(cores) if len(cores) >= size else [*cores, *sorted(os.sched_getaffinity(0) - set(cores))][:size]
    )
    if len(pool) < size:
        raise UsageError(f"{size} workers need {size} cores; leave that fuzzer out of --fuzzers")
    return [pool[at : at + size] for at in range(0, len(pool) - size + 1, size)]


def run_all(trials: Sequence[Trial], settings: Settings) -> Missing:
    """Run the trials that have no current result. One that fails does not stop the others."""
    wanted = [trial for trial in trials if not _is_done(trial, settings.results)]
    groups = {size: _core_groups(settings.cores, size) for size in sorted({t.fuzzer.workers for t in wanted})}
    # Every build comes first, so that no compiler disturbs a trial.
    folders: dict[str, dict[Kind, Path]] = {trial.target: {} for trial in wanted}
    for target, kind in sorted({(t.target, k) for t in wanted for k in (Kind.JUDGE, *t.fuzzer.builds)}):
        stale = settings.accept_stale_builds
        folders[target][kind] = builds.build(target, kind, settings.builds, accept_stale=stale)
    print(f"{len(wanted)} of {len(trials)} trials to run", file=sys.stderr)
    deadline = time.monotonic() + (settings.stop_after_s or float("inf"))
    cancelled, missing = threading.Event(), Missing()

    def work(cores: list[int], pending: queue.SimpleQueue[Trial | None]) -> None:
        os.sched_setaffinity(0, cores)  # pins this thread alone, and all that it starts
        while (trial := pending.get()) and not cancelled.is_set():
            if time.monotonic() + trial.seconds > deadline:
                missing.unstarted.append(trial)
                continue
            try:
                _run(trial, folders[trial.target], settings.results, cancelled)
            except RunError as error:
                if not cancelled.is_set():
                    missing.failed.append(trial)
                    print(printable(f"{trial}: {error}", keep="\n"), file=sys.stderr)

    for size, group in groups.items():
        pending: queue.SimpleQueue[Trial | None] = queue.SimpleQueue()
        for item in [trial for trial in wanted if trial.fuzzer.workers == size] + [None] * len(group):
            pending.put(item)
        with concurrent.futures.ThreadPoolExecutor(len(group)) as pool:
            try:
                for done in concurrent.futures.as_completed([pool.submit(work, c, pending) for c in group]):
                    done.result()
            except BaseException:
                cancelled.set()
                raise
    return missing
