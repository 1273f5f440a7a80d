"""Caps, prices, fallbacks and the circuit breaker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.base.errors import RunError
from fuzzer.bridge.breaker import Breaker
from fuzzer.bridge.budget import Budget, OverBudget
from fuzzer.bridge.prices import Usage, cost, price_of
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome, Spent
from tests.bridge.mock_model import MockModel, Reply, Status, call
from tests.bridge.support import GOOD, judge, solve, task


@pytest.mark.parametrize(
    ("cap", "flag"),
    [
        ({"max_calls": 3}, "--max-calls"),
        ({"max_tokens": 7000}, "--max-tokens"),
        ({"max_usd": 0.035}, "--max-usd"),
    ],
)
def test_a_cap_is_checked_before_each_call_and_survives_a_resume(tmp_path, cap, flag):
    with MockModel(call("read", path=".")) as mock:
        settings = mock.settings("mini", tmp_path, **cap)
        result = solve(settings, tmp_path)
        calls = len(mock.requests)
        assert result.outcome is Outcome.OVER_BUDGET and flag in result.reason
        assert 0 < calls <= settings.max_calls
        for done, request in enumerate(mock.requests):  # Even the longest reply allowed would have fitted.
            assert 1100 * done + 1000 + request.body["max_tokens"] <= settings.max_tokens
            assert 0.003 * done + 0.002 + request.body["max_tokens"] * 10e-6 <= settings.max_usd

        resumed = Bridge(settings, tmp_path / "out")
        assert (resumed.spent.calls, resumed.spent.tokens) == (calls, result.tokens)
        assert resumed.spent.usd == pytest.approx(result.usd)
        while resumed.solve(task(), judge).tokens:
            assert len(mock.requests) < calls + 3
        mock.answer = GOOD
        assert solve(mock.settings("mini", tmp_path), tmp_path).outcome is Outcome.ACCEPTED


def test_a_cap_of_nothing_makes_no_call(tmp_path):
    warnings = []
    with MockModel(GOOD) as mock:
        bridge = Bridge(mock.settings("mini", tmp_path, max_usd=0), tmp_path / "out")
        bridge.check(warnings.append)
        assert bridge.solve(task(), judge).outcome is Outcome.OVER_BUDGET
    assert mock.requests == mock.checks == [] and "will not be asked" in warnings[0]


def test_an_unknown_price_is_said_and_never_shown_as_free(tmp_path, capsys):
    with MockModel(GOOD) as mock:
        bridge = Bridge(mock.settings("mini", tmp_path, "openai", model="local"), tmp_path / "out")
        bridge.check()
        assert "no price is known" in capsys.readouterr().err
        assert bridge.solve(task(), judge).usd is None and bridge.spent.usd is None
        priced = solve(mock.settings("mini", tmp_path, "openai", model="local", price=(1, 10)), tmp_path)
    assert priced.usd == pytest.approx(0.002)


def test_a_server_that_does_not_count_is_estimated(tmp_path):
    with MockModel(Reply("x" * 3000, counted=False)) as mock:
        assert solve(mock.settings("mini", tmp_path, "openai"), tmp_path).tokens > 3 * 1000


def test_prices():
    usage = Usage(input=10**6, output=10**6, cache_read=10**6, cache_write=10**6)
    assert cost(usage, price_of("claude-haiku-4-5-20251001")) == Spent(1 + 5 + 0.1 + 1.25, 4 * 10**6, 1)
    assert price_of("claude-haiku-4-5-turbo").output > price_of("claude-haiku-4-5").output


def test_calls_under_way_cannot_pass_the_cap_together(tmp_path):
    budget = Budget(AgentSettings(max_tokens=10_000, environ={}), tmp_path)
    first = budget.grant(1000, 8000, None)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(budget.grant, 1000, 8000, None)
        with pytest.raises(TimeoutError):
            second.result(0.2)
        budget.charge(first, Spent(None, 4000, 1))
        budget.release(first)
        assert second.result(30).output_tokens == 5000
    with pytest.raises(OverBudget):
        Budget(AgentSettings(max_calls=2, environ={}), tmp_path).grant(1, 1, None)


def test_a_damaged_ledger_is_not_taken_for_zero(tmp_path):
    (tmp_path / "spent.json").write_text("{")
    with pytest.raises(RunError, match=r"spent\.json: damaged"):
        Budget(AgentSettings(environ={}), tmp_path)


def test_a_failing_model_is_replaced_and_then_passed_over(tmp_path):
    def by_model(_):
        return Status(503) if mock.requests[-1].body["model"] == "claude-first" else GOOD

    with MockModel(by_model) as mock:
        settings = mock.settings("mini", tmp_path, model="claude-first", fallbacks=("mini:claude-second",))
        bridge = Bridge(settings, tmp_path / "out")
        assert [bridge.solve(task(), judge).outcome for _ in range(3)] == [Outcome.ACCEPTED] * 3
    asked = [request.body["model"] for request in mock.requests]
    assert asked == 2 * (5 * ["claude-first"] + ["claude-second"]) + ["claude-second"]


def test_check_lets_a_fallback_stand_in(tmp_path):
    warnings = []
    with MockModel() as mock:
        settings = mock.settings("mini", tmp_path, fallbacks=("inbox",))
    Bridge(settings, tmp_path / "out").check(warnings.append)
    assert "unreachable" in warnings[0]


def test_the_breaker_rests_longer_each_time_and_probes_once():
    now = [0.0]
    breaker = Breaker(lambda: now[0])
    breaker.failed()
    assert breaker.allows()
    breaker.failed()
    for rest_s in (60, 120):
        now[0] += rest_s - 1
        assert not breaker.allows()
        now[0] += 1
        assert breaker.allows() and not breaker.allows()
        breaker.failed()
    breaker.worked()
    assert breaker.allows() and breaker.allows()
