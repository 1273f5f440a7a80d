"""The back ends. Each is a module of its own name, imported only when it is selected."""

import abc
import importlib
from pathlib import Path
from typing import NoReturn

from fuzzer.bridge.conversation import Conversation
from fuzzer.bridge.settings import AgentSettings


class Backend(abc.ABC):
    parallel = 1
    recorded = False

    def __init__(self, settings: AgentSettings, out_dir: Path) -> None:
        self.settings = settings
        self.out_dir = out_dir

    @property
    def name(self) -> str:
        return (
            f"{self.settings.agent} ({self.settings.model})" if self.settings.model else self.settings.agent
        )

    @property
    def model(self) -> str | None:
        return self.settings.model

    @property
    def destination(self) -> str:
        """The service that gets the requests; empty if they stay on this machine."""
        return ""

    def secrets(self) -> list[str]:
        """Keys that it uses, besides those in the settings."""
        return []

    @property
    def priced(self) -> bool:
        """Whether --max-usd can hold this back end."""
        return True

    def has_answer(self, kind: str, key: str) -> bool:
        return True

    @abc.abstractmethod
    def check(self, conversation: Conversation) -> None:
        """Raise BackendError unless a task could be worked on now. No source is sent."""

    @abc.abstractmethod
    def solve(self, conversation: Conversation) -> NoReturn:
        """Hand in answers until the conversation raises Finished, or raise BackendError."""


def create(settings: AgentSettings, out_dir: Path) -> Backend:
    module = importlib.import_module(f"{__name__}.{settings.agent}")
    backend: Backend = getattr(module, settings.agent.title())(settings, out_dir)
    return backend
