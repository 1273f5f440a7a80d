"""One cell of the matrix: a program, a toolchain and flags in, verdicts out.

`evaluate` is a function of its arguments alone, and they and its result pickle, so cells can run anywhere.
"""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import catalogue, coverage, toolchains
from fuzzer.hardening.build import Build
from fuzzer.hardening.checkers.differential import DIFFERENTIAL
from fuzzer.hardening.toolchains import BuildError, Toolchain
from fuzzer.hardening.verdicts import Verdict, error, not_applicable

Inspector = Callable[[Build, Sequence[str]], Mapping[str, Verdict]]


@dataclass(frozen=True)
class Cell:
    source: str
    toolchain: Toolchain
    flags: tuple[str, ...]
    invariants: tuple[str, ...]
    with_coverage: bool = False
    include_dirs: tuple[str, ...] = ()
    # Checkers from outside the catalogue; it answers for the invariants that the catalogue lacks.
    inspector: Inspector | None = None
    peers: tuple[Toolchain, ...] = ()  # What the differential checkers compare it with.


@dataclass(frozen=True)
class Judgement:
    verdicts: Mapping[str, Verdict]
    features: frozenset[str] = field(default_factory=frozenset)
    build_error: str = ""


def route(cell: Cell, isa: str) -> dict[str, Verdict]:
    """The invariants that this ISA or these flags rule out, each with the reason."""
    ruled_out = {}
    for invariant in (catalogue.INVARIANTS[name] for name in cell.invariants if name in catalogue.INVARIANTS):
        mechanism = catalogue.MECHANISMS[invariant.mechanism]
        if invariant.isas and isa not in invariant.isas:
            ruled_out[invariant.id] = not_applicable(f"it concerns {', '.join(invariant.isas)}")
        elif not catalogue.is_requested(mechanism, (*cell.toolchain.command, *cell.flags)):
            ruled_out[invariant.id] = not_applicable(
                f"this toolchain or these flags offer no {mechanism.name}"
            )
    return ruled_out


def _oracle(name: str, build: Build) -> Verdict:
    try:
        return catalogue.INVARIANTS[name].check(build)
    except BuildError as problem:
        return error(str(problem))


def evaluate(cell: Cell, sandbox: Sandbox, limit_s: float | None = None) -> Judgement:
    """Route, build, measure coverage, and ask the oracle. Raises OutOfTime once `limit_s` is spent."""
    deadline = None if limit_s is None else time.monotonic() + limit_s
    verdicts: dict[str, Verdict] = {}
    features: frozenset[str] = frozenset()
    problem = ""
    with tempfile.TemporaryDirectory(prefix="hardening-") as scratch:
        try:
            verdicts = route(cell, toolchains.identify(cell.toolchain, sandbox).isa)
            if len(verdicts) < len(cell.invariants) or not cell.invariants:
                folder = Path(scratch)
                build = Build(
                    cell.source,
                    cell.toolchain,
                    cell.flags,
                    sandbox,
                    folder,
                    deadline,
                    cell.include_dirs,
                    cell.peers,
                )
                compiled = build.compile(
                    coverage.environment(cell.toolchain, folder) if cell.with_coverage else None
                )
                if cell.with_coverage:
                    features = coverage.measure(build, compiled.stderr)
                for name in cell.invariants:
                    if name in catalogue.INVARIANTS and name not in verdicts:
                        verdicts[name] = _oracle(name, build)
                if cell.inspector and (rest := [name for name in cell.invariants if name not in verdicts]):
                    verdicts |= cell.inspector(build, rest)
        except BuildError as failure:
            problem = str(failure)
    return Judgement(
        {name: verdicts.get(name) or error(problem) for name in cell.invariants}, features, problem
    )


def with_peers(cell: Cell, matrix: Sequence[Toolchain], sandbox: Sandbox) -> Cell:
    """The cell with its peers among the toolchains of `matrix`, if one of its checkers compares."""
    compares = any(name.startswith(f"{DIFFERENTIAL.name}.") for name in cell.invariants)
    return replace(cell, peers=toolchains.peers(cell.toolchain, matrix, sandbox)) if compares else cell


def enabled(cell: Cell, mechanism_name: str, sandbox: Sandbox, way: int = 0) -> Cell:
    """The cell with a mechanism turned on, unless its flags already speak of it or the toolchain cannot."""
    mechanism = catalogue.MECHANISMS.get(mechanism_name)
    if mechanism is None or catalogue.is_requested(mechanism, (*cell.toolchain.command, *cell.flags)):
        return cell
    try:
        ways = catalogue.ways_to_enable(mechanism, cell.toolchain, sandbox)
    except BuildError:
        return cell  # `evaluate` meets the same error, and reports it.
    return replace(cell, flags=(*ways[way % len(ways)], *cell.flags)) if ways else cell
