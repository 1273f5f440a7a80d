"""What the user chose for one campaign."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fuzzer.bridge.settings import AgentSettings
from fuzzer.engine.stages import Stage
from fuzzer.target.command import Target

DEFAULT_TIMEOUT_MS = 1000
DEFAULT_MAX_INPUT = 1 << 20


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
    idle_seconds: float | None = None
    until_crash: bool = False

    random_seed: int | None = None
    workers: int = 1
    cpu: int | None = None
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    measure_timeout: bool = True  # then `timeout_ms` is the ceiling, and what a hang must outlast
    max_input: int = DEFAULT_MAX_INPUT
    always_fork: bool = False
    dictionaries: tuple[str, ...] = ()

    # Stages that a higher layer supplies, each made from a worker's Workbench.
    extra_stages: tuple[Callable[[Any], Stage], ...] = ()
    mutators: tuple[str, ...] = ()
    agent: AgentSettings | None = None
    sources: tuple[Path, ...] = ()
    sandbox: bool = True
    enrich: bool = False
    enrich_dir: Path | None = None

    @property
    def repeatable(self) -> bool:
        """Whether no clock may steer the run."""
        return self.random_seed is not None and self.executions is not None and self.workers == 1
