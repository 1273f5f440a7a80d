"""Shortening a seed before its first use."""

import numpy as np

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.state import FuzzerState
from fuzzer.target.native import ffi, lib, pointer

_MOST_RUNS, _ROUNDS = 256, 0.5


def trim(state: FuzzerState, seed: CorpusEntry) -> float:
    """Keeps every edge, and the hit counts that the seed was kept for. Returns the wins met on the way."""
    news, seed.news = seed.news, None
    executor = state.executor
    if news is None or len(seed.data) < 8 or executor.run(seed.data) != lib.FF_COMPLETED:
        return 0
    keep = np.concatenate([news, executor.features()])
    effort = min(max(state.begin_round(seed, _ROUNDS), 16), _MOST_RUNS)
    buffer = ffi.new("uint8_t[]", seed.data)
    size = lib.ff_trim(
        executor.c, buffer, len(seed.data), pointer("uint32_t", keep), len(keep), len(news), effort
    )
    forcing = state.checksums.forcing
    wins = state.evaluate("trim", seed).wins
    if size < len(seed.data):
        state.checksums.force(False)
        shorter = state.checksums.mend(ffi.buffer(buffer, size)[:])
        if executor.run(shorter) == lib.FF_COMPLETED and np.isin(news, features := executor.features()).all():
            state.corpus.shorten(seed, shorter, features)
        wins += state.evaluate("trim", seed).wins
    state.checksums.force(forcing)
    return wins
