"""The results of benchmarks/bugs.py: which failures are one bug, and the tables."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_PEERS = ("aflpp", "libfuzzer")


@dataclass(frozen=True)
class Sighting:
    kind: str
    functions: Sequence[str]  # the one that failed, or all that recur
    place: str
    seconds: float


@dataclass(frozen=True)
class Result:
    target: str
    fuzzer: str
    seconds: int
    executions: int
    bugs: list[Sighting]

    @classmethod
    def from_json(cls, text: str) -> "Result":
        fields = json.loads(text)
        return cls(**fields | {"bugs": [Sighting(**bug) for bug in fields["bugs"]]})


def times_by_bug(results: Sequence[Result]) -> dict[str, list[float]]:
    """For one target: each bug's time in each of the results, or infinity.

    A bug is one kind of failure in one function. Recursions that share a function are one bug.
    """
    groups: list[tuple[str, set[str]]] = []
    for bug in (bug for result in results for bug in result.bugs):
        functions = set(bug.functions) or {"?"}
        joined = [group for group in groups if group[0] == bug.kind and group[1] & functions]
        groups = [group for group in groups if group not in joined]
        groups.append((bug.kind, functions.union(*(group[1] for group in joined))))
    return {
        f"{kind} in {min(functions)}": [
            min(
                (
                    b.seconds
                    for b in result.bugs
                    if b.kind == kind and functions & (set(b.functions) or {"?"})
                ),
                default=math.inf,
            )
            for result in results
        ]
        for kind, functions in groups
    }


@dataclass(frozen=True)
class _Score:
    """One fuzzer on one target."""

    times: dict[str, list[float]]  # by bug, for each trial
    speed: float

    @property
    def counts(self) -> list[int]:
        return [sum(map(math.isfinite, trial)) for trial in zip(*self.times.values(), strict=True)] or [0]

    @property
    def mean(self) -> float:
        return statistics.mean(self.counts)

    @property
    def ever(self) -> set[str]:
        return {bug for bug, times in self.times.items() if math.isfinite(min(times))}

    @property
    def usual(self) -> dict[str, float]:
        """The median time to each bug that most trials found."""
        medians = {bug: statistics.median(times) for bug, times in self.times.items()}
        return {bug: median for bug, median in medians.items() if math.isfinite(median)}


def _scores(results: Sequence[Result]) -> dict[str, _Score]:
    times, scores = times_by_bug(results), {}
    for fuzzer in dict.fromkeys(result.fuzzer for result in results):
        own = [n for n, result in enumerate(results) if result.fuzzer == fuzzer]
        speed = statistics.median(results[n].executions / results[n].seconds for n in own)
        scores[fuzzer] = _Score({bug: [row[n] for n in own] for bug, row in times.items()}, speed)
    return scores


def _verdict(by_target: dict[str, dict[str, _Score]]) -> Iterator[str]:
    totals, missed, ratios = [0.0, 0.0], [], []
    for target, scores in by_target.items():
        ours, peers = scores.get("ours"), [scores[name] for name in _PEERS if name in scores]
        if not ours or not peers:
            return
        best = max(peers, key=lambda peer: peer.mean)
        totals = [totals[0] + ours.mean, totals[1] + best.mean]
        missed += [f"{target}: {bug}" for bug in {bug for peer in peers for bug in peer.usual} - ours.ever]
        ratios += [
            ours.usual[bug] / max(best.usual[bug], 0.01) for bug in ours.usual.keys() & best.usual.keys()
        ]
    yield f"\nBugs: {totals[0]:.1f}, against {totals[1]:.1f} for each target's best peer."
    yield f"Never found, though a peer found them in most trials: {'; '.join(sorted(missed)) or 'none'}."
    if ratios:
        ratio = statistics.geometric_mean(max(ratio, 1e-3) for ratio in ratios)
        yield f"Time to the {len(ratios)} bugs that both found in most trials, ours / best peer: {ratio:.2f}."


def markdown(results: Sequence[Result]) -> str:
    grouped: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        grouped[result.target].append(result)
    by_target = {target: _scores(own) for target, own in grouped.items()}
    lines = ["| target | fuzzer | bugs in a trial | in any | runs a second |", "|---|---|--:|--:|--:|"]
    for target, scores in by_target.items():
        for fuzzer, score in scores.items():
            spread = f"{score.mean:.1f} ({min(score.counts)}-{max(score.counts)})"
            lines.append(f"| {target} | {fuzzer} | {spread} | {len(score.ever)} | {score.speed:,.0f} |")
    lines += ["", "| bug | seconds in each trial |", "|---|---|"]
    for target, scores in by_target.items():
        for bug in sorted(next(iter(scores.values())).times):
            cells = (
                f"{fuzzer} " + " ".join(f"{time:.1f}".replace("inf", "-") for time in score.times[bug])
                for fuzzer, score in scores.items()
            )
            lines.append(f"| {target}: {bug} | {'; '.join(cells)} |")
    return "\n".join([*lines, *_verdict(by_target)])
