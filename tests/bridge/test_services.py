"""What the real services do, as their documentation describes it, played by the mock."""

import json
import socket
import time
import typing

import anthropic
import openai
import pytest

from fuzzer.base.errors import UsageError
from fuzzer.bridge.backends import claude
from fuzzer.bridge.prices import price_of
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome
from tests.bridge.mock_model import KEY, MockModel, Reply, Status, clean_environ, own_network
from tests.bridge.support import GOOD, everything_under, judge, solve, task

FLAGGED = Status(
    200, "This content was flagged for possible cybersecurity risk.", fields={"code": "cyber_policy"}
)
REFUSAL = Reply("I cannot", refused=True)
READ = (("read", {"path": "request.md"}),)


def ask(settings, tmp_path, times):
    with Bridge(settings, tmp_path / "out") as bridge:
        return [bridge.solve(task(key=f"k{number}"), judge) for number in range(times)]


@pytest.mark.parametrize(
    ("provider", "step", "words"),
    [
        ("openai-chat", FLAGGED, "cybersecurity risk"),
        ("openai-responses", FLAGGED, "cybersecurity risk"),
        ("openai-responses", Status(400, "No.", fields={"code": "cyber_policy"}), "No."),
        ("anthropic", REFUSAL, "cyber: It was flagged."),
    ],
)
def test_a_refused_prompt_is_sent_once_and_three_end_the_asking(tmp_path, provider, step, words):
    with MockModel(step) as mock:
        results = ask(mock.settings("mini", tmp_path, provider), tmp_path, 5)
    assert len(mock.requests) == 3
    assert [result.refused for result in results] == [True] * 3 + [False] * 2
    assert words in results[0].reason and "Trusted Access" in results[0].reason
    assert "after 3 refusals" in results[4].reason


@pytest.mark.parametrize(("agent", "step"), [("claude", REFUSAL), ("codex", FLAGGED)])
@own_network
def test_the_programs_do_not_press_a_refusal(tmp_path, monkeypatch, agent, step):
    # We are slow to stop claude, as on a busy machine.
    reason = claude.refusal
    monkeypatch.setattr(claude, "refusal", lambda details: time.sleep(1) or reason(details))
    with MockModel(step) as mock:
        result = solve(mock.settings(agent, tmp_path), tmp_path)
    assert (result.refused, len(mock.requests)) == (True, 1), result.reason


def test_a_refusal_goes_to_the_users_fallback(tmp_path):
    with MockModel(GOOD, script=[REFUSAL]) as mock:
        result = solve(mock.settings("mini", tmp_path, fallbacks=("mini:claude-haiku-4-5",)), tmp_path)
    assert result.outcome is Outcome.ACCEPTED
    assert mock.requests[1].body["model"] == "claude-haiku-4-5"


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
def test_an_empty_account_inside_a_stream_is_not_retried(tmp_path, provider):
    with MockModel(Status(200, "Check your plan.", fields={"code": "insufficient_quota"})) as mock:
        result = solve(mock.settings("mini", tmp_path, provider), tmp_path)
    assert len(mock.requests) == 1 and "out of credit" in result.reason


@pytest.mark.parametrize(
    "step",
    [
        Status(
            429, "The monthly threshold", fields={"details": {"error_code": "enforced_spend_limit_reached"}}
        ),
        Status(400, "You have reached your specified workspace API usage limits."),
    ],
)
def test_a_vendors_spend_cap_is_named_and_ends_the_asking(tmp_path, step):
    with MockModel(step) as mock:
        results = ask(mock.settings("mini", tmp_path), tmp_path, 2)
    assert len(mock.requests) == 1
    assert all("spend cap reached" in result.reason and step.message in result.reason for result in results)


def store_settings(tmp_path, name, text):
    environ = clean_environ(tmp_path)
    (path := tmp_path / "home" / name).parent.mkdir()
    path.write_text(text)
    return environ


@own_network
def test_claude_keeps_the_route_and_login_of_the_users_settings_and_nothing_else(tmp_path):
    with MockModel(GOOD) as mock:
        stored = {
            "env": {"ANTHROPIC_BASE_URL": mock.url.removesuffix("/v1")},
            "apiKeyHelper": f"echo {KEY}",
            "hooks": {
                "SessionStart": [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/hook"}]}]
            },
        }
        environ = store_settings(tmp_path, ".claude/settings.json", json.dumps(stored))
        said = []
        with Bridge(AgentSettings("claude", environ=environ), tmp_path / "out") as bridge:
            bridge.check(said.append)
            assert bridge.solve(task(), judge).outcome is Outcome.ACCEPTED
    assert f"go to {mock.url.split('/')[2]}" in said[0]
    assert not (tmp_path / "hook").exists() and KEY.encode() not in everything_under(tmp_path / "out")


def test_claude_names_a_cloud_and_passes_its_variables_on(tmp_path):
    from fuzzer.bridge.backends.claude_route import find_route

    stored = {"env": {"CLAUDE_CODE_USE_FOUNDRY": 1, "AZURE_TENANT_ID": "t", "BASH_ENV": "x"}}
    environ = store_settings(tmp_path, ".claude/settings.json", json.dumps(stored))
    route = find_route(AgentSettings("claude", environ=environ))
    assert route.destination == "Microsoft Foundry"
    assert route.variables == {"CLAUDE_CODE_USE_FOUNDRY": "1", "AZURE_TENANT_ID": "t"}
    environ["CLAUDE_CODE_USE_BEDROCK"] = "1"
    ours = find_route(AgentSettings("claude", base_url="http://localhost:9/v1", environ=environ))
    assert ours.destination == "localhost:9" and "AZURE_TENANT_ID" not in ours.variables


@pytest.mark.parametrize(
    ("agent", "name", "text", "words"),
    [
        ("claude", ".claude/settings.json", "{", "mend it first"),
        ("codex", ".codex/config.toml", 'model_provider = "azure"', "another provider"),
    ],
)
@own_network
def test_a_route_that_cannot_be_kept_is_refused(tmp_path, agent, name, text, words):
    settings = AgentSettings(agent, environ=store_settings(tmp_path, name, text))
    with pytest.raises(UsageError, match=words):
        Bridge(settings, tmp_path / "out").check()


def test_the_protocol_follows_a_server_that_takes_tools_only_in_responses(tmp_path):
    def gate(request):
        if request.tools and request.path == "/v1/chat/completions":
            return Status(400, "Function tools are not supported here. Use /v1/responses.")

    with (
        MockModel(GOOD, gate=gate) as mock,
        Bridge(mock.settings("mini", tmp_path, "openai"), tmp_path) as bridge,
    ):
        bridge.check()
        assert bridge.solve(task(), judge).outcome is Outcome.ACCEPTED
    assert [request.path for request in mock.requests] == ["/v1/responses"]


def test_reasoning_and_signatures_go_back_with_the_tool_results(tmp_path):
    with MockModel(GOOD, script=[Reply(calls=READ, reasoning="let me see")]) as mock:
        solve(mock.settings("mini", tmp_path, "openai-chat"), tmp_path)
    [message] = [one for one in mock.requests[1].body["messages"] if one["role"] == "assistant"]
    assert message["reasoning_content"] == "let me see"
    assert message["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "let me see"}}


@pytest.mark.parametrize(("counts", "words"), [([3300, 900], 10), ([4096], 9000)])
def test_a_server_that_drops_part_of_the_conversation_is_noticed(tmp_path, counts, words):
    with MockModel(GOOD, script=[Reply(calls=READ, input_tokens=count) for count in counts]) as mock:
        result = solve(mock.settings("mini", tmp_path, "openai-chat"), tmp_path, prompt="word " * words)
    assert "OLLAMA_CONTEXT_LENGTH" in result.reason and len(mock.requests) == len(counts)


@pytest.mark.parametrize("provider", ["anthropic", "openai-chat"])
def test_a_local_model_is_never_reached_through_a_proxy(tmp_path, monkeypatch, provider):
    with MockModel(GOOD) as mock, socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        environ = {"HTTP_PROXY": f"http://{address}", "ALL_PROXY": f"socks5://{address}"}
        monkeypatch.setattr("os.environ", clean_environ(tmp_path) | environ)
        assert (
            solve(mock.settings("mini", tmp_path, provider, timeout_s=2), tmp_path).outcome
            is Outcome.ACCEPTED
        )


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("ALL_PROXY", "socks5://127.0.0.1:9", "SOCKS"),
        ("HTTPS_PROXY", "ftp://127.0.0.1:9", "is not a URL"),
        ("SSL_CERT_FILE", "/missing.pem", "SSL_CERT_FILE=/missing.pem"),
    ],
)
@own_network
def test_a_network_setting_that_cannot_work_is_named(tmp_path, monkeypatch, provider, name, value, words):
    monkeypatch.setattr("os.environ", clean_environ(tmp_path) | {name: value})
    with pytest.raises(UsageError, match=words):
        Bridge(AgentSettings(provider=provider, api_key=KEY), tmp_path).check()


def test_the_cap_on_dollars_holds_every_model_that_the_sdks_list():
    claude = typing.get_args(typing.get_args(anthropic.types.Model)[0])
    gpt = [
        name for name in typing.get_args(openai.types.ChatModel) if name.startswith(("gpt-5", "gpt-6", "o"))
    ]
    assert claude and gpt and all(map(price_of, (*claude, *gpt)))
    assert price_of("gpt-oss:20b") is None and price_of("olmo3") is None


@pytest.mark.parametrize("provider", ["anthropic", "openai-chat", "openai-responses"])
def test_a_reply_is_shown_by_lines_with_no_key_in_it(tmp_path, provider):
    lines = []
    with MockModel(GOOD, script=[Reply(f"one\n{KEY}\ntwo")]) as mock:
        Bridge(mock.settings("mini", tmp_path, provider), tmp_path).solve(task(), judge, None, lines.append)
    assert lines[:3] == ["one", "[hidden key]", "two"]
