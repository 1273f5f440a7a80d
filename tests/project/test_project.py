"""Many harnesses as one campaign."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.engine.settings import Settings
from fuzzer.project.harnesses import Program, find_programs, settings_for
from fuzzer.project.scheduler import workers_for_each
from fuzzer.target.command import Target
from tests.agents.test_mutator import SEALED
from tests.bridge.mock_model import MockModel, clean_environ, own_network
from tests.engine.support import wait_for
from tests.quality.support import PUZZLES, build, fuzzer, harness

SHARED_BUG = """__attribute__((noinline)) static void store(int *where) {
  if (where != (int *)1) *(volatile int *)where = 1; }
void parse(const uint8_t *data, size_t size) { if (size && *data == 'X') store(0); }"""
FLAT = harness("if (size && *data == 'a') puts(\"a\");")
# Each depth is new code, and takes some milliseconds to reach.
ENDLESS = harness(
    "usleep(300);"
    + "".join(
        f'if (size <= {n % 4} || (uint8_t)(data[{n % 4}] * 7 + size) == {n // 4}) puts("{n}");'
        for n in range(1000)
    )
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


def project(folder, *flags, code=0, env=None):
    done = fuzzer(folder.parent, "project", "bin", "-o", "out", "--json", *flags, env=env)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def test_one_bug_in_two_harnesses_is_one_and_a_broken_harness_is_named(folder):
    (library := folder.parent / "library.c").write_text(
        "#include <stddef.h>\n#include <stdint.h>\n" + SHARED_BUG
    )
    for name in ("one", "two"):
        build(
            folder,
            library,
            harness('parse(data, size); puts("");', "void parse(const uint8_t *, size_t);"),
            name=name,
        )
    build(folder, FLAT + "int LLVMFuzzerInitialize(int *c, char ***v) { abort(); }", name="broken")
    build(folder, FLAT, compiler="clang-19", name="libfuzzer")
    build(folder, FLAT, name="unzipped").chmod(0o644)
    summary = project(folder, "-j", 2, "-V", 5)
    assert "chmod +x" in summary["left_out"]["unzipped"]
    assert [len(one["bugs"]) for one in summary["harnesses"].values()] == [1, 1] and len(summary["bugs"]) == 1
    assert "before it reads any input" in summary["left_out"]["broken"]
    assert "built for libFuzzer" in summary["left_out"]["libfuzzer"]
    assert subprocess.run(summary["bugs"][0]["reproduce"], shell=True, cwd=folder.parent).returncode
    assert len(json.loads(fuzzer(folder.parent, "triage", "out", "--quick", "--json").stdout)["bugs"]) == 1
    status = json.loads(fuzzer(folder.parent, "status", "out", "--json").stdout)
    assert [one["name"] for one in status["instances"]] == ["one", "two"]
    resumed = project(folder, "-j", 2, "-V", 4, "--fail-on-finding", code=1)
    assert [bug["key"] for bug in resumed["bugs"]] == [summary["bugs"][0]["key"]]


def test_a_harness_that_was_left_out_fails_the_run_on_request(folder):
    build(folder, FLAT, name="good")
    build(folder, FLAT, name="bad")
    (folder / "bad.options").write_text("[libfuzzer]\nmax_len = many\n")
    assert "max_len" in project(folder, "-V", 2, "--fail-on-finding", code=1)["left_out"]["bad"]
    (folder / "good").unlink()
    done = fuzzer(folder.parent, "project", "bin", "-o", "out")
    assert done.returncode == 2 and "no harness could start" in done.stderr


def test_time_goes_to_the_harness_that_is_finding_and_none_starves(folder):
    build(folder, ENDLESS, flags=["-O0", "-fsanitize=fuzzer"], name="deep")
    for name in ("flat1", "flat2"):
        build(folder, FLAT, name=name)
    ran = project(folder, "-V", 18, "-s", 1)["harnesses"]
    assert ran["deep"]["seconds"] > max(ran["flat1"]["seconds"], ran["flat2"]["seconds"])
    assert min(one["executions"] for one in ran.values()) > 1000
    assert sum(one["seconds"] for one in ran.values()) < 19


def test_a_harness_joins_a_running_project_and_ctrl_c_stops_all(folder):
    build(folder, FLAT, name="first")
    command = [sys.executable, "-m", "fuzzer", "project", "bin", "-o", "out", "--json", "-V", "120"]
    with subprocess.Popen(command, cwd=folder.parent, stdout=subprocess.PIPE) as running:
        wait_for((folder.parent / "out/first/fuzzer_stats").exists, "the first harness")
        assert "another project" in fuzzer(folder.parent, "project", "bin", "-o", "out").stderr
        build(folder, "int main(void) { if (getchar() == 'X') abort(); }", flags=["-O1"], name="tool")
        (folder / "fuzzer.toml").write_text('[programs.late]\ncommand = "tool"\n')
        wait_for(lambda: list(folder.parent.glob("out/late/crashes/id*")), "the new program's crash")
        running.send_signal(signal.SIGINT)
        summary = json.loads(running.communicate()[0])
    assert (summary["stopped"], list(summary["harnesses"])) == ("stopped by SIGINT", ["first", "late"])


def test_a_wanted_line_takes_the_time_from_harnesses_that_cannot_reach_it(folder):
    build(folder, FLAT, name="near")
    build(folder, ENDLESS, flags=["-O0", "-fsanitize=fuzzer"], name="far")
    summary = project(folder, "-V", 10, "--reach", "near0.c:8")
    assert [line["state"] for line in summary["wanted_lines"]] == ["reached"]
    assert summary["harnesses"]["near"]["seconds"] > summary["harnesses"]["far"]["seconds"]


@own_network
def test_harnesses_share_one_agent_and_a_branch_is_asked_about_once(folder):
    for name in ("one", "two"):
        build(folder, PUZZLES / "agent_sealed.c", name=name)
    with MockModel({"mutator.c": SEALED}) as mock:
        summary = project(
            folder, "-j", 2, "-V", 60, "--stop-on-crash", "--agent", env=mock.environ("mini", folder)
        )
    assert [request["state"] for request in summary["requests"]].count("accepted") == 1 and summary["bugs"]


@own_network
def test_a_project_runs_on_ray_with_more_harnesses_than_cores(folder):
    for name in ("one", "two", "three"):
        build(folder, harness(f"if (size > 1 && data[0] == '{name[1]}') abort();"), name=name)
    summary = project(folder, "--ray", "local", "-j", 1, "-V", 25, env=clean_environ(folder.parent))
    assert len(summary["bugs"]) == 3 and not summary["left_out"]


def settings(folder, scratch, notes=None):
    scratch.mkdir()
    shared = Settings(Target(()), folder)
    return settings_for(
        "h", Program(command=["./h"]), folder, shared, scratch, (notes if notes is not None else []).append
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_files_beside_a_harness_are_its_settings(folder, encoding):
    options = "[libfuzzer]\n  max_len=99 # short\ntimeout = 3\nonly_ascii=1\nclose_fd_mask=3\n"
    options += "dict=x.dict\n[asan]\nredzone=64\n"
    (folder / "h.options").write_text(options, encoding, newline="\r\n")
    with zipfile.ZipFile(folder / "h_seed_corpus.zip", "w") as archive:
        for name in ("../../escape", "/a/seed", "b/seed"):
            archive.writestr(name, name * 50)
    notes = []
    found = settings(folder, folder.parent / "scratch", notes)
    assert (found.max_input, found.timeout_ms, found.dictionaries) == (99, 3000, (str(folder / "x.dict"),))
    assert found.target.sanitizer_options == (("ASAN_OPTIONS", "redzone=64"),)
    assert notes == ["h.options: [libfuzzer] only_ascii has no effect here"]
    assert sorted(os.listdir(found.inputs)) == ["0-escape", "1-seed", "2-seed"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[programs.a]\ncomand = "./a"', "programs.a.comand: unknown; use command"),
        ('[program.a]\ncommand = "./a"', r"program: unknown; use \[programs.NAME\]"),
        ('[programs.a]\ncommand = "./a \'b"', "command: No closing quotation"),
        ('[programs.a]\ncommand = "./a"\ntimeout_ms = "1s"', "timeout_ms: Input should be a valid integer"),
        ('[programs.a]\ncommand = "./a < @@"', "not run by a shell"),
        ('[programs."../a"]\ncommand = "./a"', "cannot name a program"),
        ("[programs.a]\ncommand = ./a", "not valid TOML: .*line 2"),
    ],
)
def test_a_mistake_in_the_project_file_is_named(folder, text, cause):
    (folder / "fuzzer.toml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        find_programs(folder, print)


def test_no_core_is_left_over():
    for cores in range(1, 40):
        for harnesses in range(1, 40):
            workers = workers_for_each(cores, harnesses)
            assert cores % workers == 0 and workers * harnesses >= cores
