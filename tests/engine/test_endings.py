"""However a campaign ends, nothing is left behind and nothing is lost."""

import os
import re
import signal

import pytest

from benchmarks.kills import check_folder, kill_and_resume, saved
from fuzzer.base.errors import RunError
from tests.engine.support import FUZZER, assert_refused, wait_for

LEFT = {"cmdline", "crashes", "frontier.json", "fuzzer_setup", "fuzzer_stats", "hangs", "plot_data", "queue"}


@pytest.fixture
def hangups():
    """A campaign rightly ignores SIGHUP under nohup, which the tests themselves may run under."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hangups")
@pytest.mark.parametrize(
    ("style", "number", "to_group"),
    [("harness", signal.SIGINT, True), ("buffer", signal.SIGTERM, False), ("file", signal.SIGHUP, True)],
)
def test_a_signal_stops_it_in_good_order(workdir, style, number, to_group):
    workdir.behaviours("harmless")
    with workdir.campaign("-j", 2, style=style) as campaign:
        wait_for((workdir.instance / "frontier.json").exists, "the main worker to fuzz")
        (os.killpg if to_group else os.kill)(campaign.pid, number)
        summary, said = campaign.communicate()
    assert campaign.returncode == 0, said
    assert f"stopped by {number.name}" in summary
    assert set(os.listdir(workdir.instance)) == {*LEFT, "target.json", ".pending"}
    assert not os.listdir(workdir.folder / "tmp")


@pytest.mark.parametrize("style", ["harness", "buffer", "file", "forked"])
def test_kill_9_leaves_no_process_even_of_a_target_that_forks_and_hangs(workdir, style):
    workdir.behaviours("litters hangs harmless")
    workdir.seed(stuck=b"HANG and so on")
    with workdir.running(workdir.command("-t", 600000, style=style)):
        wait_for(lambda: workdir.saved("queue"), "the first seed")
    assert workdir.survivors() == []
    assert not os.listdir(workdir.folder / "tmp")


def test_a_target_behind_a_script_is_fuzzed_and_ends_with_the_fuzzer(workdir):
    script = workdir.folder / "wrapper"
    script.write_text(f'#!/bin/sh\n{workdir.builds.behaviours("plain")} "$@"\nexit $?\n')
    script.chmod(0o755)
    with workdir.running(workdir.command(style="file", program=str(script))):
        wait_for(lambda: workdir.saved("crashes") or workdir.saved("unconfirmed"), "the crash")
    assert workdir.saved("crashes") and workdir.survivors() == []


def test_kills_at_several_moments_lose_nothing(workdir, monkeypatch):
    monkeypatch.setenv("BEHAVIOURS", "null unstable")
    target = ["--", workdir.builds.behaviours("harness")]
    kept = kill_and_resume(str(workdir.seeds), workdir.folder / "out", target, [0, 0.05, 0.15, 0.3, 0.6])
    assert b"hello" in kept.values()


def test_the_check_after_a_kill_notices_a_loss(tmp_path):
    (tmp_path / "queue").mkdir()
    path = tmp_path / "queue/id:000000,x"
    path.write_bytes(b"whole")
    before = saved(tmp_path)
    path.write_bytes(b"wh")
    with pytest.raises(RunError, match="changed"):
        check_folder(tmp_path, before)


def test_a_kill_among_the_seeds_loses_none_of_them(workdir):
    workdir.behaviours("hangs")
    workdir.seed(stuck=b"HANG..", later=b"the longest runs last")
    with workdir.running(workdir.command("-t", 600000)):
        wait_for(lambda: workdir.saved("queue"), "the first seed")
    workdir.behaviours("")
    assert "reading it again" in workdir.fuzz("-E", 0, inputs="-")["said"]
    assert b"the longest runs last" in workdir.saved("queue")
    assert not (workdir.instance / ".unread_seeds").exists()


def test_resuming_keeps_everything_and_counts_the_bugs_again(workdir):
    workdir.behaviours("null")
    workdir.seed(first=b"BUG!", same=b"BUG!2", other=b"NULL", useless=b"hellp")
    first, before = workdir.fuzz("-E", 2000), saved(workdir.instance)
    assert sorted(bug["title"].split()[0] for bug in first["bugs"]) == ["abort", "null-dereference"]
    assert len(first["crashes"]) > 2

    # A crash that a killed run had saved and not yet confirmed.
    (workdir.instance / ".pending" / "00").write_bytes(b"NULL and more")
    done = workdir.run("-E", 2000, "--fail-on-finding", inputs="-")
    assert done.returncode == 1
    assert re.search(r"^2 bugs in \d+ inputs:$", done.stdout, re.M) and "fuzzer triage out" in done.stdout
    assert done.stdout.count("out/default/crashes/id:") == 2
    assert b"NULL and more" in workdir.saved("crashes")
    assert workdir.stats()["bugs"] == "2" and int(workdir.stats()["execs_done"]) >= 4000

    workdir.seed(late=b"added later")
    assert "resuming it" in workdir.fuzz("-E", 0)["said"]
    assert b"added later" in check_folder(workdir.instance, before).values()


def test_a_second_live_fuzzer_is_refused(workdir):
    workdir.behaviours("harmless dawdles")
    with workdir.campaign() as campaign:
        assert_refused(workdir.run(inputs="-"), "another fuzzer is running here", "-S NAME")
        assert campaign.poll() is None and (workdir.instance / ".scratch").is_dir()


def test_stopping_when_idle(workdir):
    workdir.behaviours("harmless")
    assert workdir.fuzz("--stop-when-idle", 0.3, "-V", 60)["stopped"] == "nothing was found for 0.3 s"


# Runs in a mount namespace of its own. "$@" is the campaign.
_FULL_DISK = """
mkdir out && mount -t tmpfs -o size=512k none out || exit 99
"$@" 2> first.err & campaign=$!
until [ -e out/default/fuzzer_stats ]; do sleep 0.05; done
cat /dev/zero > out/filler 2> /dev/null
wait $campaign; echo $? > first.code
cp -r out/default full
rm out/filler
"$1" -m fuzzer -i - -o out -E 100 "${@:8}" && cp -r out/default resumed
"""


@pytest.mark.parametrize("style", ["harness", "file"])
def test_a_full_disk(workdir, style):
    workdir.behaviours("harmless")
    command = workdir.command(style=style)
    done = workdir.call(["unshare", "--map-root-user", "--mount", "bash", "-c", _FULL_DISK, "-", *command])
    assert done.returncode == 0, done.stderr
    said = (workdir.folder / "first.err").read_text().splitlines()[-1]
    assert (workdir.folder / "first.code").read_text() == "1\n"
    assert "No space left on device" in said and "resume with -i -" in said
    full, resumed = workdir.folder / "full", workdir.folder / "resumed"
    assert not list(full.rglob(".partial*")) and not (full / ".scratch").exists()
    kept = check_folder(full, {})
    check_folder(resumed, {resumed / path.relative_to(full): data for path, data in kept.items()})
    assert b"hello" in kept.values()


def test_a_finding_that_the_output_folder_cannot_take_goes_elsewhere(workdir):
    workdir.seed(crash=b"NULL")
    workdir.behaviours("null")
    script = 'mkdir -p out/default/.pending && mount -t tmpfs -o ro none out/default/.pending && "$@"'
    done = workdir.call(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", *workdir.command()]
    )
    assert done.returncode == 1
    (rescued,) = (workdir.folder / "tmp").iterdir()
    assert str(rescued) in done.stderr and rescued.read_bytes() == b"NULL"


def test_an_ordinary_user(workdir):
    """With no capabilities, file permissions bind root as they do anyone."""
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    workdir.behaviours("protects")
    workdir.seed(secret=b"secret")
    (workdir.seeds / "secret").chmod(0)
    done = workdir.call([*drop, *workdir.command("--stop-on-crash", "-V", 60, style="file")])
    assert done.returncode == 0 and "1 bug in" in done.stdout, done.stderr
    assert "no permission to read it" in done.stderr
    (workdir.folder / "locked").mkdir(0o555)
    refused = workdir.call(
        [*drop, *FUZZER, "-i", "out", "-o", "locked/out", "--", workdir.builds.behaviours("harness")]
    )
    assert_refused(refused, "locked/out: cannot write the output folder: Permission denied")
