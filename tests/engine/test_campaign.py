"""What a campaign's flags promise."""

import json
import os
import re
import subprocess

import pytest

from fuzzer.cli import main
from tests.engine.support import HERE, wait_for

SESAME = b"sesame!?"


def test_a_seed_and_a_count_repeat_a_run_exactly(workdir):
    def queue(seed, name):
        summary = workdir.fuzz("-s", seed, "-E", 20000, "-S", name, program=workdir.builds.steps())
        names = [
            re.sub(r"time:\d+,execs:\d+", "", n) for n in os.listdir(workdir.folder / "out" / name / "queue")
        ]
        return summary["executions"], sorted(names), workdir.saved("queue", name)

    first = queue(1, "first")
    assert len(first[2]) > 5
    assert queue(1, "again") == first
    assert queue(2, "other") != first


def test_workers_share_their_finds(workdir):
    """Only the first worker hears from peers, and each process logs the word when it is given it."""
    (workdir.folder / "foreign").mkdir()
    log = workdir.folder / "log"
    workdir.behaviours("", SESAME_LOG=str(log))
    with workdir.campaign("-j", 2, "-F", "foreign", program=workdir.builds.steps()):
        (workdir.folder / "foreign/word").write_bytes(SESAME)
        wait_for(lambda: log.exists() and len(set(log.read_text().split())) == 2, "both workers")
    queue = workdir.saved("queue")
    assert SESAME in queue and len(queue) == len(set(queue))
    assert any("sync:foreign" in name for name in os.listdir(workdir.instance / "queue"))


def test_a_dictionary_supplies_what_no_operand_shows_and_inputs_keep_to_their_limit(workdir):
    (workdir.folder / "words.dict").write_bytes(b'\xef\xbb\xbfword@2="sesame\\x21?"\r\n')
    workdir.fuzz("-s", 1, "-E", 100000, "-G", 12, "-x", "words.dict@2", program=workdir.builds.steps())
    assert any(data.startswith(SESAME) for data in workdir.saved("queue"))
    assert max(map(len, workdir.saved("queue"))) <= 12


@pytest.mark.parametrize("hook", ["MUTATOR", "CROSS_OVER"])
def test_a_harnesss_own_mutators_are_used(workdir, hook):
    program = workdir.builds.make(hook, HERE / "hooks.c", f"-D{hook}", "-fsanitize=fuzzer")
    (crash, *_) = workdir.find_crash(program=program)["crashes"]
    assert "op:custom" in crash["file"]


def test_builds_of_one_variant_each(workdir):
    fast, full, trace = map(workdir.builds.steps, ("fast", "full", "trace"))
    apart = workdir.fuzz("-s", 1, "-E", 20000, "--full", full, "--trace", trace, program=fast)
    whole = workdir.fuzz("-s", 1, "-E", 20000, "-S", "whole", program=workdir.builds.steps())
    assert apart["edges"] == whole["edges"] > 20
    refused = workdir.run("--trace", trace, program=fast)
    assert (
        refused.returncode == 2
        and "has no full variant; name a build that has it with --full" in refused.stderr
    )


def test_a_grammar_adds_a_stage(workdir):
    (workdir.folder / "Word.g4").write_text("grammar Word;\nstart: 'sesame' '!?' 'x'*;\n")
    workdir.fuzz("-s", 1, "-E", 50000, "--grammar", "Word.g4", program=workdir.builds.steps())
    assert any(data.startswith(SESAME) for data in workdir.saved("queue"))


def test_status_of_a_running_and_a_stopped_campaign(workdir, capsys):
    def status(*flags, code=0):
        assert main(["status", str(workdir.folder / "out"), *flags]) == code
        return capsys.readouterr().out

    workdir.behaviours("dawdles")
    workdir.seed(crash=b"BUG!")
    with workdir.campaign() as campaign:
        live = json.loads(status("--json"))
        assert live["running"] and live["instances"][0]["pid"] == campaign.pid
        assert "running at" in status()
    assert workdir.survivors() == []
    stopped = json.loads(status("--json", "--fail-on-finding", code=1))
    assert not stopped["running"] and stopped["crashes"] == len(workdir.saved("crashes")) > 0
    assert stopped["instances"][0]["corpus"] == len(workdir.saved("queue"))

    (workdir.instance / "fuzzer_stats").write_bytes(
        b"execs_done : nan\nafl_banner : \x1b[2J\xff\nrun_time : 1e99\n"
    )
    assert "\x1b" not in status()


def test_the_live_view_fits_a_small_terminal(workdir):
    def tmux(*words):
        command = ["tmux", "-S", str(workdir.folder / "tmux"), "-f", "/dev/null", "-u", *words]
        return workdir.call(command, check=True).stdout

    tmux("new-session", "-d", "-x", "80", "-y", "24", *workdir.command())
    try:
        wait_for(lambda: re.search(r"bugs +1, from \d+ crash", tmux("capture-pane", "-p")), "the bug")
        screen = tmux("capture-pane", "-p")
    finally:
        tmux("kill-session")
    assert screen.count("frontier-fuzzer") == 1 and "Ctrl-C stops" in screen and "█" in screen


# Each prints what is offered for the words in "$@", of which the last is being typed.
_ASK = {
    "bash": 'source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _fuzzer; echo "${COMPREPLY[@]}"',
    "zsh": "compdef() { : }; _files() { : }; compadd() { shift; print -r -- ${(M)@:#$PREFIX*} }\n"
    'source ./script; words=("$@"); CURRENT=$#; PREFIX=$words[-1]; _fuzzer',
}


@pytest.mark.parametrize("shell", _ASK)
def test_completion(tmp_path, capsys, shell):
    assert main(["completion", shell]) == 0
    (tmp_path / "script").write_text(capsys.readouterr().out)

    def offered(line):
        command = [shell, "-c", _ASK[shell], shell, *line.split(" ")]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout.split()

    assert offered("fuzzer sta") == ["status"]
    assert offered("fuzzer -i seeds --stop") == ["--stop-on-crash", "--stop-when-idle"]
    assert offered("fuzzer status out --j") == ["--json"]
    assert offered("fuzzer rest run --spe") == ["--spec"]
    assert offered("fuzzer completion ") == ["bash", "zsh"]
    assert "claude" in offered("fuzzer --agent ")
    assert offered("fuzzer -i sta") == offered("fuzzer -o status -- --j") == []
