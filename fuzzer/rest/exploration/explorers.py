"""The orders in which operations are tried. Each explorer runs until the budget ends it."""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import NoReturn

import numpy

from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.rest.exploration.session import Move, Session
from fuzzer.rest.generation.generator import Style
from fuzzer.rest.generation.negative_cases import NegativeCase
from fuzzer.rest.generation.pool import Resource
from fuzzer.rest.spec.operations import Operation

_METHOD_ORDER = ("POST", "PUT", "GET", "HEAD", "OPTIONS", "PATCH")
_REFRESH_MOVES = 25
_EVEN_TURN = 4  # One move in so many gives the next operation in line its next fault.
_FAULT_SHARE = 0.15


def by_depth(session: Session) -> list[Operation]:
    """Producers before consumers, and deletions last, the deepest first."""
    graph = session.graph

    def place(operation: Operation) -> tuple[int, int, int]:
        depth = len(graph.levels[operation])
        if operation.method == "DELETE":
            return 2, -depth, graph.is_on_item(operation) * -1
        if operation.safe and not depth:
            return 0, 0, 0  # These show the server untouched, and who we are.
        return 1, depth, _METHOD_ORDER.index(operation.method)

    return sorted(graph.operations, key=place)


class _FaultSupply:
    """Hands out each fault of an operation once before any comes again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._left: dict[Operation, list[NegativeCase]] = {}

    def left(self, operation: Operation) -> list[NegativeCase]:
        if not self._left.get(operation):
            self._left[operation] = self._session.faults(operation)
        return self._left[operation]

    def move(self, operation: Operation, index: int = -1) -> Move:
        left = self.left(operation)
        return Move(operation, Style.PROVEN, fault=left.pop(index)) if left else Move(operation)


def breadth_first(session: Session, fast: bool) -> NoReturn:
    """Rounds over all operations by depth: valid requests, then a fault for each.

    bfs extends every sequence, so each operation meets each live resource once. bfs_fast extends one.
    """
    faults = _FaultSupply(session)
    tried: set[tuple[Operation, Resource]] = set()
    operations = by_depth(session)
    round_number = 0
    while True:
        style = (Style.MINIMAL, Style.FLAGS, Style.LEARNED)[min(round_number, 2)]
        for operation in operations:
            session.play(Move(operation, style))
            kind = session.graph.kind_of(operation)
            if kind and not fast and operation.method != "DELETE":
                for resource in session.pool.resources(kind):
                    if operation not in resource.served and (operation, resource) not in tried:
                        tried.add((operation, resource))
                        session.play(Move(operation, style, near=resource))
        for operation in operations:
            session.play(faults.move(operation))
        round_number += 1


class _Arms:
    """A bandit whose arms are any values."""

    def __init__(self, rng: numpy.random.Generator, decay: float) -> None:
        self._bandit = Bandit(rng, decay)
        self._arms: dict[object, int] = collections.defaultdict(self._bandit.add)

    def choose(self, options: list[object]) -> int:
        """An index into `options`."""
        arms = [self._arms[option] for option in options]
        return arms.index(self._bandit.choose(arms))

    def reward(self, option: object, won: bool, cost: float) -> None:
        self._bandit.reward(self._arms[option], won, cost)


class Thompson:
    """One pass over everything; then Thompson sampling over three aims and their operations."""

    def __init__(self, session: Session, clock: Callable[[], float]) -> None:
        """`clock` counts what moves are charged, in units of about one ordinary request."""
        self._session = session
        self._clock = clock
        rng = numpy.random.default_rng(session.rng.getrandbits(64))
        self._aims = _Arms(rng, 0.995)
        self._operations = _Arms(rng, 0.9999)
        self._families = _Arms(rng, 0.9999)
        self._faults = _FaultSupply(session)
        self._tried: collections.Counter[str] = collections.Counter()  # By family, in the opening.
        self._choices: dict[str, list[Operation]] = {}

    def run(self) -> NoReturn:
        self._opening()
        in_turn = itertools.cycle(self._session.graph.operations)
        moves = 0
        while True:
            if moves % _REFRESH_MOVES == 0:
                self._refresh()
            # Winners alone would find one shared flaw again at every operation, and nothing else.
            if moves % _EVEN_TURN == 0:
                self._session.play(self._faults.move(next(in_turn)))
            else:
                self._step()
            moves += 1

    def _opening(self) -> None:
        """Valid requests by depth. Faults follow behind on a small share, in case the budget ends early."""
        waiting: collections.deque[Operation] = collections.deque()
        start, on_faults = self._clock(), 0.0
        operations = by_depth(self._session)
        for operation in operations:
            for move in self._first_requests(operation):
                self._session.play(move)
            waiting.append(operation)
            while waiting and (
                operation is operations[-1] or on_faults < _FAULT_SHARE * (self._clock() - start)
            ):
                before = self._clock()
                for move in self._first_faults(waiting.popleft()):
                    self._session.play(move)
                on_faults += self._clock() - before

    def _first_requests(self, operation: Operation) -> Iterator[Move]:
        session = self._session
        made = [
            kind for kind in session.graph.kinds.values() if operation.bodies and operation in kind.creators
        ]
        is_first = any(session.working.isdisjoint(kind.creators) for kind in made)
        yield Move(operation, Style.MINIMAL)
        # Everything below a creator depends on it, and on what it switches on.
        if is_first and session.is_ready(operation):
            yield Move(operation, Style.FLAGS)
        for _ in range(4 if made else 2 if operation.bodies else 0):
            if operation not in session.working and session.is_ready(operation):
                yield Move(operation)

    def _first_faults(self, operation: Operation) -> Iterator[Move]:
        """Values that name something which we never saw; then the fault that has been tried least."""
        graph = self._session.graph
        if operation.safe and any(not parameter.required for parameter in operation.parameters):
            yield Move(operation, Style.FULL)
        elif not operation.safe and graph.is_on_item(operation):
            last = ("path", graph.levels[operation][-1].parameters[-1])
            for index, fault in enumerate(self._faults.left(operation)):
                if fault.pointer == last and fault.value == 1:
                    yield self._faults.move(operation, index)
                    break
        if left := self._faults.left(operation):
            # Among equals, a fault of the whole request comes first: it meets the code that all share.
            index = min(range(len(left)), key=lambda i: (self._tried[left[i].family], len(left[i].pointer)))
            self._tried[left[index].family] += 1
            yield self._faults.move(operation, index)

    def _refresh(self) -> None:
        session = self._session
        operations = session.graph.operations
        # An operation with nothing real to address gets few turns: the rest of the time it is left out.
        ready = [
            op
            for op in operations
            if op in session.working or session.rng.random() < 0.03 or session.is_ready(op)
        ]
        self._choices = {
            "reach": [operation for operation in ready if operation not in session.working],
            "vary": [operation for operation in ready if operation in session.working],
            "break": ready or operations,
        }

    def _step(self) -> None:
        session = self._session
        aims = [aim for aim, operations in self._choices.items() if operations]
        # The aims feed one another, so none may starve.
        aim = session.rng.choice(aims) if session.rng.random() < 0.5 else aims[self._aims.choose([*aims])]
        operations = self._choices[aim]
        operation = operations[self._operations.choose([(aim, operation) for operation in operations])]
        move = self._move(aim, operation)
        novelty, start = session.novelty, self._clock()
        session.play(move)
        won, cost = session.novelty > novelty, min(20.0, max(1.0, self._clock() - start))
        self._aims.reward(aim, won, cost)
        self._operations.reward((aim, operation), won, cost)
        if move.fault:
            self._families.reward(move.fault.family, won, 1.0)

    def _move(self, aim: str, operation: Operation) -> Move:
        if aim != "break":
            return Move(operation)
        if self._session.graph.levels[operation] and self._session.rng.random() < 0.1:
            return Move(operation, Style.PROVEN, nowhere=True)
        families: list[object] = [fault.family for fault in self._faults.left(operation)[-40:]]
        return self._faults.move(
            operation, self._families.choose(families) - len(families) if families else -1
        )
