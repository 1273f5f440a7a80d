"""Which agent to use and within what limits. Cheap to import."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fuzzer.base.environment import SHORTEST_SECRET, key_values
from fuzzer.base.errors import UsageError

AGENTS = ("mini", "claude", "codex", "inbox", "replay")
PROVIDERS = ("anthropic", "openai", "openai-chat", "openai-responses")


@dataclass(frozen=True)
class AgentSettings:
    agent: str = "mini"
    model: str | None = None
    provider: str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    max_usd: float = 5.0
    max_tokens: int = 5_000_000
    max_calls: int = 500
    price: tuple[float, float] | None = None  # Dollars for a million tokens of input and of output.
    timeout_s: float = 300.0  # The longest silence from a model or an agent program.
    retry_delay_s: float = 1.0  # Before the first retry; it grows from there.
    recordings: Path | None = None
    fallbacks: tuple[str, ...] = ()  # Each is NAME or NAME:MODEL.
    sandbox: bool = True
    # Where the SDKs' own key variables, PATH and HOME are looked up.
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ), repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in (self.agent, *(spec.partition(":")[0] for spec in self.fallbacks)):
            if name not in AGENTS:
                raise UsageError(f"{name}: no such agent; choose from {', '.join(AGENTS)}")
        if self.provider is not None and self.provider not in PROVIDERS:
            raise UsageError(
                f"FUZZER_AGENT_PROVIDER={self.provider}: no such provider; choose from {', '.join(PROVIDERS)}"
            )
        if self.base_url is not None and not _is_web_address(self.base_url):
            raise UsageError("FUZZER_AGENT_BASE_URL: not a URL; give one such as http://localhost:11434/v1")
        if self.api_key is not None and not re.fullmatch(r"[ -~]+", self.api_key):
            raise UsageError("FUZZER_AGENT_API_KEY: holds a character that no key has; paste it again")

    @classmethod
    def from_environ(cls, environ: Mapping[str, str], **flags: Any) -> "AgentSettings | None":
        """Settings from the FUZZER_AGENT* variables, overridden by each of `flags` that is not None.

        None when neither selects an agent: a key alone enables nothing.
        """
        values: dict[str, Any] = {}
        for name in ("agent", "model", "provider", "base_url", "api_key"):
            variable = "FUZZER_AGENT" if name == "agent" else f"FUZZER_AGENT_{name.upper()}"
            if value := environ.get(variable, "").strip():
                values[name] = value
        values.update({name: value for name, value in flags.items() if value is not None})
        return cls(environ=dict(environ), **values) if "agent" in values else None

    def vendor(self) -> str | None:
        """Whose protocol the agent speaks: anthropic, openai, or None where no model is called."""
        if self.agent != "mini":
            return {"claude": "anthropic", "codex": "openai"}.get(self.agent)
        if self.provider:
            return self.provider.partition("-")[0]
        if self.model:
            return "anthropic" if self.model.startswith("claude") else "openai"
        if self.api_key:
            return "openai" if re.match(r"sk-(?!ant-)", self.api_key) else "anthropic"
        has_anthropic = self.environ.get("ANTHROPIC_API_KEY") or self.environ.get("ANTHROPIC_AUTH_TOKEN")
        return "openai" if self.environ.get("OPENAI_API_KEY") and not has_anthropic else "anthropic"

    def chain(self) -> list["AgentSettings"]:
        """These settings, then those of each fallback."""
        chain = [self]
        for spec in self.fallbacks:
            agent, _, model = spec.partition(":")
            other = dataclasses.replace(self, agent=agent, model=model or None, price=None, fallbacks=())
            # A key is for one service: never offer it to another.
            if self.vendor() is not None and other.vendor() != self.vendor():
                other = dataclasses.replace(other, base_url=None, api_key=None)
            chain.append(other)
        return chain

    def secrets(self) -> list[str]:
        """Every string that must stay out of logs and prompts."""
        found = [*key_values(self.environ), self.api_key or ""]
        for url in (self.base_url, *(self.environ.get(f"{v}_BASE_URL") for v in ("ANTHROPIC", "OPENAI"))):
            if url and _is_web_address(url):
                found.append(urlsplit(url).password or "")
        return [secret for secret in found if len(secret) >= SHORTEST_SECRET]


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
