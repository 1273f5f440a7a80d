"""Logs, replay and `fuzzer transcript`."""

import json

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.bridge import log
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome, Verdict
from fuzzer.cli import main
from tests.bridge.mock_model import MockModel, Reply, Status
from tests.bridge.support import BAD, GOOD, everything_under, judge, learner, solve, task

FORMAT_1 = """\
{"format":1,"kind":"mutator","key":"k1"}
{"step":"answer","files":[{"name":"%s","content":"int good;\\n"}]}
{"step":"a later release's step","novelty":1}
{"step":"verdict","accepted":true}
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    answers = {
        "k1": learner,
        "const": {"impossible.txt": "x is const"},
        "stubborn": BAD,
        "chatty": Reply("\x1b[2Jwell"),
        "down": Status(503, "overloaded"),
    }
    with MockModel() as mock:
        for key, mock.answer in answers.items():
            solve(
                mock.settings("mini", folder), folder, key=key, prompt="third-party-source", title="t\x1b[2J"
            )
    return folder / "out"


def replay(recordings, tmp_path, **changes):
    bridge = Bridge(AgentSettings("replay", recordings=recordings, environ={}, **changes), tmp_path / "again")
    bridge.check()
    return bridge


def test_replay_answers_from_any_output_folder(out, tmp_path):
    bridge = replay(out, tmp_path)
    result = bridge.solve(task(), judge)
    assert (result.candidate, result.attempts, result.recorded, result.usd) == (GOOD, 1, True, 0)
    assert bridge.solve(task(key="const"), judge).reason == "x is const"
    assert bridge.solve(task(key="stubborn"), judge).outcome is Outcome.FAILED
    assert bridge.solve(task(), lambda _: Verdict(False, "stale")).outcome is Outcome.FAILED
    missing = bridge.solve(task(key="other"), judge)
    assert (missing.outcome, missing.recorded) == (Outcome.NO_RECORDING, False)
    assert [bridge.has_answer("mutator", key) for key in ("k1", "down", "other")] == [True, False, False]
    assert replay(tmp_path / "again", tmp_path / "third").solve(task(), judge).candidate == GOOD


def test_a_live_agent_can_stand_behind_the_recordings(out, tmp_path):
    with MockModel(GOOD) as mock:
        settings = mock.settings("replay", tmp_path, recordings=out, fallbacks=("mini",))
        assert [solve(settings, tmp_path, key=key).recorded for key in ("k1", "new")] == [True, False]
    assert len(mock.requests) == 1


def test_an_export_holds_the_answers_and_no_source(out, tmp_path, capsys):
    assert main(["transcript", str(out), "--export", str(tmp_path / "r")]) == 0
    assert "2 of 5" in capsys.readouterr().out
    assert b"third-party-source" in everything_under(out)
    for quoted in (b"third-party-source", b"0x1234", b"int bad"):
        assert quoted not in everything_under(tmp_path / "r")
    bridge = replay(tmp_path / "r", tmp_path)
    assert bridge.solve(task(), judge).candidate == GOOD
    assert bridge.solve(task(key="const"), judge).outcome is Outcome.IMPOSSIBLE
    assert main(["transcript", str(out), "--export", str(out / log.FOLDER)]) == 2


def test_binary_answers_survive(tmp_path):
    seeds = {"seeds/a": bytes(range(256)), "seeds/b": "é\r\n\u2028".encode()}
    request = task(answers=("seeds/*",))
    with MockModel(seeds) as mock:
        Bridge(mock.settings("mini", tmp_path), tmp_path / "out").solve(request, lambda _: Verdict(True, ""))
    assert replay(tmp_path / "out", tmp_path).solve(request, lambda _: Verdict(True, "")).candidate == seeds


@pytest.mark.parametrize(
    "change", [str, lambda t: "\ufeff" + t.replace("\n", "\r\n"), lambda t: t + '{"step":"en', str.rstrip]
)
def test_format_1_keeps_opening_even_when_cut_by_a_kill(tmp_path, change):
    (tmp_path / "mine.jsonl").write_text(change(FORMAT_1 % "mutator.c"))
    assert replay(tmp_path, tmp_path).solve(task(), judge).candidate == GOOD


@pytest.mark.parametrize("name", ["../mutator.c", "/tmp/mutator.c", "other.h"])
def test_a_recording_cannot_name_any_file(tmp_path, name):
    (tmp_path / "mine.jsonl").write_text(FORMAT_1 % name)
    result = replay(tmp_path, tmp_path).solve(task(answers=("**/*.c",)), pytest.fail)
    assert result.outcome is Outcome.FAILED and "not a name for an answer" in result.reason


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "holds no conversation logs"),
        ('{"format":2,"kind":"a","key":"b"}\n', "upgrade"),
        ('{"format":1,"kind":"a","key":"b"}\noops\n', r"x\.jsonl:2"),
    ],
)
def test_bad_recordings_are_said_at_once(tmp_path, content, words):
    if content:
        (tmp_path / "x.jsonl").write_text(content)
    with pytest.raises(UsageError, match=words):
        replay(tmp_path, tmp_path)


def test_a_log_is_saved_after_each_step(tmp_path):
    def look(_):
        (transcript,), _ = log.read_all(tmp_path / "out")
        assert transcript.outcome is None and transcript.attempts[0].files == GOOD
        return Verdict(True, "")

    with MockModel(GOOD) as mock:
        assert Bridge(mock.settings("mini", tmp_path), tmp_path / "out").solve(task(), look).candidate == GOOD


def test_transcript_lists_and_diagnoses(out, capsys):
    assert main(["transcript", str(out)]) == 0
    text = capsys.readouterr().out
    for words in ("repeated a rejected answer", "gave no answer", "server error: 1 of 5 (# 5)", "overloaded"):
        assert words in text
    assert "spent in all: $0.0270, 9,900 tokens, 14 calls" in text and "\x1b" not in text


def test_transcript_shows_steps_as_text_and_json(out, capsys):
    assert main(["transcript", str(out), "1", "chatty"]) == 0
    text = capsys.readouterr().out
    assert (
        text.index("int bad;") < text.index("0x1234") < text.index("verdict: accepted") < text.index("well")
    )
    assert "\x1b" not in text and "stubborn" not in text
    assert main(["transcript", str(out), "all", "--json"]) == 0
    conversations = json.loads(capsys.readouterr().out)["conversations"]
    assert [c["outcome"] for c in conversations] == [
        "accepted",
        "impossible",
        "failed",
        "failed",
        "unavailable",
    ]
    assert conversations[0]["diagnosis"] is None and conversations[0]["steps"][-1]["step"] == "end"


def test_transcript_on_wrong_input(out, tmp_path, capsys):
    assert main(["transcript", str(tmp_path / "missing")]) == 2
    assert main(["transcript", str(out), "99"]) == 2
    assert main(["transcript", str(tmp_path)]) == 0
    (tmp_path / "a.jsonl").write_text("oops\n")
    assert main(["transcript", str(tmp_path)]) == 2
    (tmp_path / "b.jsonl").write_text(FORMAT_1 % "mutator.c")
    assert main(["transcript", str(tmp_path)]) == 0
    captured = capsys.readouterr()
    assert "skipped" in captured.err and "unfinished" in captured.out
