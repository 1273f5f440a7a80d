"""The fuzzers under comparison: how each is started, kept going, stopped and read."""

import contextlib
import dataclasses
import enum
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Event

from benchmarks.builds import ROOT, Kind
from benchmarks.judge import corpus_files
from fuzzer.base.errors import RunError, UsageError
from fuzzer.output.layout import saved_inputs

# A fuzzer that outlives a killed benchmark ends itself this long after its trial would have ended.
_GRACE_S = 30


class Mode(enum.StrEnum):
    HARNESS = "harness"
    PROGRAM = "program"


@dataclasses.dataclass(frozen=True)
class Fuzzer:
    name: str
    kind: Kind
    flags: tuple[str, ...] = ()
    environment: tuple[tuple[str, str], ...] = ()
    modes: tuple[Mode, ...] = tuple(Mode)
    workers: int = 1

    @property
    def builds(self) -> tuple[Kind, ...]:
        return (self.kind, Kind.CMPLOG) if self.kind.plain is Kind.AFL else (self.kind,)


OURS = Fuzzer("ours", Kind.OURS)
OURS_TWO_WORKERS = Fuzzer("ours-j2", Kind.OURS, modes=(Mode.HARNESS,), workers=2)
AFL = Fuzzer("aflpp", Kind.AFL)
LIBFUZZER = Fuzzer("libfuzzer", Kind.LIBFUZZER, modes=(Mode.HARNESS,))
PEERS = (AFL, LIBFUZZER, dataclasses.replace(LIBFUZZER, name="libfuzzer-vp", flags=("-use_value_profile=1",)))
BUILT_IN = {fuzzer.name: fuzzer for fuzzer in (OURS, *PEERS, OURS_TWO_WORKERS)}


def parse_variant(text: str) -> Fuzzer:
    """A variant of ours from `NAME=[VARIABLE=VALUE]... [FLAG]...`."""
    name, equals, rest = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z0-9][\w+-]*", name) or name in BUILT_IN:
        raise UsageError(f"--variant {text}: write NAME='VARIABLE=VALUE --flag', with a new one-word name")
    try:
        words = shlex.split(rest)
    except ValueError as error:
        raise UsageError(f"--variant {text}: {error}") from None
    environment = []
    while words and (setting := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL)):
        environment.append((setting[1], setting[2]))
        del words[0]
    # This variable chooses the build.
    kind = Kind.OURS_GCC if ("FUZZER_COMPILER", "gcc") in environment else Kind.OURS
    return Fuzzer(name, kind, tuple(words), tuple(environment))


@dataclasses.dataclass(frozen=True)
class Run:
    """One fuzzer's turn. It runs on the cores that the calling thread is pinned to."""

    fuzzer: Fuzzer
    mode: Mode
    builds: Mapping[Kind, Path]
    seeds: Path
    work: Path
    seconds: int
    random_seed: int
    cancelled: Event
    arguments: Sequence[str] = ("@@",)  # of a program
    cwd: Path | None = None

    def target(self, kind: Kind) -> list[str]:
        return [str(self.builds[kind] / self.mode), *(self.arguments if self.mode is Mode.PROGRAM else [])]

    @property
    def log(self) -> Path:
        return self.work / "log.txt"


@dataclasses.dataclass(frozen=True)
class Outcome:
    executions: int
    # Each saved input, with the seconds from the fuzzer's launch to its saving.
    found_s: Mapping[Path, float]
    restarts: int = 0
    crashes_s: Mapping[Path, float] = dataclasses.field(default_factory=dict)  # likewise


def fuzz(run: Run) -> Outcome:
    return {Kind.OURS: _ours, Kind.AFL: _afl, Kind.LIBFUZZER: _libfuzzer}[run.fuzzer.kind.plain](run)


def _run_until(
    run: Run,
    command: Sequence[str],
    deadline: float,
    environment: Mapping[str, str],
    each_second: Callable[[], None] = lambda: None,
) -> bool:
    """Whether `command` lasted until `deadline`. One clock stops every fuzzer, so start-up time counts."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AFL_", "FUZZER_AGENT"))}
    with run.log.open("ab") as log:
        process = subprocess.Popen(
            command,
            env=inherited | dict(environment) | dict(run.fuzzer.environment),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=run.cwd,
            start_new_session=True,
        )
    try:
        while (left_s := deadline - time.time()) > 0:
            if run.cancelled.is_set():
                raise RunError("cancelled")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(left_s, 1))
                return False
            each_second()
        return True
    finally:
        # In fork mode, libFuzzer's work is done by a child.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM) if "-fork=1" in command else process.terminate()
        try:
            process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _failure(run: Run) -> RunError:
    tail = "\n".join(run.log.read_text(errors="replace").strip().splitlines()[-6:])
    return RunError(f"{run.fuzzer.name} stopped early or reported nothing; {run.log} ends:\n{tail}")


def _with_afl_layout(run: Run, start: Sequence[str], environment: Mapping[str, str]) -> Outcome:
    out = run.work / "out"
    command = [*start, "-i", str(run.seeds), "-o", str(out), "-s", str(run.random_seed)]
    command += ["-V", str(run.seconds + _GRACE_S), *run.fuzzer.flags, "--", *run.target(run.fuzzer.kind)]
    launched = time.time()
    lasted = _run_until(run, command, launched + run.seconds, environment)
    stats = out / "default" / "fuzzer_stats"
    executions = stats.exists() and re.search(r"^execs_done\s*: (\d+)", stats.read_text(), re.MULTILINE)
    if not lasted or not executions:
        raise _failure(run)
    queue, crashes = (
        {file: file.stat().st_mtime - launched for file in saved_inputs(out / "default" / name)}
        for name in ("queue", "crashes")
    )
    return Outcome(int(executions[1]), queue, crashes_s=crashes)


def _ours(run: Run) -> Outcome:
    workers = run.fuzzer.workers
    placement = ["-j", str(workers)] if workers > 1 else ["--cpu-id", str(min(os.sched_getaffinity(0)))]
    return _with_afl_layout(run, [sys.executable, "-m", "fuzzer", *placement], {"PYTHONPATH": str(ROOT)})


def _afl(run: Run) -> Outcome:
    switches = ("NO_UI", "NO_AFFINITY", "SKIP_CPUFREQ", "I_DONT_CARE_ABOUT_MISSING_CRASHES")
    command = ["afl-fuzz", "-c", run.target(Kind.CMPLOG)[0], "-l", "2"]
    # AFL++ advises keeping the current input off the disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        outcome = _with_afl_layout(run, command, {f"AFL_{s}": "1" for s in switches} | {"AFL_TMPDIR": memory})
    # It rewrites an input when it trims it; the name keeps the time of the find.
    named = {f: int(ms[1]) / 1000 for f in outcome.found_s if (ms := re.search(r",time:(\d+)", f.name))}
    return dataclasses.replace(outcome, found_s={**outcome.found_s, **named})


def _libfuzzer(run: Run) -> Outcome:
    corpus, history, artifacts = (run.work / name for name in ("corpus", "history", "artifacts"))
    for folder in (corpus, history, artifacts):
        folder.mkdir()
    linked: set[str] = set()

    def keep_history() -> None:
        # libFuzzer deletes an input once it has a smaller one, which would make early finds look late.
        for name in set(os.listdir(corpus)) - linked:
            with contextlib.suppress(FileNotFoundError):
                os.link(corpus / name, history / name)
                linked.add(name)

    command = [*run.target(run.fuzzer.kind), str(corpus), str(run.seeds), *run.fuzzer.flags]
    # Its own default would let one hang take twenty minutes.
    command += ["-timeout=1", "-reload=0", "-print_final_stats=1", f"-artifact_prefix={artifacts}/"]
    command += [f"-max_total_time={run.seconds + _GRACE_S}"]
    launched = time.time()
    deadline, restarts = launched + run.seconds, 0
    # A crash, a timeout or a lack of memory ends the process. It goes on from its corpus, with a new seed.
    while not _run_until(
        run,
        [*command, f"-seed={run.random_seed + 1000 * restarts}"],
        deadline,
        {"TMPDIR": str(run.work)},
        keep_history,
    ):
        if not any(artifacts.iterdir()):
            raise _failure(run)
        restarts += 1
    keep_history()
    counts = re.findall(rb"stat::number_of_executed_units: (\d+)", run.log.read_bytes())
    counts = re.findall(rb"^#(\d+): cov:", run.log.read_bytes(), re.MULTILINE)[-1:] or counts  # in fork mode
    if not counts:
        raise _failure(run)
    found_s = {file: file.stat().st_mtime - launched for file in corpus_files(history)}
    # Unlike the others, it does not copy the seeds into its corpus.
    found_s |= dict.fromkeys(corpus_files(run.seeds), 0.0)
    crashes_s = {file: file.stat().st_mtime - launched for file in artifacts.glob("crash-*")}
    return Outcome(sum(map(int, counts)), found_s, restarts, crashes_s)
