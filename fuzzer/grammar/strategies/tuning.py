"""Learning from a loop's history: the next budgets, and which prompt set does better."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzer.grammar.strategies.store import Iteration

_GROWTH, _RANGE = 1.5, 4
_UNSEEN_SHARE = 0.004
_ATTEMPTS = (2, 6)
_SIGNIFICANT = 0.05


def tuned_budgets(last: Iteration, inputs: int) -> tuple[int, int]:
    """Inputs and attempts for the next iteration. `inputs` is what the user asked for.

    The share of inputs whose outcome was seen only once estimates the chance that one more input shows a
    new one (Good-Turing): more are drawn while that is high, and fewer once it is nil.
    """
    summary = last.summary
    once = sum(tally.count == 1 for tally in (*summary.diagnostics.values(), *summary.failures.values()))
    factor = _GROWTH if once / summary.inputs >= _UNSEEN_SHARE else 1 if once else 1 / _GROWTH
    count = min(max(round(last.asked_inputs * factor), -(-inputs // _RANGE)), inputs * _RANGE)
    needed = max((entry.attempts for entry in last.entries), default=last.allowed_attempts - 1)
    return count, min(max(needed + 1, _ATTEMPTS[0]), _ATTEMPTS[1])


@dataclass(frozen=True)
class Comparison:
    means: dict[str, float]
    pairs: int
    p_value: float
    better: str | None  # only if the difference is significant


def compare_prompt_sets(history: Sequence[Iteration], names: Sequence[str]) -> Comparison | None:
    """A two-sided paired permutation test. A pair is one model's two strategies in one iteration."""
    from scipy import stats

    pairs = []
    for iteration in history:
        scores = {(entry.model, entry.prompt_set): entry.score for entry in iteration.entries}
        for model in sorted({entry.model for entry in iteration.entries}):
            if all((model, name) in scores for name in names):
                pairs.append([scores[model, name] for name in names])
    if not pairs:
        return None
    means = {
        name: statistics.fmean(column) for name, column in zip(names, zip(*pairs, strict=True), strict=True)
    }
    differences = [first - second for first, second in pairs]
    p_value = 1.0
    if len(pairs) > 1:
        test = stats.permutation_test(
            [differences], statistics.fmean, permutation_type="samples", random_state=0
        )
        p_value = float(test.pvalue)
    better = max(means, key=means.__getitem__) if p_value < _SIGNIFICANT else None
    return Comparison(means, len(pairs), p_value, better)
