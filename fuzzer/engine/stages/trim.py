"""Shortening a seed before its first use."""

import numpy as np

from fuzzer.engine.schedulers.corpus import Seed
from fuzzer.engine.state import Workbench
from fuzzer.target.native import ffi, lib, pointer

_MOST_RUNS, _ROUNDS = 256, 0.5


def trim(bench: Workbench, seed: Seed) -> float:
    """Keeps every edge, and the hit counts that the seed was kept for. Returns the wins met on the way."""
    news, seed.news = seed.news, None
    search = bench.search
    if news is None or len(seed.data) < 8 or search.run(seed.data) != lib.FF_LOOK:
        return 0
    keep = np.concatenate([news, search.features()])
    effort = min(max(bench.begin_round(seed, _ROUNDS), 16), _MOST_RUNS)
    buffer = ffi.new("uint8_t[]", seed.data)
    size = lib.ff_trim(
        search.c, buffer, len(seed.data), pointer("uint32_t", keep), len(keep), len(news), effort
    )
    forcing = bench.checksums.forcing
    wins = bench.absorb("trim", seed).wins
    if size < len(seed.data):
        bench.checksums.force(False)
        shorter = bench.checksums.mend(ffi.buffer(buffer, size)[:])
        if search.run(shorter) == lib.FF_LOOK and np.isin(news, features := search.features()).all():
            bench.corpus.shorten(seed, shorter, features)
        wins += bench.absorb("trim", seed).wins
    bench.checksums.force(forcing)
    return wins
