"""Choosing what to ask for: the task that promises the most uncovered code for its cost."""

import enum
import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fuzzer.bridge.task import Outcome
from fuzzer.output.request_log import Request


class Kind(enum.StrEnum):
    MUTATOR = "mutator"
    GENERATOR = "generator"
    HARNESS = "harness"


# Until the campaign has its own figures: the share of its code that an answer opens, and its cost.
_FIRST_YIELD = {Kind.MUTATOR: 0.5, Kind.GENERATOR: 0.25, Kind.HARNESS: 0.25}
_FIRST_COST = {Kind.MUTATOR: 1.0, Kind.GENERATOR: 1.5, Kind.HARNESS: 1.5}
_LEAST_YIELD = 0.002
_INSTRUCTIONS_AN_EDGE = 4
# A request must promise this share of the code that is covered already, or that many instructions.
_LEAST_SHARE, _ENOUGH = 0.005, 100
_LEAST_FOR_A_WHOLE_FORMAT = 40  # instructions, for a generator or a harness
_LEAST_SHARE_OF_BEST = 0.15  # among mutators
_ANSWERED = (Outcome.ACCEPTED.value, Outcome.IMPOSSIBLE.value, Outcome.FAILED.value)


@dataclass(frozen=True)
class Option:
    kind: Kind
    key: str
    instructions: int  # the uncovered code that it could open
    is_ready: bool  # the fuzzer has had its chance. One that is not may still outrank the others
    is_urgent: bool = False  # it blocks a line of --diff or --reach, or its answer is free

    @property
    def id(self) -> str:
        return self.key if self.kind is Kind.MUTATOR else f"{self.kind}-{self.key}"


class Experience:
    """What each kind of task has yielded and cost in this campaign."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._yield, self._cost = dict(_FIRST_YIELD), dict(_FIRST_COST)
        answered = [
            one for one in requests if one.state in _ANSWERED and one.instructions and one.kind in self._yield
        ]
        for one in answered:
            opened = min(one.edges * _INSTRUCTIONS_AN_EDGE / one.instructions, 1)
            expected = self._yield[kind := Kind(one.kind)]
            # The next round faces the same code, so a poor one says more than a poor mutator does.
            is_round = kind is not Kind.MUTATOR
            self._yield[kind] = (
                math.sqrt(expected * max(opened, _LEAST_YIELD)) if is_round else (expected + opened) / 2
            )
        paid = [one for one in answered if one.tokens]
        unit = statistics.mean(one.tokens / _FIRST_COST[Kind(one.kind)] for one in paid) if paid else 1
        for kind in Kind:
            if tokens := [one.tokens for one in paid if one.kind == kind]:
                self._cost[kind] = statistics.mean(tokens) / unit

    def promise(self, option: Option) -> float:
        """In instructions. A side with nothing behind it may still be where the program aborts."""
        return (option.instructions + 1) * self._yield[option.kind]

    def score(self, option: Option) -> float:
        return self.promise(option) / self._cost[option.kind]


def choose(
    options: Sequence[Option], pending: Collection[Option], experience: Experience, covered_instructions: int
) -> list[Option]:
    """Those worth asking now, the best first. `pending` are requests whose answers are still expected."""
    least = min(_LEAST_SHARE * covered_instructions, _ENOUGH)
    worthwhile = [
        one
        for one in options
        if experience.promise(one) >= max(least, _LEAST_FOR_A_WHOLE_FORMAT * (one.kind is not Kind.MUTATOR))
    ]

    def best(kind: Kind) -> float:
        return max((experience.score(one) for one in (*worthwhile, *pending) if one.kind is kind), default=0)

    # Generators and mutators may open the same code, so the kind that promises less waits for the other.
    # A branch that is not hard yet may never be, so it holds no generator back.
    asked = [*pending, *(one for one in worthwhile if one.is_ready)]
    outranked = any(
        one.kind is Kind.MUTATOR and experience.score(one) > best(Kind.GENERATOR) for one in asked
    )
    generates = any(one.kind is Kind.GENERATOR for one in pending) or (best(Kind.GENERATOR) and not outranked)
    floors = {
        Kind.MUTATOR: math.inf
        if generates
        else max(best(Kind.GENERATOR), _LEAST_SHARE_OF_BEST * best(Kind.MUTATOR)),
        Kind.GENERATOR: 0 if generates else math.inf,
        Kind.HARNESS: 0,
    }
    chosen = [one for one in worthwhile if experience.score(one) >= floors[one.kind]]
    ready = [one for one in options if one.is_ready and (one.is_urgent or one in chosen)]
    return sorted(ready, key=lambda one: (not one.is_urgent, -experience.score(one)))
