"""The ways to spend a round. The worker's bandit chooses among those that are ready."""

from typing import Protocol


class Stage(Protocol):
    def ready(self) -> bool: ...

    def run(self) -> float:
        """Work for about one round, and return the wins."""
        ...
