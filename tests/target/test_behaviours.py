"""Targets that misbehave are fuzzed all the same, however they take their input."""

import os
import signal
import time

import psutil
import pytest

from tests.engine.support import KINDS, STYLES, wait_for


def reproduces(workdir, command):
    return workdir.call(command, shell=True).returncode in (-signal.SIGABRT, 128 + signal.SIGABRT)


@pytest.mark.parametrize("style", [style for style in STYLES if style != "asan"])
def test_closing_forking_wandering_deleting_and_flooding(workdir, style):
    workdir.behaviours(
        "floods deletes wanders closes forks", **{"EXTENSION": ".png"} if style == "extension" else {}
    )
    summary = workdir.find_crash(style=style)
    assert workdir.saved("crashes")[0].startswith(b"BUG!")
    assert not summary["hangs"] and not summary["unconfirmed"]
    workdir.behaviours("")
    assert reproduces(workdir, summary["bugs"][0]["reproduce"])


def test_a_loop_that_reads_standard_input_through_stdio(workdir):
    workdir.seed(longer=b"hello there", longest=b"BUG! and then some")
    assert workdir.fuzz("-E", 0, style="loop-stdin")["stability"] == 1
    assert workdir.saved("crashes") == [b"BUG! and then some"]


@pytest.mark.parametrize("style", ["harness", "forked"])
def test_processes_that_inputs_leave_do_not_pile_up(workdir, style):
    workdir.behaviours("litters harmless")
    most = 0
    with workdir.running(workdir.command("-E", 1500, style=style)) as campaign:

        def ended():
            nonlocal most
            time.sleep(0.2)
            most = max(most, sum(p.info["name"] in ("harness", "plain") for p in _live(workdir)))
            return campaign.poll() is not None

        wait_for(ended, "the campaign to end")
    assert campaign.returncode == 0
    assert 0 < most < 900


def _live(workdir):
    for process in psutil.process_iter(["name", "environ"]):
        if (process.info["environ"] or {}).get("WORKDIR") == str(workdir.folder):
            yield process


@pytest.mark.parametrize("style", KINDS)
def test_a_hang_with_every_signal_blocked(workdir, style):
    workdir.behaviours("hangs harmless")
    with workdir.campaign("-t", "300+", style=style):
        wait_for(lambda: workdir.saved("hangs"), "a hang")
    assert workdir.saved("hangs")[0].startswith(b"HANG")
    assert not workdir.saved("crashes")


@pytest.mark.parametrize("style", KINDS)
def test_threads_before_the_fork_point(workdir, style):
    workdir.behaviours("threads")
    summary = workdir.find_crash(style=style)
    assert "starts threads" in summary["said"]
    assert not summary["hangs"]


@pytest.mark.parametrize("style", KINDS)
def test_a_slow_leak_is_blamed_on_no_input(workdir, style):
    workdir.behaviours("leaks harmless")
    assert workdir.fuzz("-m", 32, "-E", 1200, style=style)["executions"] >= 1200
    assert not any(workdir.saved(kind) for kind in ("ooms", "crashes", "hangs", "unconfirmed"))


@pytest.mark.parametrize("style", KINDS)
def test_running_out_of_memory_is_its_own_finding(workdir, style):
    workdir.behaviours("hogs")
    workdir.seed(slowly=b"HOG!", at_once=b"HUGE")
    done = workdir.run("-m", 64, "-t", 20000, "-E", 0, "--fail-on-finding", style=style)
    assert done.returncode == 1, done.stderr
    assert sorted(workdir.saved("ooms")) == [b"HOG!", b"HUGE"]
    assert not workdir.saved("crashes")


@pytest.mark.parametrize("style", KINDS)
def test_unstable_edges_are_set_aside_and_shown(workdir, style):
    workdir.behaviours("unstable harmless")
    summary = workdir.fuzz("-E", 700, style=style)
    assert 0.5 < summary["stability"] < 1
    assert workdir.stats()["stability"] == f"{summary['stability']:.2%}"
    assert summary["corpus"] < 40


def test_a_crash_that_needs_earlier_inputs_is_kept_apart(workdir):
    workdir.behaviours("remembers harmless")
    done = workdir.run("-E", 20000, "--fail-on-finding")
    assert done.returncode == 1, done.stderr
    assert "earlier input" in done.stdout
    assert workdir.saved("unconfirmed") and not workdir.saved("crashes")
    history = sorted((workdir.instance / "unconfirmed/before-000000").iterdir())
    assert len(history) > 1 and history[-1].read_bytes() == workdir.saved("unconfirmed")[0]


def test_the_users_sanitizer_options_are_merged_with_ours(workdir):
    log = workdir.folder / "report"
    workdir.behaviours(
        "overreads harmless",
        ASAN_OPTIONS=f"abort_on_error=0:exitcode=0:log_path={log}",
        LSAN_OPTIONS="exitcode=0:abort_on_error=0",
    )
    (bug,) = workdir.find_crash(style="asan")["bugs"]
    assert bug["title"].startswith("heap-buffer-overflow")
    assert any("heap-buffer-overflow" in path.read_text() for path in workdir.folder.glob("report.*"))


def test_no_core_is_dumped_or_piped(workdir):
    """A limit of exactly 1 is what makes the kernel pass over a core_pattern that is a pipe."""
    workdir.behaviours("harmless")
    with workdir.running(["prlimit", "--core=unlimited", *workdir.command()]) as campaign:
        wait_for(workdir.stats, "the campaign to start")
        targets = [p for p in psutil.Process(campaign.pid).children(True) if p.name() == "harness"]
        assert {target.rlimit(psutil.RLIMIT_CORE)[0] for target in targets} == {1}


@pytest.mark.parametrize("style", KINDS)
def test_a_fork_server_that_dies_is_started_again(workdir, style):
    workdir.behaviours("harmless")
    with workdir.campaign(style=style) as campaign:
        (worker,) = psutil.Process(campaign.pid).children()
        for _ in range(3):
            (server,) = worker.children()
            os.kill(server.pid, signal.SIGKILL)
            wait_for(lambda old=server: any(p != old and p.children() for p in worker.children()), "a server")
        campaign.terminate()
        said = campaign.communicate()[1]
    assert campaign.returncode == 0 and "the fork server died" in said
    assert not any(workdir.saved(kind) for kind in ("crashes", "hangs", "unconfirmed"))


def test_a_sanitizer_build_checks_the_finds_of_a_fast_one(workdir):
    workdir.behaviours("overreads harmless")
    checker = workdir.builds.libfuzzer()
    (bug,) = workdir.find_crash("-w", checker)["bugs"]
    assert bug["reproduce"].startswith(checker)
    assert "heap-buffer-overflow" in workdir.call(bug["reproduce"], shell=True).stderr


def test_preloading_reaches_the_target_alone_and_output_can_be_shown(workdir):
    source = workdir.folder / "preload.c"
    source.write_text(
        "#define _GNU_SOURCE\n#include <errno.h>\n#include <stdio.h>\n"
        '__attribute__((constructor)) void f(void) { dprintf(1, "in %s\\n", program_invocation_short_name); }'
    )
    library = workdir.builds.make("preload.so", "-shared", "-fPIC", source, compiler="clang-19")
    workdir.seed(crash=b"BUG!")
    summary = workdir.fuzz("-E", 0, "--preload", library, "--show-output")
    assert {line for line in summary["said"].splitlines() if line.startswith("in ")} == {"in harness"}
    assert summary["bugs"][0]["reproduce"].startswith(f"LD_PRELOAD={library} ")
    assert "in harness" not in workdir.fuzz("-E", 0, "--preload", library)["said"]
