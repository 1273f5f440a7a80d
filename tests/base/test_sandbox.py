"""The sandbox's walls and caps, tried on files and sockets that the tests make."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Limit, Sandbox, toolchain_paths

either = pytest.mark.parametrize("enabled", [True, False])


def shell(script, enabled=True, timeout_s=60, **options):
    return Sandbox(enabled).run(["sh", "-c", script], timeout_s=timeout_s, **options)


@either
def test_streams_folder_and_exit_code(tmp_path, enabled):
    result = shell(
        "cat; pwd >&2; echo $A >f; exit 3", enabled, stdin=b"in", write=[tmp_path], env={"A": "b c"}
    )
    assert (result.exit_code, result.stdout, result.stderr) == (3, b"in", f"{tmp_path}\n".encode())
    assert (tmp_path / "f").read_text() == "b c\n" and not result.ok and not result.timed_out
    crashed = shell("kill -SEGV $$", enabled)
    assert (crashed.exit_code, crashed.ending) == (139, "was killed by SIGSEGV")


def test_only_what_is_named_is_seen_or_changed(tmp_path):
    work = tmp_path / "work"
    (work / "source").mkdir(parents=True)
    (work / "source" / "a").write_text("shown")
    (tmp_path / "private").write_text("hidden")
    (work / "link").symlink_to(tmp_path / "private")
    script = "cat source/a ../private link; echo x >source/a; echo x >../private; echo x >made"
    assert shell(script, read=[work / "source"], write=[work]).stdout == b"shown"
    assert (work / "source" / "a").read_text() == "shown" and (tmp_path / "private").read_text() == "hidden"
    assert (work / "made").exists()
    assert shell("for d in / /usr /etc /dev /usr/src; do test -w $d && echo $d; done").stdout == b""


def test_the_environment_is_nowhere_inside(monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", "made-up")
    seen = shell("env; cat /proc/[0-9]*/environ").stdout
    assert b"HOME=/tmp" in seen and b"made-up" not in seen
    assert b"made-up" not in shell("env", enabled=False).stdout


@either
def test_only_an_unconfined_program_reaches_the_network(enabled):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"import socket; socket.create_connection({server.getsockname()})"
        result = Sandbox(enabled).run([sys.executable, "-c", script], timeout_s=60)
    assert "ConnectionRefusedError" in result.output if enabled else result.ok


def test_our_interpreter_brings_its_packages_but_not_the_checkout():
    script = f"import os, psutil; print(os.path.exists({__file__!r}), os.access(psutil.__file__, os.W_OK))"
    assert Sandbox().run([sys.executable, "-c", script], timeout_s=60).output == "False False\n"


@either
def test_time_and_output_are_capped(enabled):
    result = shell("yes & yes >&2", enabled, timeout_s=0.5, max_output_bytes=10)
    assert result.timed_out and result.truncated and result.stdout == result.stderr == b"y\n" * 5
    assert shell("exec >&- 2>&-; sleep 99", enabled, timeout_s=0.1).timed_out
    assert shell("sleep 99 & echo done", enabled).ok


def test_memory_files_and_processes_are_capped(tmp_path):
    hog = [sys.executable, "-c", "import time; held = b'x' * (100 << 20); time.sleep(99)"]
    assert Sandbox().run(hog, memory_mb=50, timeout_s=60).exceeded is Limit.MEMORY
    assert b"MemoryError" in subprocess.run(Sandbox().command(hog, memory_mb=50), capture_output=True).stderr
    assert shell("for i in $(seq 24); do sleep 99 & done; wait", processes=16).exceeded is Limit.PROCESSES
    assert not shell("head -c 3000000 /dev/zero >big", write=[tmp_path], file_mb=1).ok
    assert (tmp_path / "big").stat().st_size == 1 << 20


def test_an_ordinary_user_is_served_and_capped():
    with tempfile.TemporaryDirectory(dir="/tmp") as work:
        os.chmod(work, 0o777)
        script = "echo made >f; for i in $(seq 24); do sleep 99 & done"
        command = Sandbox().command(["sh", "-c", script], write=[work], processes=8)
        nobody = {"user": 65534, "group": 65534} if os.getuid() == 0 else {}
        result = subprocess.run(command, capture_output=True, text=True, cwd="/", **nobody)
        assert Path(work, "f").read_text() == "made\n" and "fork" in result.stderr


def test_a_toolchain_in_a_home_is_bound_narrowly(tmp_path):
    for name in ("bin/cc", "lib/part", "share/private", ".private"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\nls -A {tmp_path}")
    compiler = tmp_path / "bin/cc"
    compiler.chmod(0o755)
    assert Sandbox().run([compiler], read=toolchain_paths(compiler), timeout_s=60).output == "bin\nlib\n"


def test_a_linked_program_finds_its_real_home_but_a_link_in_the_workspace_shows_nothing(tmp_path):
    real, link, work = tmp_path / "real", tmp_path / "link", tmp_path / "work"
    real.write_text('#!/bin/sh\nreadlink -f "$0"')
    real.chmod(0o755)
    link.symlink_to(real)
    assert Sandbox().run([link], timeout_s=60).output == f"{real}\n"
    work.mkdir()
    (work / "program").symlink_to(real)
    assert "No such file" in Sandbox().run([work / "program"], write=[work], timeout_s=60).output


def test_without_a_working_bubblewrap_the_remedies_are_named(tmp_path, monkeypatch):
    failing = shutil.which("false")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunError, match=r"not installed.*apt install bubblewrap.*--no-sandbox"):
        Sandbox().check()
    (tmp_path / "bwrap").symlink_to(failing)
    with pytest.raises(RunError, match=r"cannot start.*apt install bubblewrap.*--no-sandbox"):
        shell("true")
    assert shell("true", enabled=False).ok
