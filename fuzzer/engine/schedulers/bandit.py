"""Thompson sampling on decaying Beta posteriors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class Bandit:
    """A multi-armed bandit that favours the arm with the most wins for its cost.

    All evidence fades by `decay` for each unit of cost spent on any arm. So an arm that was neglected is
    tried again, and one that has stopped winning is dropped.
    """

    def __init__(
        self, rng: np.random.Generator, decay: float, arms: int = 0, prior_losses: float = 1.0
    ) -> None:
        self._rng = rng
        self._decay = decay
        self._prior_losses = prior_losses
        self._count = arms
        # Wins and losses, multiplied by `_scale`. Raising the scale fades all arms in one step.
        self._evidence = np.zeros((2, max(arms, 8)))
        self._scale = 1.0

    def __len__(self) -> int:
        return self._count

    def add(self) -> int:
        if self._count == self._evidence.shape[1]:
            self._evidence = np.hstack([self._evidence, np.zeros_like(self._evidence)])
        self._count += 1
        return self._count - 1

    def sample(self, among: Sequence[int] | NDArray[np.intp] | None = None) -> NDArray[np.float64]:
        """One draw of each arm's chance to win in a unit of cost."""
        wins, losses = (
            self._evidence[:, : self._count] if among is None else self._evidence[:, among]
        ) / self._scale
        return np.asarray(self._rng.beta(1.0 + wins, self._prior_losses + losses))

    def choose(self, among: Sequence[int] | None = None) -> int:
        # For a handful of arms, numpy's array calls cost more than they save.
        arms = range(self._count) if among is None else among
        if len(arms) > 8:
            return arms[int(self.sample(among).argmax())]
        item, beta, scale = self._evidence.item, self._rng.beta, self._scale
        return max(
            arms, key=lambda a: beta(1.0 + item(0, a) / scale, self._prior_losses + item(1, a) / scale)
        )

    def reward(self, arm: int, won: float, cost: float = 1.0) -> None:
        """`won` may be a part of a win, or several."""
        self._scale /= max(self._decay**cost, 1e-6)
        if self._scale > 1e100:
            self._evidence /= self._scale
            self._scale = 1.0
        self._evidence[0, arm] += won * self._scale
        self._evidence[1, arm] += max(cost - won, 0.0) * self._scale
