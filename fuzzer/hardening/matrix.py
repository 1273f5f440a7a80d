"""Judging a program's cells: here, or on other machines and ahead of need."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.hardening import toolchains
from fuzzer.hardening.build import OutOfTime
from fuzzer.hardening.cell import Cell, Judgement, evaluate
from fuzzer.hardening.toolchains import BuildError, Toolchain
from fuzzer.hardening.verdicts import Outcome

_fingerprints: dict[Toolchain, str] = {}


def _fingerprint(toolchain: Toolchain, sandbox: Sandbox) -> str:
    """Empty if the compiler cannot run here."""
    if toolchain not in _fingerprints:
        try:
            _fingerprints[toolchain] = toolchains.fingerprint(toolchain, sandbox)
        except (BuildError, RunError):
            return ""
    return _fingerprints[toolchain]


def _compilers(cell: Cell, sandbox: Sandbox) -> tuple[str, ...]:
    return tuple(_fingerprint(toolchain, sandbox) for toolchain in (cell.toolchain, *cell.peers))


def _evaluate_with(compilers: tuple[str, ...], cell: Cell, sandbox: Sandbox) -> Judgement | None:
    """None if this machine's compilers are not the ones under test."""
    return evaluate(cell, sandbox) if _compilers(cell, sandbox) == compilers else None


class Matrix:
    """The verdicts are the same with or without an executor."""

    def __init__(self, sandbox: Sandbox, notify: Notify, executor: Executor | None, slots: int) -> None:
        self._sandbox, self._notify, self._executor = sandbox, notify, executor
        self._room = 2 * slots
        self._sent: dict[Cell, Future[Judgement | None]] = {}
        self._lacking: set[str] = set()

    def _send(self, cell: Cell) -> None:
        if self._executor and cell not in self._sent and all(wanted := _compilers(cell, self._sandbox)):
            self._sent[cell] = self._executor.submit(_evaluate_with, wanted, cell, self._sandbox)

    def judge(
        self, cells: Mapping[str, Cell], likely_next: Iterable[Cell], deadline: float
    ) -> dict[str, Judgement]:
        """Raises OutOfTime at `deadline`."""
        if not self._executor:
            return {name: self._here(cell, deadline) for name, cell in cells.items()}
        wanted = dict.fromkeys(cells.values())
        for cell in likely_next:
            if len(wanted) >= len(cells) + self._room:
                break
            wanted[cell] = None
        for cell in self._sent.keys() - wanted.keys():
            self._sent.pop(cell).cancel()
        for cell in wanted:
            self._send(cell)
        return {name: self._await(cell, deadline) for name, cell in cells.items()}

    def _await(self, cell: Cell, deadline: float) -> Judgement:
        if future := self._sent.pop(cell, None):
            try:
                judgement = future.result(None if deadline == float("inf") else deadline - time.monotonic())
            except TimeoutError:
                raise OutOfTime from None
            # An error may be the node's own, such as a missing emulator.
            if judgement and all(
                verdict.outcome is not Outcome.ERROR for verdict in judgement.verdicts.values()
            ):
                return judgement
            if not judgement and cell.toolchain.name not in self._lacking:
                self._lacking.add(cell.toolchain.name)
                self._notify(
                    f"{cell.toolchain.name}: a node lacks this very compiler, so that node's share runs here"
                )
        return self._here(cell, deadline)

    def _here(self, cell: Cell, deadline: float) -> Judgement:
        return evaluate(cell, self._sandbox, deadline - time.monotonic())
