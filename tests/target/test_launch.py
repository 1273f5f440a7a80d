"""What a target's process inherits from us, and what it must not."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.target.command import ExitKind, Target


def said(script, **options):
    return Target(("sh", "-c", f"{script} >&2"), **options).run_fresh(b"the input", 10).stderr.decode()


def test_input_folder_and_limits(tmp_path):
    assert said("cat") == "the input"
    assert said("pwd", cwd=str(tmp_path)) == f"{tmp_path}\n"
    assert said("grep core /proc/self/limits").split()[4] in ("0", "1")


def test_no_descriptor_or_signal_setting_leaks(tmp_path):
    inherited = os.open(tmp_path, os.O_RDONLY)
    os.set_inheritable(inherited, True)
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        descriptors, signals = said("exec ls /proc/self/fd"), said("exec grep ^Sig[BI] /proc/self/status")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
        os.close(inherited)
    assert descriptors.split() == ["0", "1", "2", "3"]  # the last is the listing's own
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in signals.splitlines()] == [0, 0]


def test_a_file_that_is_no_program_is_named(tmp_path):
    (tmp_path / "text").write_text("true")
    (tmp_path / "text").chmod(0o700)
    with pytest.raises(UsageError, match="text: cannot start the target: Exec format error"):
        Target((str(tmp_path / "text"),)).run_fresh(b"", 10)


def test_many_threads_may_start_targets_at_once():
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda n: Target(("sh", "-c", f"exit {n}")).run_fresh(b"", 30), range(64)))
    assert [(run.ending, run.code) for run in runs] == [(ExitKind.EXITED, n) for n in range(64)]
