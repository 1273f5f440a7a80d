"""What the bridge is handed, and what it hands back."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.text import counted

# Relative name -> content. The bridge has refused links, escaping paths and huge files, and left out
# empty files, before a caller sees one. The content itself is untrusted.
Candidate = Mapping[str, bytes]


@dataclass(frozen=True)
class Task:
    """One request to an agent. The bridge adds to `prompt` how to hand in an answer or give up."""

    kind: str
    key: str  # Stable across runs: with `kind`, it names the recording and the inbox folder.
    title: str
    prompt: str
    answers: tuple[str, ...]  # Glob patterns of the files that make up an answer; `*` stops at a slash.
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # Read-only, beside request.md.
    source_dirs: tuple[Path, ...] = ()
    max_attempts: int = 3


@dataclass(frozen=True)
class Verdict:
    """How a candidate did. The agent reads `evidence`, so it should say what to mend."""

    accepted: bool
    evidence: str


class Outcome(enum.Enum):
    ACCEPTED = "accepted"
    IMPOSSIBLE = "impossible"  # The agent says so; `Result.reason` holds its words.
    FAILED = "failed"  # The agent answered, but nothing that it gave was accepted.
    NO_RECORDING = "no recording"
    OVER_BUDGET = "over budget"
    UNAVAILABLE = "unavailable"  # No back end worked; the task itself is not at fault.
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    candidate: Candidate | None  # Only when accepted.
    reason: str
    attempts: int
    usd: float | None  # None when a model with no known price was called.
    tokens: int
    recorded: bool  # The answer came from a recording, not from a live agent.
    log: Path
    refused: bool = False  # A vendor declined it, so it must not be asked again in any wording.


@dataclass(frozen=True)
class Spent:
    usd: float | None = 0.0  # None when a model with no known price was called.
    tokens: int = 0
    calls: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        usd = None if self.usd is None or other.usd is None else self.usd + other.usd
        return Spent(usd, self.tokens + other.tokens, self.calls + other.calls)

    @property
    def cost(self) -> str:
        if self.usd is None:
            return "unpriced"
        return f"${self.usd:.4f}" if 0 < self.usd < 0.1 else f"${self.usd:.2f}"

    def __str__(self) -> str:
        return f"{self.cost}, {self.tokens:,} tokens, {counted(self.calls, 'call')}"
