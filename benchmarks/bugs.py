"""Distinct bugs and the time to each, against AFL++ and libFuzzer, on upstream releases under ASan.

A build with ASan and no fuzzer replays every crash. The pass rule, for the targets that were not tuned on:
at least twice the bugs of the best peer, by the sum of each target's mean; no bug missed that a peer finds in
most trials; and the shared bugs in a third of the time. Run it again to resume.
"""

import argparse
import dataclasses
import json
import os
import queue
import shutil
import sys
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import builds, fuzzers
from benchmarks._command import DEFAULT_BUILDS, add_builds_flag, positive, run_and_exit
from benchmarks.bug_report import Result, Sighting, markdown
from benchmarks.builds import ROOT, Kind
from benchmarks.fuzzers import Fuzzer, Mode, parse_variant
from fuzzer.base.files import write_atomic
from fuzzer.findings.bugs import replay
from fuzzer.target.command import ExitKind, Target


@dataclasses.dataclass(frozen=True)
class BugTarget:
    name: str
    tuned: bool
    arguments: tuple[str, ...] = ()  # none for a harness

    @property
    def mode(self) -> Mode:
        return Mode.PROGRAM if self.arguments else Mode.HARNESS


TARGETS = (
    BugTarget("nasm", True, ("-f", "elf64", "-o", "out.o", "@@")),
    BugTarget("catdoc", True, ("@@",)),
    BugTarget("stb_vorbis", True),
    BugTarget("mxml", True),
    BugTarget("indent", False, ("-npro", "-st", "@@")),
    BugTarget("abcmidi", False, ("@@", "-c")),
    BugTarget("cflow", False, ("@@",)),
    BugTarget("libcue", False),
)
_FORKING = ("-fork=1", "-ignore_crashes=1", "-ignore_timeouts=1", "-ignore_ooms=1", "-detect_leaks=0")
_FUZZERS = (
    Fuzzer("ours", Kind.OURS_ASAN),
    Fuzzer("aflpp", Kind.AFL_ASAN),
    Fuzzer(
        "libfuzzer",
        Kind.LIBFUZZER_ASAN,
        ("-use_value_profile=1", *_FORKING),
        (("ASAN_OPTIONS", "symbolize=0:detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0"),),
        modes=(Mode.HARNESS,),
    ),
)
_REPLAY_S = 5


def judge(target: Target, crashes_s: Mapping[Path, float]) -> list[Sighting]:
    """Each kind of failure in each function, at its first time. Timeouts and lack of memory do not count."""
    first: dict[tuple[str, tuple[str, ...]], Sighting] = {}
    for path, seconds in sorted(crashes_s.items(), key=lambda pair: pair[1]):
        failure = replay(target, path.read_bytes(), _REPLAY_S)
        if not failure or failure.ending is not ExitKind.CRASHED:
            continue
        recurs = failure.report.kind == "stack-overflow"
        frames = failure.frames if recurs else [frame for frame in [failure.culprit] if frame]
        key = (failure.site[0], tuple(frame.function for frame in frames))
        first.setdefault(key, Sighting(*key, failure.place, round(seconds, 2)))
    return list(first.values())


def _run(target: BugTarget, fuzzer: Fuzzer, number: int, args: argparse.Namespace) -> Result:
    path = args.results.absolute() / f"{args.seconds}s" / target.name / fuzzer.name / f"{number}.json"
    if path.exists():
        return Result.from_json(path.read_text())
    folders = {kind: args.builds.resolve() / target.name / kind for kind in Kind}
    work, seeds = path.with_suffix(""), ROOT / "seeds" / target.name
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    # In memory, since some of these programs write a file on every run.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cwd:
        run = fuzzers.Run(fuzzer, target.mode, folders, seeds, work, args.seconds, number, threading.Event())
        run = dataclasses.replace(run, arguments=target.arguments, cwd=Path(cwd))
        outcome = fuzzers.fuzz(run)
        command = Target(tuple(run.target(Kind.JUDGE_ASAN)), cwd=cwd).alone(target.mode is Mode.HARNESS)
        in_time = {crash: at_s for crash, at_s in outcome.crashes_s.items() if at_s <= args.seconds}
        result = Result(target.name, fuzzer.name, args.seconds, outcome.executions, judge(command, in_time))
    write_atomic(path, json.dumps(dataclasses.asdict(result)) + "\n")
    speed = outcome.executions / args.seconds
    print(
        f"{target.name}, {fuzzer.name} #{number}: {len(result.bugs)} failures, {speed:,.0f}/s",
        file=sys.stderr,
    )
    return result


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bugs", description=__doc__)
    add, names = parser.add_argument, [fuzzer.name for fuzzer in _FUZZERS]
    choices = ["tuned", "untuned", *(target.name for target in TARGETS)]
    add("--targets", nargs="+", choices=choices, default=["untuned"], help="default: untuned")
    add("--fuzzers", nargs="*", choices=names, default=names, help="default: all")
    add("--variant", action="append", default=[], metavar="NAME='VAR=VALUE --flag'", help="also run ours so")
    add("--trials", type=positive, default=5, metavar="N", help="default: 5")
    add("--seconds", type=positive, default=60, metavar="N", help="the length of a trial (default: 60)")
    add("--cores", nargs="+", type=int, default=sorted(os.sched_getaffinity(0))[-2:], metavar="ID")
    add("--results", type=Path, default=DEFAULT_BUILDS / "bugs", help="empty it after a change (%(default)s)")
    add_builds_flag(parser)
    return parser


def main() -> None:
    args = _parser().parse_args()
    targets = [one for one in TARGETS if {one.name, "tuned" if one.tuned else "untuned"} & set(args.targets)]
    variants = [dataclasses.replace(parse_variant(text), kind=Kind.OURS_ASAN) for text in args.variant]
    chosen = [*(fuzzer for fuzzer in _FUZZERS if fuzzer.name in args.fuzzers), *variants]
    pairs = [(target, fuzzer) for target in targets for fuzzer in chosen if target.mode in fuzzer.modes]
    needed = {(target.name, kind) for target, fuzzer in pairs for kind in (Kind.JUDGE_ASAN, *fuzzer.builds)}
    free_cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in set(args.cores):
        free_cores.put(core)
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        list(pool.map(lambda pair: builds.build(*pair, args.builds), sorted(needed)))
    # Each thread is pinned, and with it all that it starts.
    pool = ThreadPoolExecutor(
        free_cores.qsize(), initializer=lambda: os.sched_setaffinity(0, [free_cores.get()])
    )
    try:
        trials = [pool.submit(_run, *pair, n, args) for n in range(1, args.trials + 1) for pair in pairs]
        print(markdown([trial.result() for trial in trials]))
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    run_and_exit(main)
