"""Seeded property tests of the coverage maps, against a model in numpy."""

import os
from pathlib import Path

import numpy as np
import pytest

from fuzzer.target.native import ffi, lib, pointer

ROUNDS = int(os.environ.get("FUZZER_TEST_ROUNDS", "1"))
BLOCK = 128
LEAST_COUNTS = (1, 2, 3, 4, 8, 16, 32, 128)
BUCKET_NUMBERS = np.searchsorted(LEAST_COUNTS, np.arange(256), "right") - 1
BUCKETS = np.array([0, *(1 << BUCKET_NUMBERS[1:])], np.uint8)
SWEEPERS = sorted({lib.FF_SWEEP_PORTABLE, lib.ff_best_sweeper()})


def sweep(sweeper, counters, known):
    left = counters.copy()
    return lib.ff_sweep_with(sweeper, pointer("uint8_t", left), pointer("uint8_t", known), len(left)), left


def random_maps(count):
    rng = np.random.default_rng(1)
    for _ in range(count * ROUNDS):
        size = BLOCK * rng.integers(1, 9)
        counters = rng.integers(0, 256, size, np.uint8) * (rng.random(size) < rng.choice((0.002, 0.05, 1)))
        yield rng, counters


def test_buckets_are_afls():
    assert [lib.ff_bucket(count) for count in range(256)] == BUCKETS.tolist()


def test_avx2_is_chosen_where_the_processor_has_it():
    assert (lib.ff_best_sweeper() == lib.FF_SWEEP_AVX2) == (" avx2" in Path("/proc/cpuinfo").read_text())


@pytest.mark.parametrize("sweeper", SWEEPERS)
def test_each_count_is_news_exactly_when_its_bucket_is_unknown(sweeper):
    for count in range(1, 256):
        counters = np.zeros(2 * BLOCK, np.uint8)
        counters[count] = count
        for bit in range(8):
            known = np.full(2 * BLOCK, 0xFF ^ 1 << bit, np.uint8)
            assert sweep(sweeper, counters, known)[0] == (BUCKETS[count] == 1 << bit)


def test_every_sweeper_agrees_with_the_model():
    outcomes = set()
    for rng, counters in random_maps(1500):
        known = BUCKETS[counters] | rng.integers(0, 256, len(counters), np.uint8)
        known[rng.integers(0, len(known), rng.integers(0, 4))] = 0
        news = np.flatnonzero(BUCKETS[counters] & ~known)
        expected = counters.copy()
        expected[: news[0] // BLOCK * BLOCK if len(news) else None] = 0
        for sweeper in SWEEPERS:
            found, left = sweep(sweeper, counters, known)
            assert found == bool(len(news)) and np.array_equal(left, expected)
            outcomes.add(found)
    assert outcomes == {True, False}


def test_features_list_each_hit_with_its_bucket():
    for rng, counters in random_maps(300):
        size = rng.integers(0, len(counters) + 1)
        hits = np.flatnonzero(counters[:size])
        features = np.zeros(max(len(hits), 1), np.uint32)
        count = lib.ff_features(pointer("uint8_t", counters), size, pointer("uint32_t", features))
        assert features[:count].tolist() == (hits << 3 | BUCKET_NUMBERS[counters[hits]]).tolist()


def test_the_path_hash_depends_on_buckets_and_on_nothing_finer():
    def path_hash(counters):
        return lib.ff_path_hash(ffi.from_buffer("uint8_t[]", counters), len(counters))

    for rng, counters in random_maps(300):
        least = np.where(counters, np.array(LEAST_COUNTS, np.uint8)[BUCKET_NUMBERS[counters]], counters)
        assert path_hash(least) == path_hash(counters)
        at = rng.integers(len(counters))
        least[at] = 0 if least[at] else 1
        assert path_hash(least) != path_hash(counters)
