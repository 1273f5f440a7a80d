"""What a campaign returns."""

from dataclasses import dataclass
from pathlib import Path

from fuzzer.engine.campaign.live_triage import Bug
from fuzzer.engine.messages import PluginTally, Progress
from fuzzer.output.layout import CONFIRMED, FindingKind


@dataclass(frozen=True)
class SavedFinding:
    file: Path
    reproduce: str  # a shell command
    grouped: bool  # whether it belongs to one of the result's bugs


@dataclass(frozen=True)
class Result:
    """Findings and the corpus include those of earlier runs in the same folder; the other figures do not."""

    stop_reason: str
    seconds: float
    executions: int
    coverage: Progress  # of the worker with the most edges
    corpus_size: int
    bugs: list[Bug]
    findings: dict[FindingKind, list[SavedFinding]]
    mutators: dict[str, PluginTally]

    @property
    def has_findings(self) -> bool:
        return any(self.findings[kind] for kind in CONFIRMED)
