"""Trying a generator's inputs, to say of each family of them how far it got."""

import itertools
import os
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fuzzer.agents.symbols import demangled
from fuzzer.base.text import counted
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph
from fuzzer.target.executor import Executor, RunStatus

_LIMIT_S = 10.0
_FAMILIES_SHOWN, _FUNCTIONS_SHOWN, _STOPS_SHOWN, _FAILURES_KEPT = 60, 5, 2, 32


@dataclass
class _Family:
    edges: Bytes
    depths: list[int] = field(default_factory=list)  # the number of edges that each input took
    failed: int = 0
    first_failure: str = ""


@dataclass(frozen=True)
class Trial:
    new_edges: int
    inputs: list[bytes]  # for the campaign: those that added an edge or failed
    evidence: str


def _family(name: str) -> str:
    """`tables` for `tables-12.bin`."""
    return re.sub(r"[-_.]*\d*(\.\w+)?$", "", name, count=1) or "unnamed"


def try_inputs(executor: Executor, named: Mapping[bytes, str], before: Bytes) -> Trial:
    by_family = defaultdict(list)
    for data, name in named.items():
        by_family[_family(name)].append((_family(name), data))
    families: dict[str, _Family] = {}
    covered, kept, deadline = before.copy(), [], time.monotonic() + _LIMIT_S
    # In turn, so that each family is tried even if the time runs out.
    for name, data in filter(None, itertools.chain(*itertools.zip_longest(*by_family.values()))):
        edges = executor.all_edges(data)
        family, covered = families.setdefault(name, _Family(np.zeros_like(edges))), grown(covered, len(edges))
        has_failed = executor.last_status is not RunStatus.COMPLETED
        family.edges = grown(family.edges, len(edges)) | edges
        family.depths.append(int(np.count_nonzero(edges)))
        family.failed += has_failed
        if has_failed and not family.first_failure:
            family.first_failure = f"{named[data]}: {executor.last_status.name.lower().replace('_', ' ')}"
        if (edges > covered).any() or (has_failed and family.failed <= _FAILURES_KEPT):
            kept.append(data)
        covered |= edges
        executor.take_events()
        if time.monotonic() > deadline:
            break
    before = grown(before, len(covered))
    new_edges, graph = int(np.count_nonzero(covered > before)), executor.graph
    tried = sum(len(family.depths) for family in families.values())
    lines = [f"{counted(tried, 'input')} opened {counted(new_edges, 'new edge')}."]
    lines += ["Several families may have opened the same code."] * (len(families) > 1)
    # Where all families stop says little of any one of them.
    reaching = sum(grown(one.edges, len(covered)).astype(int) for one in families.values()) + np.zeros_like(
        covered
    )
    stops = sorted(
        _stops(graph, covered), key=lambda one: reaching[graph.branches["edge"][one]] > len(families) / 2
    )
    for name, family in list(families.items())[:_FAMILIES_SHOWN]:
        lines.append(f"{name}: {_progress(graph, family, before, stops)}")
    return Trial(new_edges, kept, "\n".join(lines))


def _stops(graph: Graph, covered: Bytes) -> list[int]:
    """The branches with a side that is still untaken, those with most code behind them first."""
    sides = graph.sides[
        (covered[graph.branches["edge"][graph.sides["branch"]]] > covered[graph.sides["edge"]])
    ]
    _, shares = graph.weigh_behind(covered, sides["edge"])
    order = np.argsort(-shares)
    return list(dict.fromkeys(sides["branch"][order[shares[order] >= 1]].tolist()))


def _progress(graph: Graph, family: _Family, before: Bytes, stops: list[int]) -> str:
    edges = grown(family.edges, len(before))
    parts = [
        f"{counted(len(family.depths), 'input')}, typically of {statistics.median_low(family.depths)} edges, "
        f"{np.count_nonzero(edges)} in all, {np.count_nonzero(edges > before)} new"
    ]
    parts += [f"{family.failed} did not run to the end, such as {family.first_failure}"] * bool(family.failed)
    if len(entered := np.flatnonzero((edges > before)[graph.entries])):
        largest = entered[np.argsort(-graph.functions["edges"][entered].astype(int))][:_FUNCTIONS_SHOWN]
        names = demangled([graph.text(name) for name in graph.functions["name"][largest].tolist()])
        parts.append(f"first to run {', '.join(name.partition('(')[0] for name in names)}")
    reached = (branch for branch in stops if edges[graph.branches["edge"][branch]])
    if places := [graph.branch_place(branch) for branch in itertools.islice(reached, _STOPS_SHOWN)]:
        parts.append(
            f"did not get past {', '.join(f'{os.path.basename(one.file)}:{one.line}' for one in places)}"
        )
    return "; ".join(parts)
