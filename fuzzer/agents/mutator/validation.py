"""Validation: whether a plugin makes the target take the side of a branch that it was written for."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fuzzer.agents.analyzer import BranchSamples, ResolvedBlocker
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.stages.plugins import live_operands
from fuzzer.mutators.batch import unpack
from fuzzer.mutators.host import PluginError, PluginHost
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.comparisons import Comparison
from fuzzer.target.executor import Executor, RunStatus

_MOST_MUTANTS, _BATCH, _LIMIT_S = 20_000, 250, 6.0
_ENOUGH_MUTANTS, _KEPT_WINNERS, _SHOWN = 1000, 16, 4


@dataclass
class Validation:
    mutants: int = 0
    unchanged: int = 0
    reached: int = 0
    taken: int = 0
    winners: list[bytes] = field(default_factory=list)
    crashes: list[bytes] = field(default_factory=list)
    near_misses: dict[Comparison, bytes] = field(default_factory=dict)
    turned_away: Counter[str] = field(default_factory=Counter)  # where mutants left the seed's path
    failure: str = ""
    opened: int = 0  # edges that the campaign did not have
    openers: list[bytes] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.taken > 0 and not self.failure

    def evidence(self) -> str:
        """What happened, for whoever wrote the plugin."""
        if self.failure:
            return self.failure
        lines = [
            f"Of {self.mutants} inputs from the mutator, {self.reached} reached the branch "
            f"and {self.taken} took the wanted side."
        ]
        if self.taken:
            return lines[0] + f" They opened {self.opened} new edges." * bool(self.opened)
        if not self.mutants:
            lines.append("It returned 0 every time.")
        if self.unchanged:
            lines.append(f"{self.unchanged} were the same as the input that it was given.")
        for comparison, data in sorted(self.near_misses.items(), key=lambda miss: miss[0].distance)[:_SHOWN]:
            left, right = comparison.show(comparison.left), comparison.show(comparison.right)
            lines.append(
                f"The branch compared {left} with {right} for {len(data)} bytes: {data[:96].hex()}..."
            )
        if self.turned_away:
            places = ", ".join(f"{place} ({count})" for place, count in self.turned_away.most_common(6))
            lines.append(f"Inputs that missed the branch left the original input's path at: {places}")
        return "\n".join(lines)


def _note_miss(
    executor: Executor,
    resolved: ResolvedBlocker,
    validation: Validation,
    data: bytes,
    edges: Bytes,
    usual: Bytes,
) -> None:
    if resolved.reached_by(edges):
        if resolved.sites and validation.reached <= _ENOUGH_MUTANTS:
            validation.near_misses |= dict.fromkeys(
                executor.comparisons.closest(data, resolved.sites).values(), data
            )
    elif validation.mutants - validation.reached <= 50:
        graph = executor.graph
        # The sides that only the mutant took, of branches that the original input reached too.
        parted = graph.sides[
            (edges > usual)[graph.sides["edge"]] & (usual[graph.branches["edge"][graph.sides["branch"]]] > 0)
        ]
        validation.turned_away.update(
            {str(graph.branch_place(branch)) for branch in parted["branch"].tolist()}
        )


def _batch(
    executor: Executor,
    host: PluginHost,
    resolved: ResolvedBlocker,
    seed: bytes,
    other: bytes,
    rng: random.Random,
) -> bytes:
    packed = host.mutate(
        seed, _BATCH, rng.getrandbits(64), live_operands(executor, seed, resolved.sites), other
    )
    if host.has_repair:
        capacity = min(len(seed) + 256, executor.max_input)
        packed += host.repair(executor.havoc.mutants(seed, capacity, _BATCH // 2), rng.getrandbits(64))
    return packed


def try_library(
    executor: Executor, library: Path, sandbox: Sandbox, samples: BranchSamples, covered: Bytes | None = None
) -> Validation:
    """With the campaign's `covered` edges, it also counts those that the plugin opens."""
    known = np.ones(len(executor.graph.edges), np.uint8) if covered is None else covered.copy()
    try:
        with PluginHost(library, sandbox, executor.max_input) as host:
            return _validate(executor, host, samples.resolved, samples.inputs, known)
    except PluginError as error:
        return Validation(failure=str(error))


def _validate(
    executor: Executor, host: PluginHost, resolved: ResolvedBlocker, inputs: Sequence[bytes], covered: Bytes
) -> Validation:
    """`inputs` reach the branch. A repair must also survive mutants of the inputs that win."""
    validation, rng, deadline = Validation(), random.Random(0), time.monotonic() + _LIMIT_S
    executor.havoc.select(b"", stack_bits=2)
    try:
        for turn in range(_MOST_MUTANTS // _BATCH):
            seed = inputs[turn % len(inputs)]
            usual = executor.edges(seed).copy()
            for data in unpack(_batch(executor, host, resolved, seed, rng.choice(inputs), rng)):
                edges = executor.edges(data)
                if new := np.count_nonzero(edges > (covered := grown(covered, len(edges)))):
                    covered |= edges
                    validation.opened += int(new)
                    validation.openers.append(data)
                validation.mutants += 1
                validation.unchanged += data == seed
                validation.reached += resolved.reached_by(edges)
                if executor.last_status is RunStatus.CRASHED and len(validation.crashes) < _KEPT_WINNERS:
                    validation.crashes.append(data)
                if resolved.taken_by(edges) and not resolved.taken_by(usual):
                    validation.taken += 1
                    validation.winners += [data][: _KEPT_WINNERS - len(validation.winners)]
                elif not validation.taken:
                    _note_miss(executor, resolved, validation, data, edges, usual)
                if time.monotonic() > deadline:
                    break
            if time.monotonic() > deadline or (validation.taken and validation.mutants >= _ENOUGH_MUTANTS):
                break
        for winner in validation.winners[:4]:
            _batch(executor, host, resolved, winner, inputs[0], rng)
    except PluginError as error:
        validation.failure = str(error)
    executor.take_events()
    return validation
