"""Sharing the cores among a project's harnesses, in turns, by a bandit."""

import time
from collections.abc import Sequence

import numpy as np

from fuzzer.engine.messages import Turn
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.project.member import Member

_TURN_S = 1.0
_LONGEST_START_S = 10.0  # a target that takes longer goes on starting without a turn
_DECAY = 0.9  # of the evidence, while every harness could have had one turn
_LEAST_SHARE = 0.1  # of an equal share, which every harness gets
_USUAL_GAIN_WEIGHT = 0.1


def workers_for_each(cores: int, harnesses: int) -> int:
    """Enough for one harness to use twice an equal share of the cores, and so many that none is left over."""
    return next(n for n in range(1, cores + 1) if cores % n == 0 and n >= min(2 * cores / harnesses, cores))


class Scheduler:
    """Each of `slots` is the cores of one turn, or empty if workers are not pinned."""

    def __init__(self, slots: Sequence[tuple[int, ...]], harnesses: int, random_seed: int | None) -> None:
        self._slots, self._holders = slots, list[Member | None]([None] * len(slots))
        self._bandit = Bandit(np.random.default_rng(random_seed), _DECAY ** (1 / harnesses))
        self._arms: dict[Member, int] = {}
        self._is_fuzzing: set[Member] = set()  # their seeds had run when their turns began
        self._usual_gain = 1.0

    def _is_over(self, member: Member) -> bool:
        length_s = time.monotonic() - member.turn_began
        return member.has_ended or length_s > (_TURN_S if member.is_up else _LONGEST_START_S)

    def _reward(self, member: Member) -> None:
        """By comparison with recent turns, since gains fall a thousandfold as a campaign goes on."""
        gain = member.take_gain()
        if member in self._is_fuzzing:
            self._usual_gain += _USUAL_GAIN_WEIGHT * (gain - self._usual_gain)
            self._bandit.reward(self._arms[member], gain / (gain + max(self._usual_gain, 0.1)))

    def _choose(self, free: Sequence[Member], count: int) -> Member:
        longest_waiting = min(free, key=lambda member: (member.was_launched, member.turn_ended))
        longest_wait_s = count / len(self._slots) * _TURN_S / _LEAST_SHARE
        if not longest_waiting.was_launched or time.monotonic() - longest_waiting.turn_ended > longest_wait_s:
            return longest_waiting
        chosen = self._bandit.choose([self._arms[member] for member in free])
        return next(member for member in free if self._arms[member] == chosen)

    def tend(self, members: Sequence[Member]) -> None:
        """End the turns that are over, and give their cores away. Call it many times a second."""
        alive = [member for member in members if not member.has_ended]
        alive = [member for member in alive if not member.is_irrelevant] or alive
        for member in members:
            if member not in self._arms:
                self._arms[member] = self._bandit.add()
            member.deliver_turn()
        for number, holder in enumerate(self._holders):
            if holder and not self._is_over(holder):
                continue
            if holder:
                self._reward(holder)
            free = [member for member in alive if member is holder or member not in self._holders]
            self._holders[number] = chosen = self._choose(free, len(alive)) if free else None
            if holder and holder is not chosen:
                holder.set_turn(Turn(False))
            if chosen:
                chosen.set_turn(Turn(True, self._slots[number]))
                self._is_fuzzing |= {chosen} if chosen.has_run_seeds else set()
