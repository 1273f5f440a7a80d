"""Choosing among many corpus entries or frontier branches, by Thompson sampling."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fuzzer.engine.schedulers.bandit import Bandit

_DECAY = 0.99999
_PRIOR_LOSSES = 3.0


class ThompsonScheduler:
    """`weights` gives each member's prior worth, in the order of adding; 0 leaves one out.

    One draw for all members yields the next several picks, so a pick's cost does not grow with their number.
    """

    def __init__(self, rng: np.random.Generator, weights: Callable[[], NDArray[np.float64]]) -> None:
        self._bandit = Bandit(rng, _DECAY, prior_losses=_PRIOR_LOSSES)
        self._weights = weights
        self._plan: list[int] = []

    def pick(self) -> int | None:
        if not self._plan:
            weights = self._weights()
            while len(self._bandit) < len(weights):
                self._bandit.add()
            members = np.flatnonzero(weights)
            scores = self._bandit.sample(members) * weights[members]
            count = min(1 + len(members) // 4, 8 + len(members) // 64)
            self._plan = members[np.argsort(scores)[-count:]].tolist()
        return self._plan.pop() if self._plan else None

    def reward(self, member: int, won: float, cost: float) -> None:
        self._bandit.reward(member, min(won, 1.0), cost)
