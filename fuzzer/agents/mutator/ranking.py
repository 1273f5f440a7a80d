"""Which hard branches are worth an agent's time, best first."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fuzzer.agents.mutator.branch_analyzer import BranchAnalyzer
from fuzzer.agents.mutator.validation import ResolvedBlocker
from fuzzer.output.frontier_file import Blocker

_CONSIDERED = 120
# Branches that are not hard yet are ranked too, so that the budget waits for them and does not go to
# whatever stalled first.
_WORTH_ASKING, _LEAST_SHARE = 12, 0.15
_HOT_BYTE_RUNS, _HOT_BYTE_S = 100, 0.05
# A test of what a call returned is always the same until that call succeeds, which input may well decide.
_CALL_RESULT_WORTH = 0.3


def _group(blockers: Sequence[Blocker]) -> list[tuple[float, Blocker]]:
    """One entry a branch: a switch's cases are won together, so the best stands for all."""
    by_branch = defaultdict(list)
    for blocker in blockers:
        by_branch[blocker.branch].append(blocker)
    groups = [(sum(side.share for side in sides), sides[0]) for sides in by_branch.values()]
    return sorted(groups, key=lambda group: -group[0])


def _follows_call(analyzer: BranchAnalyzer, aim: ResolvedBlocker) -> bool:
    """Whether the branch's own block calls instrumented code; a library's allocator is not that."""
    return bool(np.isin(aim.branch_edges, analyzer.executor.graph.calls()[0]).any())


def _influence(analyzer: BranchAnalyzer, aim: ResolvedBlocker, varying: set[int]) -> float:
    """How likely input is to decide the branch: 0 for a pointer, or a setting that never changes."""
    if varying.intersection(aim.sites):
        return 1.0
    if any(analyzer.hot_bytes(aim.blocker.input, site, _HOT_BYTE_RUNS, _HOT_BYTE_S) for site in aim.sites):
        return 1.0
    # Without a traced comparison it tests pointers, and only "not null" is something to work for.
    if not aim.sites and aim.blocker.wanted not in ("!=", "true", "false"):
        return 0.0
    return _CALL_RESULT_WORTH if _follows_call(analyzer, aim) else 0.0


def rank(
    analyzer: BranchAnalyzer, blockers: Sequence[Blocker], queue: Sequence[Path]
) -> list[tuple[float, Blocker]]:
    """Hard branches that input can influence, each with its worth: the uncovered code behind it."""
    groups = _group(blockers)[:_CONSIDERED]
    aims = [ResolvedBlocker.locate(analyzer.executor, blocker) for _, blocker in groups]
    varying = (
        analyzer.varying_sites(sorted({site for aim in aims for site in aim.sites}), queue) if aims else set()
    )
    scored = [
        ((share + 1) * _influence(analyzer, aim, varying), aim.blocker)
        for (share, _), aim in zip(groups, aims, strict=True)
    ]
    analyzer.executor.take_events()
    best = sorted((entry for entry in scored if entry[0]), key=lambda entry: -entry[0])[:_WORTH_ASKING]
    return [
        (worth, blocker) for worth, blocker in best if blocker.hard and worth >= _LEAST_SHARE * best[0][0]
    ]
