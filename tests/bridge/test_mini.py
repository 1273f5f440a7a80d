"""mini, through both real SDKs and all three protocols."""

import dataclasses
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.base.errors import RunError, UsageError
from fuzzer.bridge import log
from fuzzer.bridge.backends.mini import MAX_STEPS
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome, Verdict
from tests.bridge.mock_model import KEY, Cut, MockModel, Reply, Silence, Status, call
from tests.bridge.support import BAD, GOOD, everything_under, judge, learner, solve, task, until

protocols = pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-responses"])


@protocols
def test_reads_source_then_mends_its_answer_from_the_evidence(tmp_path, provider):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/lock.c").write_text("int a;\nint magic = 77;\n")
    script = [call("search", text="MAGIC"), call("read", path="lock.c")]
    with MockModel(learner, script) as mock:
        bridge = Bridge(mock.settings("mini", tmp_path, provider), tmp_path / "out")
        bridge.check(warn=lambda text: "go to 127.0.0.1:" in text or pytest.fail(text))
        result = bridge.solve(task(source_dirs=(tmp_path / "src",)), judge)
    assert (result.outcome, result.candidate, result.attempts) == (Outcome.ACCEPTED, GOOD, 2)
    assert "lock.c:2: int magic = 77;" in mock.requests[1].text
    assert "1\tint a;" in mock.requests[2].text
    assert all(request.body["stream"] for request in mock.requests)
    assert result.tokens == 4400
    assert result.usd == pytest.approx(4 * (0.003 if provider == "anthropic" else 0.0015))
    assert bridge.spent.calls == 5
    assert log.read(result.log).spent.tokens == 4400


@protocols
@pytest.mark.parametrize(
    "trouble", [Status(429), Status(500), Cut(), Cut(politely=True), Silence()], ids=repr
)
def test_recovers_from_passing_trouble(tmp_path, provider, trouble):
    with MockModel(GOOD, [trouble]) as mock:
        timeout_s = 1 if trouble == Silence() else 60
        result = solve(mock.settings("mini", tmp_path, provider, timeout_s=timeout_s), tmp_path)
    assert (result.outcome, result.attempts) == (Outcome.ACCEPTED, 1)
    assert log.read(result.log).steps(log.Step.ERROR)


@protocols
@pytest.mark.parametrize(
    ("trouble", "calls", "words"),
    [
        (Status(429), 5, "rate limited"),
        (Status(429, headers={"retry-after": "86400"}), 1, "rate limited"),
        (Status(429, "insufficient_quota"), 1, "out of credit"),
        (Status(401), 1, "key refused"),
        (Cut(), 5, "cut off"),
        (Silence(), 2, "--agent-timeout"),
    ],
    ids=repr,
)
def test_lasting_trouble_ends_the_task(tmp_path, provider, trouble, calls, words):
    with MockModel(trouble) as mock:
        timeout_s = 0.3 if trouble == Silence() else 60
        bridge = Bridge(mock.settings("mini", tmp_path, provider, timeout_s=timeout_s), tmp_path / "out")
        result = bridge.solve(task(), judge)
    assert (result.outcome, result.attempts, bridge.spent.calls) == (Outcome.UNAVAILABLE, 0, calls)
    assert words in result.reason
    assert (result.tokens == 0) == isinstance(trouble, Status)


@protocols
def test_check_names_a_wrong_key_model_or_url(tmp_path, provider):
    def check(**changes):
        Bridge(mock.settings("mini", tmp_path, provider, **changes), tmp_path / "out").check()

    with MockModel(models=["right"]) as mock, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        check(model="right")
        with pytest.raises(UsageError, match=r"key refused.*FUZZER_AGENT_API_KEY") as error:
            check(api_key="sk-some-other-key-123")
        assert "sk-some-other" not in str(error.value)
        with pytest.raises(UsageError, match=r"wrong.*--agent-model"):
            check(model="wrong")
        with pytest.raises(UsageError, match="FUZZER_AGENT_BASE_URL"):
            check(model="right", base_url=mock.url + "/extra")
        with pytest.raises(RunError, match=r"unreachable.*127\.0\.0\.1"):
            check(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")


def test_no_key_is_said_before_any_call(tmp_path):
    with pytest.raises(UsageError, match="no key: set FUZZER_AGENT_API_KEY"):
        Bridge(AgentSettings(environ={}), tmp_path).check()


@pytest.mark.parametrize(
    "names",
    [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ],
)
def test_the_sdks_own_variables_work(tmp_path, names):
    with MockModel(GOOD) as mock:
        settings = AgentSettings(environ=dict(zip(names, (KEY, mock.url), strict=True)))
        assert solve(settings, tmp_path).outcome is Outcome.ACCEPTED


@protocols
def test_a_redirect_is_not_followed(tmp_path, provider):
    with (
        MockModel(GOOD) as other,
        MockModel(Status(307, headers={"location": other.url + "/messages"})) as mock,
    ):
        assert solve(mock.settings("mini", tmp_path, provider), tmp_path).outcome is Outcome.UNAVAILABLE
    assert other.requests == []


@protocols
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply("One could try a checksum."), "was prose"),
        (Reply(""), "was empty"),
        (Reply("```c\nint go", cut_off=True), "was cut off"),
        (Reply(calls=(("write", '{"path": "mutator.c", "content": "int go'),), cut_off=True), "was cut off"),
    ],
    ids=["prose", "empty", "cut text", "cut call"],
)
def test_a_useless_reply_gets_bounded_repair(tmp_path, provider, reply, words):
    with MockModel(GOOD, [reply] * 5) as mock:
        settings = mock.settings("mini", tmp_path, provider)
        failed = solve(settings, tmp_path)
        assert (failed.outcome, failed.attempts, len(mock.requests)) == (Outcome.FAILED, 0, 3)
        assert words in failed.reason
        assert solve(settings, tmp_path).outcome is Outcome.ACCEPTED


@protocols
def test_a_refusal_is_not_pressed(tmp_path, provider):
    with MockModel(Reply("No.", refused=True)) as mock:
        result = solve(mock.settings("mini", tmp_path, provider), tmp_path)
    assert (result.outcome, len(mock.requests)) == (Outcome.FAILED, 1)


def test_a_fenced_block_is_an_answer(tmp_path):
    script = [
        Reply("```rust\nfn bad() {}\n```"),
        Reply("Sorry:\n```c\nint good;\n```\n```sh\ncc mutator.c\n```"),
    ]
    with MockModel(script=script) as mock:
        result = solve(mock.settings("mini", tmp_path), tmp_path)
    assert (result.candidate, result.attempts) == (GOOD, 2)


def test_adapts_to_a_server_that_lacks_options(tmp_path):
    complaints = ["small does not support tools", "unknown field stream_options", "max_tokens is too large"]
    script = [*(Status(400, text) for text in complaints), Status(400, "use max_completion_tokens")]
    with MockModel({"mutator.c": "int good;"}, script) as mock:
        assert solve(mock.settings("mini", tmp_path, "openai"), tmp_path).outcome is Outcome.ACCEPTED
    body = mock.requests[-1].body
    assert not {"tools", "stream_options", "max_tokens"} & set(body)
    assert body["max_completion_tokens"] == 8000


def test_mistaken_calls_are_explained_and_a_forgotten_try_is_made(tmp_path):
    mistakes = (
        ("bash", {}),
        ("write", "{oops"),
        ("write", {"path": 1}),
        ("write", {"path": "x", "content": "y"}),
    )
    script = [Reply(calls=mistakes), call("write", path="mutator.c", content="int good;\n"), Reply("Done.")]
    with MockModel(script=script) as mock:
        result = solve(mock.settings("mini", tmp_path, "openai"), tmp_path)
    assert (result.outcome, result.attempts) == (Outcome.ACCEPTED, 1)
    assert mock.requests[1].text.count("Error:") == 4


def test_attempts_and_steps_are_bounded(tmp_path):
    with MockModel(BAD) as mock:
        settings = mock.settings("mini", tmp_path)
        result = solve(settings, tmp_path, max_attempts=2)
        assert (result.outcome, result.attempts, result.candidate) == (Outcome.FAILED, 2, None)
        assert "0x1234" in result.reason
        mock.answer = call("read", path=".")
        assert solve(settings, tmp_path).outcome is Outcome.FAILED
    assert len(mock.requests) == 2 + MAX_STEPS
    assert "Write your best answer now" in mock.requests[-1].text


@pytest.mark.parametrize(
    "reply",
    [
        call("write", path="impossible.txt", content="x is const"),
        Reply("impossible.txt\n```\nx is const\n```"),
    ],
)
def test_impossible(tmp_path, reply):
    with MockModel(reply) as mock:
        result = solve(mock.settings("mini", tmp_path), tmp_path)
    assert (result.outcome, result.reason, len(mock.requests)) == (Outcome.IMPOSSIBLE, "x is const", 1)


def test_keys_reach_neither_log_nor_model(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/notes").write_text(f"key={KEY}\n")
    script = [call("read", path="notes"), Status(500, f"echo {KEY}"), {"mutator.c": KEY}]
    with MockModel(BAD, script) as mock:
        bridge = Bridge(mock.settings("mini", tmp_path), tmp_path / "out")
        request = task(title=KEY, prompt=KEY, source_dirs=(tmp_path / "src",))
        result = bridge.solve(request, lambda _: Verdict(False, f"saw {KEY}"))
    assert "key=[hidden key]" in mock.requests[1].text
    assert KEY not in mock.requests[-1].text + result.reason + repr(bridge.settings)
    assert KEY.encode() not in everything_under(tmp_path / "out")


def test_a_streamed_reply_shows_progress_and_close_cancels_it(tmp_path):
    states = []
    with MockModel(Reply("x" * 1200, delay_s=600)) as mock, ThreadPoolExecutor() as pool:
        bridge = Bridge(mock.settings("mini", tmp_path), tmp_path / "out")
        running = pool.submit(bridge.solve, task(), judge, states.append)
        until(lambda: "the model is writing (1,200 characters)" in states)
        bridge.close()
        result = running.result(30)
        assert (result.outcome, states[-1]) == (Outcome.CANCELLED, "cancelled")
        assert result.tokens > 400
        assert bridge.solve(task(), judge).outcome is Outcome.CANCELLED
    assert len(mock.requests) == 1


def test_many_threads_share_one_bridge(tmp_path):
    with MockModel(learner) as mock, ThreadPoolExecutor(6) as pool:
        bridge = Bridge(mock.settings("mini", tmp_path), tmp_path / "out")
        results = list(
            pool.map(lambda n: bridge.solve(dataclasses.replace(task(), key=str(n)), judge), range(6))
        )
    assert {result.outcome for result in results} == {Outcome.ACCEPTED}
    assert len({result.log.name[:4] for result in results}) == 6
    assert (bridge.spent.calls, bridge.spent.tokens) == (12, 13200)
