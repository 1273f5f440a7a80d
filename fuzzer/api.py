"""`fuzzer.run`: a campaign from Python. docs/python.md describes it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError as Error
from fuzzer.base.errors import UsageError
from fuzzer.base.version import __version__
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.settings import Settings
from fuzzer.findings.replayer import State
from fuzzer.output.layout import FailOn, FindingKind, saved_inputs
from fuzzer.target.command import DEFAULT_TIMEOUT_MS, Target, users_sanitizer_options

__all__ = ["Bug", "Error", "Result", "__version__", "run"]
_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Bug:
    id: str
    title: str
    place: str
    file: Path
    reproduce: str


@dataclass(frozen=True)
class Result:
    bugs: tuple[Bug, ...]
    failures: tuple[Path, ...]  # every saved input that still crashes, hangs or runs out of memory
    warnings: tuple[str, ...]
    edges: int
    total_edges: int
    executions: int
    seconds: float
    corpus: tuple[Path, ...]

    @property
    def ok(self) -> bool:
        return not (self.bugs or self.failures or self.warnings)


def run(
    command: _Path | Sequence[_Path],
    *,
    out: _Path,
    seeds: _Path | None = None,
    seconds: float | None = None,
    executions: int | None = None,
    stop_on_crash: bool = False,
    workers: int = 1,
    random_seed: int | None = None,
    timeout_ms: int = DEFAULT_TIMEOUT_MS,
    dictionary: _Path | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Result:
    """Fuzz `command` until a limit is reached. Raises `fuzzer.Error` if it cannot."""
    if seconds is None and executions is None:
        raise UsageError("give seconds= or executions=, or the campaign might never end")
    numbers = (
        ("executions", executions, 0),
        ("workers", workers, 1),
        ("random_seed", random_seed, 0),
        ("timeout_ms", timeout_ms, 1),
    )
    for name, value, least in numbers:
        if value is not None and not (isinstance(value, int) and least <= value < 2**63):
            raise UsageError(f"{name}={value!r}: not a whole number of {least} or more")
    if seconds is not None and not seconds > 0:
        raise UsageError(f"seconds={seconds!r}: not a number over 0")
    words = [command] if isinstance(command, str | os.PathLike) else list(command)
    # A path object drops its leading ./ and would then be looked for on PATH.
    argv = [
        os.path.abspath(word) if n == 0 and not isinstance(word, str) else os.fspath(word)
        for n, word in enumerate(words)
    ]
    target = Target(
        tuple(argv),
        start_timeout_ms=max(Target.start_timeout_ms, timeout_ms),
        sanitizer_options=users_sanitizer_options(),
    )
    settings = Settings(
        target,
        Path(out),
        None if seeds is None else Path(seeds),
        seconds=seconds,
        executions=executions,
        stop_on_crash=stop_on_crash,
        random_seed=random_seed,
        workers=workers,
        timeout_ms=timeout_ms,
        dictionaries=() if dictionary is None else (os.fspath(dictionary),),
    )
    if seeds is None and not saved_inputs(settings.out / settings.name / "queue"):
        raise UsageError(f"{settings.out}: nothing to resume; give seeds=")
    result, counts = Campaign(settings, notify).run(), FailOn(findings=True, leaks=True)
    return Result(
        tuple(Bug(bug.key, bug.title, bug.place, bug.file, bug.reproduce) for bug in result.bugs),
        tuple(
            one.file
            for kind in FindingKind
            for one in result.findings[kind]
            if counts.includes(one.file) and one.state is not State.FIXED
        ),
        tuple(result.warnings),
        result.coverage.edges,
        result.coverage.total_edges,
        result.executions,
        result.seconds,
        tuple(saved_inputs(settings.out / settings.name / "queue")),
    )
