"""What the user chose for one campaign. The command line takes its defaults from here."""

from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.coverage.wanted import WantedLine
from fuzzer.target.command import DEFAULT_TIMEOUT_MS, Target


@dataclass(frozen=True)
class Settings:
    target: Target
    out: Path
    inputs: Path | None = None  # None resumes
    name: str = "default"
    is_main: bool = False
    foreign: tuple[Path, ...] = ()
    other_builds: dict[str, str] = field(default_factory=dict)
    sanitizer_builds: tuple[str, ...] = ()

    seconds: float | None = None
    executions: int | None = None
    stop_when_idle: float | None = None
    stop_on_crash: bool = False

    random_seed: int | None = None
    workers: int = 1
    cpu_id: int | None = None
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    measure_timeout: bool = True  # then `timeout_ms` is the ceiling, and what a hang must outlast
    max_input: int = 1 << 20
    always_fork: bool = False
    dictionaries: tuple[str, ...] = ()
    wanted_lines: tuple[WantedLine, ...] = ()
    in_project: bool = False  # its workers wait for their turns, and the other instances fuzz other targets
    may_grow: bool = False  # harnesses that an agent wrote may join it, and share its cores

    mutators: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()
    sandbox: bool = True

    @property
    def takes_turns(self) -> bool:
        return self.in_project or self.may_grow

    @property
    def repeatable(self) -> bool:
        """Whether the run must repeat exactly, so that nothing may depend on real time."""
        return self.random_seed is not None and self.executions is not None and self.workers == 1
