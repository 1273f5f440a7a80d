"""The settings of one campaign."""

import enum
from dataclasses import dataclass, field
from pathlib import Path

OAUTH2 = "oauth2"
TOKEN_MARK = "{token}"


class Explorer(enum.StrEnum):
    THOMPSON = "thompson"
    BFS = "bfs"
    BFS_FAST = "bfs_fast"
    LLM_GUIDED = "llm_guided"


class Strategy(enum.StrEnum):
    DICTIONARY = "dictionary"
    LLM_PREGENERATED = "llm_pregenerated"
    LLM = "llm"


@dataclass(frozen=True)
class Scope:
    """Which API, and which of its operations."""

    spec: str
    target: str | None = None
    auth_headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    read_only: bool = False
    allow_remote_refs: bool = False
    allow_account_changes: bool = False
    allow: tuple[str, ...] = ()


@dataclass(frozen=True)
class Login:
    """How to get a token: by `method` or by `command`."""

    method: str = ""  # OAUTH2, or an operation's key or id.
    command: str = field(default="", repr=False)
    values: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    token_url: str = ""
    token_at: str = ""  # The field or header of the reply that holds the token.
    header: tuple[str, str] | None = None  # A name, and a value with TOKEN_MARK in it.


@dataclass(frozen=True)
class Settings:
    scope: Scope
    seed: int
    login: Login | None = None
    log_dir: Path = Path("rest-logs")
    config_label: str = ""
    explorer: Explorer = Explorer.THOMPSON
    strategy: Strategy = Strategy.DICTIONARY
    dictionaries_dir: Path | None = None
    llm_payloads: Path | None = None
    max_requests: int | None = None
    time_budget_s: float | None = None
    minimise_time_s: float = 0.0
    max_sequence_length: int = 12
    rate_per_s: float | None = None
    timeout_s: float = 10.0
    max_reply_bytes: int = 4 << 20
    verbose: bool = False

    @property
    def label(self) -> str:
        return self.config_label or f"{self.strategy}+{self.explorer}"

    @property
    def uses_model(self) -> bool:
        return self.explorer is Explorer.LLM_GUIDED or self.strategy is Strategy.LLM
