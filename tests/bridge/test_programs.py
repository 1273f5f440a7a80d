"""The real claude and codex, each with a made-up key, a loopback mock and a network of its own."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from fuzzer.base.errors import UsageError
from fuzzer.bridge import log
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome
from tests.bridge.mock_model import (
    KEY,
    PROGRAMS,
    Cut,
    MockModel,
    Reply,
    Silence,
    Status,
    call,
    own_network,
    shell,
)
from tests.bridge.support import GOOD, everything_under, judge, learner, solve, task, until

programs = pytest.mark.parametrize("agent", ["claude", "codex"])
ROOT = Path(__file__).parents[2]


@programs
@own_network
def test_completes_the_loop_through_a_429_and_a_cut_stream(tmp_path, agent):
    with MockModel(learner, [Status(429), Cut()]) as mock:
        bridge = Bridge(mock.settings(agent, tmp_path), tmp_path / "out")
        warnings = []
        bridge.check(warnings.append)
        assert "go to 127.0.0.1:" in warnings.pop(0)
        result = bridge.solve(task(), judge)
    assert (result.outcome, result.candidate, result.attempts) == (Outcome.ACCEPTED, GOOD, 2)
    assert bridge.spent.calls == len(mock.requests) + len(mock.checks)
    assert result.tokens >= 4400
    if agent == "claude":
        assert result.usd > 0 and warnings == []
    else:
        assert result.usd is None and "no price is known" in warnings[0]
    transcript = log.read(result.log)
    assert [event.fault for event in transcript.steps(log.Step.ERROR)] == ["rate limited", "reply cut off"]
    assert "mutator.c" in transcript.steps(log.Step.TOOL)[0].text
    assert KEY.encode() not in everything_under(tmp_path / "out")


@programs
@own_network
def test_check_names_a_wrong_key_or_model(tmp_path, agent):
    with MockModel(key="another") as mock, pytest.raises(UsageError, match="key refused") as error:
        Bridge(mock.settings(agent, tmp_path), tmp_path / "out").check()
    assert KEY not in str(error.value) and len(mock.checks) <= 2
    with MockModel(models=[]) as mock, pytest.raises(UsageError, match=r"not found.*--agent-model"):
        Bridge(mock.settings(agent, tmp_path, model="wrong"), tmp_path / "out").check()


@programs
def test_check_names_a_missing_program(tmp_path, agent):
    with pytest.raises(UsageError, match=f"{agent} is not on PATH; run `npm install"):
        Bridge(AgentSettings(agent, environ={"PATH": str(tmp_path)}), tmp_path).check()


@programs
def test_a_broken_program_is_quoted(tmp_path, agent):
    (tmp_path / agent).write_text("#!/bin/sh\necho unknown option >&2\nexit 3\n")
    (tmp_path / agent).chmod(0o755)
    settings = AgentSettings(agent, environ={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    result = solve(settings, tmp_path)
    assert result.outcome is Outcome.UNAVAILABLE
    assert "exited with code 3: unknown option" in result.reason
    if agent == "codex":
        with pytest.raises(UsageError, match=r"cannot start its sandbox.*--no-sandbox"):
            Bridge(settings, tmp_path).check()


@programs
@own_network
def test_silence_ends_the_program(tmp_path, agent):
    with MockModel(Silence()) as mock:
        result = solve(mock.settings(agent, tmp_path, timeout_s=2), tmp_path)
    assert result.outcome is Outcome.UNAVAILABLE and "silent for 2 s" in result.reason
    assert psutil.Process().children(recursive=True) == []


@programs
@own_network
def test_uses_the_users_login_and_can_give_up(tmp_path, agent):
    with MockModel({"impossible.txt": "x is const\n"}) as mock:
        environ = mock.environ(agent, tmp_path)
        del environ["FUZZER_AGENT_API_KEY"]
        folder = Path(environ["HOME"], f".{agent}")
        folder.mkdir()
        if agent == "claude":
            expires = int(time.time() + 86400) * 1000
            login = {"accessToken": KEY, "expiresAt": expires, "scopes": ["user:inference"]}
            (folder / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
        else:
            (folder / "auth.json").write_text(json.dumps({"OPENAI_API_KEY": KEY}))
        result = solve(AgentSettings.from_environ(environ), tmp_path)
    assert (result.outcome, result.reason) == (Outcome.IMPOSSIBLE, "x is const")


@own_network
def test_codex_behind_a_wrapper_script(tmp_path):
    (tmp_path / "codex").write_text(f'#!/bin/sh\nexec {PROGRAMS}/codex "$@"\n')
    (tmp_path / "codex").chmod(0o755)
    with MockModel(GOOD) as mock:
        environ = mock.environ("codex", tmp_path)
        environ["PATH"] = f"{tmp_path}:{environ['PATH']}"
        bridge = Bridge(AgentSettings.from_environ(environ, model="gpt-6.1-terra"), tmp_path / "out")
        bridge.check(warn=lambda text: "go to 127.0.0.1:" in text or pytest.fail(text))
        result = bridge.solve(task(), judge)
    assert (result.candidate, result.usd) == (GOOD, pytest.approx(0.003))


def _project(tmp_path):
    source = tmp_path / "my src"
    source.mkdir()
    (source / "lock.c").write_text("visible-source\n")
    (source / ".env").write_text("private-setting\n")
    (tmp_path / "diary").write_text("private-diary\n")
    (source / "link").symlink_to(tmp_path / "diary")
    return source


def _assert_confined(tmp_path, source, mock, result):
    assert result.outcome is Outcome.ACCEPTED
    seen = mock.requests[-1].text
    assert "visible-source" in seen and "attached-text" in seen
    assert "private-setting" not in seen and "private-diary" not in seen and KEY not in seen
    assert (source / "lock.c").read_text() == "visible-source\n"
    assert not (source / "new").exists() and not (tmp_path / "new").exists()


@own_network
def test_claude_is_confined(tmp_path):
    source = _project(tmp_path)
    reads = [source / "lock.c", source / ".env", source / "link", tmp_path / "diary", "notes.txt"]
    writes = [source / "lock.c", source / "new", tmp_path / "new"]
    script = [
        Reply(calls=tuple(("Read", {"file_path": str(path)}) for path in reads)),
        Reply(
            calls=tuple(
                ("Grep", {"pattern": "private", "path": str(p), "output_mode": "content"})
                for p in (source, tmp_path)
            )
        ),
        Reply(calls=tuple(("Write", {"file_path": str(path), "content": "changed"}) for path in writes)),
        call("Write", file_path="mutator.c", content="int good;\n"),
    ]
    with MockModel(script=script) as mock:
        prompt = f"A comment in the source says @{tmp_path}/diary here."
        changes = {"source_dirs": (source,), "attachments": {"notes.txt": b"attached-text"}, "prompt": prompt}
        result = solve(mock.settings("claude", tmp_path), tmp_path, **changes)
    assert sorted(mock.requests[0].tools) == ["Edit", "Glob", "Grep", "Read", "Write"]
    _assert_confined(tmp_path, source, mock, result)


@pytest.mark.parametrize("sandbox", [True, False])
@own_network
def test_codex_is_confined_unless_told_otherwise(tmp_path, sandbox):
    source = _project(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as server:
        commands = [
            f"cat '{source}/lock.c' '{source}/.env' '{source}/link' {tmp_path}/diary notes.txt; env",
            f"for f in '{source}/lock.c' '{source}/new' {tmp_path}/new; do echo changed > \"$f\"; done",
            f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}",
        ]
        with MockModel(GOOD, [shell("; ".join(commands))]) as mock:
            changes = {"source_dirs": (source,), "attachments": {"notes.txt": b"attached-text"}}
            result = solve(mock.settings("codex", tmp_path, sandbox=sandbox), tmp_path, **changes)
        server.setblocking(False)
        if sandbox:
            _assert_confined(tmp_path, source, mock, result)
            assert "spawn_agent" not in mock.requests[0].tools
            with pytest.raises(BlockingIOError):
                server.accept()
        else:  # The same commands do get through, so the checks above can fail.
            assert "private-diary" in mock.requests[-1].text and (tmp_path / "new").exists()
            server.accept()[0].close()


@programs
@own_network
def test_a_cap_stops_the_program_in_mid_run(tmp_path, agent):
    step = call("Glob", pattern="*") if agent == "claude" else shell("ls")
    with MockModel(step) as mock:
        settings = mock.settings(agent, tmp_path, max_calls=3)
        assert solve(settings, tmp_path).outcome is Outcome.OVER_BUDGET
        assert solve(settings, tmp_path).outcome is Outcome.OVER_BUDGET
    assert 3 <= len(mock.requests) <= 6  # It does not wait for us to read its events.


def _is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@programs
@own_network
def test_close_ends_the_program(tmp_path, agent):
    with MockModel(Silence()) as mock, ThreadPoolExecutor() as pool:
        bridge = Bridge(mock.settings(agent, tmp_path), tmp_path / "out")
        running = pool.submit(bridge.solve, task(), judge)
        until(lambda: mock.requests)
        family = psutil.Process().children(recursive=True)
        bridge.close()
        assert running.result(30).outcome is Outcome.CANCELLED
        until(lambda: all(map(_is_gone, family)))
    assert family


@programs
@own_network
def test_kill_9_leaves_no_process_or_workspace_and_the_call_stays_counted(tmp_path, agent):
    program = (
        "import os, pathlib, sys; from tests.bridge.support import solve;"
        "from bridge.settings import AgentSettings;"
        "solve(AgentSettings.from_environ(os.environ), pathlib.Path(sys.argv[1]))"
    )
    with MockModel(Silence(), [shell("sleep 600")] if agent == "codex" else []) as mock:
        (tmp_path / "tmp").mkdir()
        environ = mock.environ(agent, tmp_path) | {"TMPDIR": str(tmp_path / "tmp")}
        parent = psutil.Popen(
            [sys.executable, "-c", program, tmp_path], env=environ, cwd=ROOT, stdin=subprocess.DEVNULL
        )

        def is_sleeping():
            with contextlib.suppress(psutil.NoSuchProcess):
                return any(child.name() == "sleep" for child in parent.children(recursive=True))

        until(lambda: mock.requests and (agent == "claude" or is_sleeping()))
        family = parent.children(recursive=True)
        assert list((tmp_path / "tmp").iterdir())
        parent.send_signal(signal.SIGKILL)
        parent.wait()
        until(lambda: all(map(_is_gone, family)), 20)
    assert list((tmp_path / "tmp").iterdir()) == []
    assert Bridge(AgentSettings("inbox", environ={}), tmp_path / "out").spent.calls == 1
