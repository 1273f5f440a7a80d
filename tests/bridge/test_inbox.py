"""The inbox, as a person or a tool meets it."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.bridge.backends import inbox
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome, Verdict
from tests.bridge.support import GOOD, judge, task, until

SETTLE_S = 0.1


class Workdir:
    def __init__(self, out, pool):
        self.out, self.pool = out, pool
        self.folder = out / "inbox/mutator-k1"
        self.bridges, self.states, self.tried = [], [], []

    def ask(self, decide=judge, **changes):
        def try_candidate(candidate):
            self.tried.append(dict(candidate))
            return decide(candidate)

        self.states.clear()
        self.bridges.append(Bridge(AgentSettings("inbox", environ={}), self.out))
        self.bridges[-1].check()
        running = self.pool.submit(self.bridges[-1].solve, task(**changes), try_candidate, self.states.append)
        until(lambda: self.states or running.done())
        return running

    def verdict(self, words):
        path = self.folder / "verdict.md"
        until(lambda: path.exists() and words in path.read_text())
        return path.read_text()

    def status(self):
        return json.loads((self.folder / "status.json").read_text())

    def assert_nothing_is_tried(self):
        before = len(self.tried)
        time.sleep(4 * SETTLE_S)
        assert len(self.tried) == before


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "_SETTLE_S", SETTLE_S)
    monkeypatch.setattr(inbox, "_POLL_S", 0.02)
    with ThreadPoolExecutor() as pool:
        workdir = Workdir(tmp_path / "out", pool)
        yield workdir
        for bridge in workdir.bridges:
            bridge.close()


def test_a_rejected_answer_can_be_mended(workdir):
    running = workdir.ask(attachments={"inputs/a": b"\0\1"})
    request = (workdir.folder / "request.md").read_text()
    assert request.startswith("Write the mutator.") and "impossible.txt" in request
    assert (workdir.folder / "inputs/a").read_bytes() == b"\0\1"
    (workdir.folder / "mutator.c").write_text("int bad;\n")
    assert "0x1234" in workdir.verdict("Attempt 1: rejected")
    assert (workdir.status()["state"], workdir.status()["attempts_left"]) == ("waiting", 2)
    workdir.assert_nothing_is_tried()
    (workdir.folder / "mutator.c").write_text("int good;\n")
    result = running.result(30)
    assert (result.outcome, result.candidate, result.attempts, result.usd) == (Outcome.ACCEPTED, GOOD, 2, 0)
    assert "took the branch" in workdir.verdict("Attempt 2: accepted")
    assert workdir.status()["state"] == "accepted"


def test_a_file_that_is_still_open_is_left_alone(workdir):
    running = workdir.ask()
    with open(workdir.folder / "mutator.c", "wb", buffering=0) as file:
        file.write(b"int go")
        workdir.assert_nothing_is_tried()
        file.write(b"od;\n")
    assert running.result(30).attempts == 1
    assert workdir.tried == [GOOD]


def test_hold_gathers_several_files_and_attachments_are_no_answer(workdir):
    running = workdir.ask(
        lambda _: Verdict(True, ""), answers=("seeds/*", "*.py"), attachments={"example.py": b"x"}
    )
    (workdir.folder / "hold").touch()
    (workdir.folder / "seeds").mkdir()
    (workdir.folder / "seeds/a").write_bytes(b"\xff")
    workdir.assert_nothing_is_tried()
    assert "held" in workdir.states[-1]
    for name in ("make.py", ".make.py.swp", "seeds/a~", "notes.txt"):
        (workdir.folder / name).write_text("pass")
    (workdir.folder / "hold").unlink()
    assert running.result(30).candidate == {"make.py": b"pass", "seeds/a": b"\xff"}


def test_a_misnamed_answer_is_pointed_out(workdir):
    workdir.ask()
    (workdir.folder / "mutator.cpp").write_text("x")
    until(lambda: "mutator.cpp is not named mutator.c or mutator.rs" in workdir.states[-1])


def test_an_answer_dropped_between_runs_is_picked_up_and_a_rejected_one_is_not(workdir):
    running = workdir.ask()
    (workdir.folder / "mutator.c").write_text("int bad;\n")
    workdir.verdict("rejected")
    workdir.bridges[-1].close()
    assert running.result(30).outcome is Outcome.CANCELLED
    running = workdir.ask()
    workdir.assert_nothing_is_tried()
    workdir.bridges[-1].close()
    (workdir.folder / "mutator.c").write_text("int good;\n")
    assert workdir.ask().result(30).outcome is Outcome.ACCEPTED
    assert len(workdir.tried) == 2


def test_an_earlier_runs_attachment_is_no_answer(workdir):
    workdir.ask(answers=("*.py",), attachments={"old.py": b"x"})
    workdir.bridges[-1].close()
    workdir.ask(answers=("*.py",))
    assert not (workdir.folder / "old.py").exists()


def test_two_instances_share_one_answer(workdir):
    both = [workdir.ask(), workdir.ask()]
    (workdir.folder / "mutator.c").write_text("int good;\n")
    assert [running.result(30).outcome for running in both] == [Outcome.ACCEPTED] * 2


def test_impossible(workdir):
    running = workdir.ask()
    (workdir.folder / "impossible.txt").write_text("x is const\n")
    result = running.result(30)
    assert (result.outcome, result.reason, workdir.tried) == (Outcome.IMPOSSIBLE, "x is const", [])
    workdir.verdict("impossible")


@pytest.mark.parametrize("kind", ["symlink", "hard link", "fifo", "huge"])
def test_only_plain_files_of_sane_size_are_tried(workdir, tmp_path, kind):
    running = workdir.ask(max_attempts=1)
    answer, outside = workdir.folder / "mutator.c", tmp_path / "diary"
    outside.write_text("int good;\n")
    if kind == "huge":
        os.truncate(outside, 1 << 32)
        outside.rename(answer)
    else:
        {"symlink": answer.symlink_to, "hard link": answer.hardlink_to, "fifo": lambda _: os.mkfifo(answer)}[
            kind
        ](outside)
    assert (running.result(30).outcome, workdir.tried) == (Outcome.FAILED, [])
    assert ("larger" if kind == "huge" else "plain files") in workdir.verdict("closed")


def test_a_key_cannot_leave_the_inbox(workdir):
    workdir.ask(key="../../x")
    workdir.ask(key=".._.._x")
    assert len(list((workdir.out / "inbox").glob("*/request.md"))) == 2


def test_what_the_trial_raises_passes_through(workdir):
    running = workdir.ask(lambda _: 1 / 0)
    (workdir.folder / "mutator.c").write_text("int good;\n")
    with pytest.raises(ZeroDivisionError):
        running.result(30)
    assert workdir.ask().result(30).outcome is Outcome.ACCEPTED
