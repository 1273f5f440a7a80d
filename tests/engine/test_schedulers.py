import numpy as np

from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.schedulers.thompson import ThompsonScheduler


def play(bandit, rng, chances, costs, rounds):
    time = np.zeros(len(chances))
    for _ in range(rounds):
        arm = bandit.choose()
        bandit.reward(arm, rng.random() < chances[arm], costs[arm])
        time[arm] += costs[arm]
    return time / time.sum()


def two_arms():
    rng = np.random.default_rng(1)
    bandit = Bandit(rng, 0.995)
    bandit.add(), bandit.add()
    return bandit, rng


def test_an_arm_is_charged_for_its_time():
    assert play(*two_arms(), chances=[0.3, 0.3], costs=[1, 10], rounds=2000)[0] > 0.7


def test_an_arm_that_dries_up_is_left():
    bandit, rng = two_arms()
    assert play(bandit, rng, [0.5, 0.1], [1, 1], 2000)[0] > 0.8
    assert play(bandit, rng, [0.0, 0.1], [1, 1], 2000)[1] > 0.6


def test_evidence_stays_finite_in_a_long_campaign():
    bandit, rng = two_arms()
    assert play(bandit, rng, [0.0, 1.0], [1e4, 1e4], 500).sum() == 1
    assert np.isfinite(bandit.sample()).all()


def test_a_queue_starves_no_member_and_skips_those_without_weight():
    weights = np.array([1.0] * 40 + [0.35] * 40 + [0.0])
    queue, visits = ThompsonScheduler(np.random.default_rng(1), lambda: weights), np.zeros(81)
    for _ in range(4000):
        member = queue.pick()
        queue.reward(member, 0, 1)
        visits[member] += 1
    assert visits[80] == 0
    assert visits[:80].min() > 0
    assert visits[:40].sum() > 2 * visits[40:].sum()
