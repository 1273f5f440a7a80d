"""Trimming: shortening a corpus entry before its first use."""

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.state import FuzzerState
from fuzzer.target.executor import RunStatus
from fuzzer.target.features import HIT_COUNTS, Features

_MOST_RUNS, _ROUNDS = 256, 0.5
_NO_COUNTS = Features.of(HIT_COUNTS, {})


def trim(state: FuzzerState, entry: CorpusEntry) -> float:
    """Shorten `entry` if it still has the features that it was kept for. Returns the wins met on the way.

    The C core searches by counters alone. Its result is then checked in every domain.
    """
    executor, wanted = state.executor, {features.domain: features for features in entry.new_features}
    entry.new_features = ()
    if not wanted or len(entry.data) < 8 or executor.run(entry.data) is not RunStatus.COMPLETED:
        return 0
    runs = min(max(state.begin_round(entry, _ROUNDS), 16), _MOST_RUNS)
    shorter = executor.trim(entry.data, wanted.get(HIT_COUNTS, _NO_COUNTS), executor.hit_counts(), runs)
    bypassing = state.checksums.bypassing
    wins = state.evaluate("trim", entry).wins
    if len(shorter) < len(entry.data):
        state.checksums.bypass(False)
        shorter = state.checksums.repair(shorter)
        if executor.run(shorter) is RunStatus.COMPLETED:
            observed = state.evaluator.observe(shorter)
            if all(found.includes(wanted[found.domain]) for found in observed if found.domain in wanted):
                state.corpus.shorten(entry, shorter, observed)
        wins += state.evaluate("trim", entry).wins
    state.checksums.bypass(bypassing)
    return wins
