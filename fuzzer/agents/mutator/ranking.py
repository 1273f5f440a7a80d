"""Which hard branches are worth an agent's time, best first."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from fuzzer.agents.mutator.branch_analyzer import BranchAnalyzer
from fuzzer.agents.mutator.validation import ResolvedBlocker
from fuzzer.output.frontier_file import Blocker

_CONSIDERED = 120
# Only the best dozen are asked about, and only if worth this share of the best. Branches that are not hard
# yet take part in the ranking, so that the budget is not spent on whatever happened to stall first.
_WORTH_ASKING, _LEAST_SHARE = 12, 0.15
_HOT_BYTE_RUNS, _HOT_BYTE_S = 100, 0.05
# A test of a call's result sees one value until the call succeeds, so input may decide it all the same.
_CALL_RESULT_WORTH = 0.3


def _group(blockers: Sequence[Blocker]) -> list[tuple[float, Blocker]]:
    """One entry a branch: a switch's cases are won together, so the best stands for all."""
    by_branch = defaultdict(list)
    for blocker in blockers:
        by_branch[blocker.branch].append(blocker)
    groups = [(sum(side.share for side in sides), sides[0]) for sides in by_branch.values()]
    return sorted(groups, key=lambda group: -group[0])


def wanted_first(blockers: Sequence[Blocker], wanted: Collection[str | None]) -> list[Blocker]:
    """Makes those that block a line of --diff or --reach worth more than any other."""
    most = max((share for share, _ in _group(blockers)), default=0)
    return [
        dataclasses.replace(one, share=one.share + 2 * most) if one.id in wanted else one for one in blockers
    ]


def _follows_call(analyzer: BranchAnalyzer, resolved: ResolvedBlocker) -> bool:
    """Whether the branch's own block calls instrumented code; a library's allocator is not that."""
    return bool(np.isin(resolved.branch_edges, analyzer.executor.graph.calls()[0]).any())


def _influence(analyzer: BranchAnalyzer, resolved: ResolvedBlocker, varying: set[int]) -> float:
    """How likely input is to decide the branch: 0 for a pointer, or a setting that never changes."""
    if varying.intersection(resolved.sites):
        return 1.0
    if any(
        analyzer.hot_bytes(resolved.blocker.input, site, _HOT_BYTE_RUNS, _HOT_BYTE_S)
        for site in resolved.sites
    ):
        return 1.0
    # Without a traced comparison it tests pointers, and only "not null" is something to work for.
    if not resolved.sites and resolved.blocker.wanted not in ("!=", "true", "false"):
        return 0.0
    return _CALL_RESULT_WORTH if _follows_call(analyzer, resolved) else 0.0


def rank(
    analyzer: BranchAnalyzer, blockers: Sequence[Blocker], queue: Sequence[Path]
) -> list[tuple[float, Blocker]]:
    """Hard branches that input can influence, each with its worth: the uncovered code behind it."""
    groups = _group(blockers)[:_CONSIDERED]
    candidates = [ResolvedBlocker.locate(analyzer.executor, blocker) for _, blocker in groups]
    varying = (
        analyzer.varying_sites(sorted({site for resolved in candidates for site in resolved.sites}), queue)
        if candidates
        else set()
    )
    scored = [
        ((share + 1) * _influence(analyzer, resolved, varying), resolved.blocker)
        for (share, _), resolved in zip(groups, candidates, strict=True)
    ]
    analyzer.executor.take_events()
    best = sorted((entry for entry in scored if entry[0]), key=lambda entry: -entry[0])[:_WORTH_ASKING]
    return [
        (worth, blocker) for worth, blocker in best if blocker.hard and worth >= _LEAST_SHARE * best[0][0]
    ]
