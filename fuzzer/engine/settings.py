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
    may_repeat: bool = True  # the user chose that seed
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

    only_ascii: bool = False  # for mutants; seeds run as they are
    # An input that has started always ends or hangs, `executions` leaves out the seeds', a custom mutator is
    # the only one used, memory may grow to its limit, and findings are neither recalled nor grouped: an
    # extension reports each.
    as_libfuzzer: bool = False

    mutators: tuple[str, ...] = ()
    custom_mutator_only: bool = False
    sources: tuple[Path, ...] = ()
    sandbox: bool = True

    @property
    def takes_turns(self) -> bool:
        return self.in_project or self.may_grow

    @property
    def repeatable(self) -> bool:
        """Whether the run must repeat exactly, so that nothing may depend on real time."""
        has_seed = self.random_seed is not None and self.may_repeat
        return has_seed and self.executions is not None and self.workers == 1
