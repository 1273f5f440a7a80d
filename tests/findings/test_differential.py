"""A few programs of benchmarks/planted_bugs.py, in each mode."""

import pytest

from benchmarks.planted_bugs import MODES, check


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", [1, 2])
def test_each_bug_that_was_hit_is_reported_once(seed, mode, tmp_path):
    outcome = check(seed, mode, tmp_path, seconds=2)
    assert (outcome.missed, outcome.split, outcome.false) == ([], [], [])
    assert outcome.hit >= (outcome.planted if seed % 2 else 1)
