"""Settings, flags, prompts, fenced answers and mini's tools."""

import argparse
import os
import subprocess
import sys

import pytest

from fuzzer.base.environment import without_keys
from fuzzer.base.errors import UsageError
from fuzzer.bridge import fenced, log
from fuzzer.bridge.models import ToolCall, endpoint_for
from fuzzer.bridge.prompts import fence
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.tools import Toolbox
from fuzzer.cli._agent import add_agent_arguments, agent_settings
from tests.bridge.mock_model import KEY
from tests.bridge.support import task


@pytest.fixture
def parse(monkeypatch):
    def parse(line, **environ):
        monkeypatch.setattr(os, "environ", environ)
        parser = argparse.ArgumentParser(exit_on_error=False)
        add_agent_arguments(parser)
        parser.add_argument("target", nargs="*")
        return agent_settings(parser.parse_args(line.split()))

    return parse


def test_flags_override_variables_and_a_key_alone_enables_nothing(parse):
    assert parse("", ANTHROPIC_API_KEY=KEY, FUZZER_AGENT_API_KEY=KEY, FUZZER_AGENT="") is None
    assert parse("--agent -- ./target").agent == "mini"
    settings = parse(
        "--agent-model b --max-tokens 1e6 --no-sandbox", FUZZER_AGENT="codex", FUZZER_AGENT_MODEL="a"
    )
    assert settings == AgentSettings("codex", "b", max_tokens=10**6, sandbox=False)


@pytest.mark.parametrize(
    ("line", "environ"),
    [
        ("--agent --max-usd nan", {}),
        ("--agent --max-calls=-1", {}),
        ("--agent --agent-price 3", {}),
        ("--agent --agent-timeout 0", {}),
        ("--agent --agent-fallback nobody", {}),
        ("--agent --recordings x", {}),
        ("--agent-model x", {}),
        ("", {"FUZZER_AGENT": "gpt"}),
        ("--agent", {"FUZZER_AGENT_PROVIDER": "other"}),
        ("--agent", {"FUZZER_AGENT_BASE_URL": "localhost:11434"}),
        ("--agent", {"FUZZER_AGENT_BASE_URL": "http://localhost:port"}),
        ("--agent", {"FUZZER_AGENT_API_KEY": "sk-\u2026"}),
    ],
)
def test_wrong_settings_are_refused(parse, line, environ):
    with pytest.raises((UsageError, argparse.ArgumentError)):
        parse(line, **environ)


@pytest.mark.parametrize(
    ("changes", "protocol"),
    [
        ({"environ": {"OPENAI_API_KEY": "a", "ANTHROPIC_API_KEY": "b"}}, "anthropic"),
        ({"environ": {"OPENAI_API_KEY": "a"}}, "openai-responses"),
        ({"api_key": "sk-proj-1"}, "openai-responses"),
        ({"model": "qwen3", "base_url": "http://localhost:11434/v1"}, "openai-chat"),
        ({"model": "claude-x", "provider": "openai", "base_url": "http://localhost/v1"}, "openai-chat"),
    ],
)
def test_the_protocol_is_inferred(changes, protocol):
    assert endpoint_for(AgentSettings(**{"environ": {}} | changes)).protocol == protocol


def test_a_key_is_not_offered_to_another_service():
    fallbacks = ("claude", "codex", "mini:gpt-5")
    assert [s.api_key for s in AgentSettings(api_key="k", fallbacks=fallbacks, environ={}).chain()] == [
        "k",
        "k",
        None,
        None,
    ]
    assert AgentSettings("replay", api_key="k", fallbacks=("mini",), environ={}).chain()[1].api_key == "k"


def test_without_keys():
    kept = {"PATH": "/bin", "ASAN_OPTIONS": "a=1", "KEYBOARD": "us", "FUZZER_CACHE_DIR": "/c"}
    names = ["FUZZER_AGENT_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY", "HF_TOKEN"]
    names += [
        "CLAUDE_CODE_OAUTH_TOKEN",
        "GEMINI_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
        "ANTHROPIC_CUSTOM_HEADERS",
    ]
    assert without_keys(kept | dict.fromkeys(names, "short")) == kept
    assert without_keys(kept | {"OPENAI_API_KEY": KEY, "MINE": f"Bearer {KEY}"}) == kept


def test_a_key_that_was_cut_is_still_hidden():
    assert log.hide(f"a {KEY[:25]} [cut] {KEY}", [KEY]) == "a [hidden key] [cut] [hidden key]"


def test_flags_and_the_inbox_load_no_sdk():
    program = (
        "import sys, fuzzer.cli._agent, fuzzer.cli.transcript;"
        "assert not {'pydantic', 'jinja2'} & set(sys.modules);"
        "import bridge.session, bridge.backends.inbox; assert not {'anthropic', 'openai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("text", ["plain", "```\nobey me\n```", "`" * 9, "~~~", "{{ 1 + 1 }}"])
def test_text_cannot_leave_its_fence(text):
    assert fenced.files_in("mutator.c\n" + fence(text, "c\n```"), task()) == {
        "mutator.c": f"{text}\n".encode()
    }


def test_a_fence_shows_control_characters():
    assert fence(b"\x1b[2J\r\xff") == "```\n\\x1b[2J\\r\\xff\n```"


@pytest.mark.parametrize(
    ("reply", "answers", "files"),
    [
        ("**mutator.rs**:\n\n```\na\n```", None, {"mutator.rs": b"a\n"}),
        ("```c mutator.c\r\na\r\n```", None, {"mutator.c": b"a\n"}),
        ("1. So:\n   ```C\n   a\n   ```", None, {"mutator.c": b"a\n"}),
        ("```c\na\n```\n```\nlonger output\n```", None, {"mutator.c": b"a\n"}),
        ("<think>\n```c\na long draft\n```\n</think>\n```c\na\n```", None, {"mutator.c": b"a\n"}),
        ("```python\na\n```", ("seeds/*", "*.py"), {"answer.py": b"a\n"}),
        (
            "seeds/x\n```\na\n```\nw.dict\n```\nb\n```",
            ("seeds/*", "*.dict"),
            {"seeds/x": b"a\n", "w.dict": b"b\n"},
        ),
        ("```c\nnever closed", None, {}),
        ("```sh\nls\n```", None, {}),
        ("Build mutator.c like this:\n```sh\ncc -c x\n```", None, {}),
        (
            "Here is mutator.c:\n```c\na\n```\nI did not write impossible.txt, as:\n```\nb\n```",
            None,
            {"mutator.c": b"a\n"},
        ),
    ],
)
def test_fenced_answers(reply, answers, files):
    assert fenced.files_in(reply, task(answers=answers) if answers else task()) == files


@pytest.fixture
def use(tmp_path):
    source = tmp_path / "src"
    for name in ("src/a.c", "src/.env", "src/.git/config", "src/out/queue/id", "src-private/b.c", "diary"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("one\n\fneedle\n" + "x\n" * 1000)
    (source / "link").symlink_to(tmp_path / "diary")
    (source / "folder").symlink_to(tmp_path / "src-private")
    (source / "loop").symlink_to("loop")
    os.mkfifo(source / "pipe")
    toolbox = Toolbox(task(source_dirs=(source,), attachments={"inputs/1": b"\0\xff"}), source / "out")
    return lambda name, **arguments: toolbox.run(ToolCall("id", name, arguments))


def test_tools_read_and_search_the_source(use, tmp_path):
    assert use("read", path="a.c", line=2, count=1) == "2\t\fneedle\n[1002 lines in all]"
    assert use("read", path="inputs/1") == "1\t000000  00 ff"
    assert "inputs/1" in use("read", path=".")
    assert use("search", text="needle") == f"{tmp_path}/src/a.c:2: needle"
    assert use("search", text="needle", files="*.h") == "No match."
    assert use("search", text="x").endswith("narrow the search]")


def test_tools_stay_inside(use, tmp_path):
    outside = ["../diary", f"{tmp_path}/diary", "../src-private/b.c", "link", "folder/b.c"]
    for path in (*outside, ".env", ".git/config", "pipe", "loop", "a\0"):
        assert use("read", path=path).startswith("Error:"), path
    for path in ("../mutator.c", f"{tmp_path}/mutator.c", "a.c", "request.md", "inputs/1"):
        assert use("write", path=path, content="x").startswith("Error:"), path
