"""A harness that is given libFuzzer's flags. Where it can, a test takes the right answer from libFuzzer."""

import hashlib
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.engine.support import wait_for
from tests.quality.support import PUZZLES

FAILURES = Path(__file__).with_name("failures.c")
FLAGS = (FAILURES, "-g", "-fsanitize=fuzzer,address")
FIVE_PATHS = {"0": b"----", "1": b"a", "2": b"ab", "3": b"abc", "4": b"abcd"}


@pytest.fixture
def harness(builds):
    return builds.make("failures", *FLAGS)


def sha1(data):
    return hashlib.sha1(data).hexdigest()


def artifacts(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*-*") if path.is_file()}


@pytest.mark.parametrize(
    "word", [b"aborting", b"overflow", b"leaking!", b"exiting!", b"writing!", b"too much", b"sleeping"]
)
def test_a_failure_ends_as_under_libfuzzer(workdir, harness, word):
    workdir.seed(bad=word)
    outcomes = []
    for number, program in enumerate((workdir.builds.make("theirs", *FLAGS, compiler="clang-19"), harness)):
        (found := workdir.folder / str(number)).mkdir()
        done = workdir.call([program, "seeds", "-timeout=1", "-runs=0", f"-artifact_prefix={number}/"])
        [name] = artifacts(found)
        assert f"Test unit written to {number}/{name}\n" in done.stderr
        error = re.search(r"ERROR: (\w+: [a-z -]+[a-z])", done.stderr)[1]
        outcomes.append((done.returncode, artifacts(found), error))
    assert outcomes[1] == outcomes[0]
    assert "failures.c:" in done.stderr or word == b"writing!"
    again = workdir.call([harness, "-timeout=1", "-runs=3", found / name])
    assert (again.returncode, f"ERROR: {error}" in again.stderr) == (done.returncode, True)
    if word != b"sleeping":
        assert workdir.call([harness, found / name]).returncode
    # ClusterFuzz tells bugs apart by the frames that are left when libFuzzer's are skipped.
    assert not re.search(r" in (__ff_|on_|end_report|LLVMFuzzerRunDriver)", again.stderr)


def test_it_fuzzes_into_the_first_folder_and_prints_what_tools_parse(workdir, harness):
    (corpus := workdir.folder / "corpus").mkdir()
    flags = ("-runs=20000", "-seed=1", "-max_len=6", "-only_ascii=1", "-print_final_stats=1", "-odd=1")
    done = workdir.call([harness, "--", "corpus", "seeds", *flags])
    assert done.returncode == 0, done.stderr
    finds = {path.name: path.read_bytes() for path in corpus.iterdir()}
    assert finds and all(
        name == sha1(data) and len(data) <= 6 and data.isascii() for name, data in finds.items()
    )
    assert os.listdir(workdir.seeds) == ["hello"]
    for line in (
        r"WARNING: unrecognized flag '-odd=1'",
        r"INFO: Loaded 1 modules +\(\d+ inline 8-bit counters\): \d+",
        r"INFO: seed corpus: files: 1 .* rss: \d+Mb",
        r"#2\tINITED cov: \d+ ft: \d+",
        r"#\d+\tNEW ",
        r"#20000\tDONE ",
        r"Done 20000 runs",
        r"stat::number_of_executed_units: +20000$",
        rf"stat::new_units_added: +{len(finds)}$",
    ):
        assert re.search(f"^{line}", done.stderr, re.MULTILINE), (line, done.stderr)
    assert sorted(os.listdir(workdir.folder)) == ["corpus", "seeds", "tmp"]
    assert os.listdir(workdir.folder / "tmp") == []


def test_a_search_finds_a_crash_with_no_corpus(workdir):
    program = workdir.compile(
        'HARNESS { if (n > 7 && *(uint32_t *)d == 0x7c31a9e4 && !memcmp(d + 4, "lime", 4)) abort();'
        "return 0; }"
    )
    flags = ("-max_total_time=60", "-exact_artifact_path=found", "-error_exitcode=9", "-print_final_stats=1")
    done = workdir.call([program, *flags])
    assert int(re.search(r"executed_units: +(\d+)", done.stderr)[1]) > 2
    assert (done.returncode, (workdir.folder / "found").read_bytes()[4:8]) == (9, b"lime")
    assert re.search(r"#\d+ 0x\w+ in LLVMFuzzerTestOneInput .*target.c:9", done.stderr), done.stderr


def test_a_bare_folder_is_only_replayed_and_a_missing_one_is_refused(workdir, harness):
    assert workdir.call([harness, "seeds"]).returncode == 0
    for words in (["-runs=1", "nowhere"], ["-runs=1", "-artifact_prefix=nowhere/"]):
        done = workdir.call([harness, *words])
        assert (done.returncode, '"nowhere" does not exist' in done.stderr) == (1, True)
    assert os.listdir(workdir.seeds) == ["hello"]


def test_leak_checks_can_be_turned_off(workdir, harness):
    workdir.seed(bad=b"leaking!")
    assert workdir.call([harness, "-runs=0", "-detect_leaks=0", "seeds"]).returncode == 0


def test_merge_adds_only_new_coverage_and_goes_on_past_a_crash(workdir, harness):
    workdir.seed(**FIVE_PATHS, twin=b"abcd", bad=b"aborting")
    (kept := workdir.folder / "kept").mkdir()
    (kept / "old").write_bytes(b"ab")
    done = workdir.call([harness, "-merge=1", "kept", "seeds"])
    added = {path.name: path.read_bytes() for path in kept.iterdir() if path.name != "old"}
    assert (done.returncode, added[sha1(b"abcd")]) == (0, b"abcd")
    assert not {b"ab", b"aborting"} & set(added.values())
    assert re.search(
        rf"MERGE-OUTER: {len(added)} new files with \d+ new features added; \d+ new", done.stderr
    )
    assert artifacts(workdir.folder) == {f"crash-{sha1(b'aborting')}": b"aborting"}
    assert "MERGE-OUTER: 0 new files" in workdir.call([harness, "-merge=1", "kept", "kept"]).stderr


@pytest.mark.parametrize(("flag", "result"), [("minimize", b"aborting"), ("cleanse", b"aborting       ")])
def test_a_crash_is_minimised_and_cleansed(workdir, harness, flag, result):
    workdir.seed(bad=b"aborting-secret")
    command = [harness, f"-{flag}_crash=1", "-exact_artifact_path=small"]
    assert workdir.call([*command, "seeds/bad"]).returncode == 0
    assert (workdir.folder / "small").read_bytes() == result
    done = workdir.call([*command, "seeds/hello"])
    assert (done.returncode, "did not crash" in done.stderr) == (1, True)


def test_jobs_have_logs_and_one_failure_fails_them(workdir, harness):
    workdir.seed(bad=b"aborting")
    assert workdir.call([harness, "-jobs=2", "-workers=2", "-runs=10", "seeds"]).returncode == 1
    for job in (0, 1):
        assert "Test unit written to crash-" in (workdir.folder / f"fuzz-{job}.log").read_text()


def test_fork_goes_on_past_what_it_is_told_to_ignore(workdir, harness):
    workdir.seed(bad=b"aborting", big=b"too much")
    done = workdir.call([harness, "-fork=2", "-ignore_crashes=1", "-runs=100", "seeds"])
    assert done.returncode == 0, done.stderr
    assert {name.split("-")[0] for name in artifacts(workdir.folder)} == {"crash", "oom"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_cleanly(workdir, harness, number):
    with workdir.running([harness, "-print_final_stats=1", "seeds"]) as process:
        wait_for(lambda: len(os.listdir(workdir.seeds)) > 1, "a find")
        process.send_signal(number)
        said = process.communicate()[1]
    assert (process.returncode, "stat::number_of_executed_units" in said) == (72, True)


def test_an_agent_joins_and_its_mutator_serves_the_next_run(workdir):
    harness = workdir.builds.make("cipher", PUZZLES / "agent_cipher.c", "-g", "-O1", "-fsanitize=fuzzer")
    command = [harness, "-seed=1", "-runs=2000000000", "-max_total_time=100", "seeds"]
    workdir.environment["FUZZER_AGENT"] = "inbox"
    pattern = "fuzzer-out/*/inbox/*/request.md"
    with workdir.running(command) as process:
        wait_for(lambda: any(workdir.folder.glob(pattern)), "a request")
        answer = next(workdir.folder.glob(pattern)).with_name("mutator.rs")
        shutil.copy(FAILURES.parents[1] / "agents/answers/cipher.rs", answer)
        said = process.communicate()[1]
    assert (process.returncode, "the mutator is accepted" in said) == (77, True), said
    [crash] = workdir.folder.glob("crash-*")
    crash.unlink()
    again = workdir.call(command)
    assert (again.returncode, "asking the agent" in again.stderr, crash.exists()) == (77, False, True)


def test_a_moved_harness_finds_its_engine_or_says_that_there_is_none(workdir, harness):
    shutil.copy(harness, workdir.folder / "moved")
    (workdir.folder / "fuzzer.py").write_text("raise SystemExit('not the engine')")
    workdir.environment["PATH"] = "/nowhere"
    assert "Done 4 runs" in workdir.call(["./moved", "--", "-seed=1337", "-runs=4"]).stderr
    workdir.environment["FUZZER_ENGINE"] = "/nowhere/engine"
    done = workdir.call(["./moved", "-runs=200000", "seeds"])
    assert (done.returncode, "nothing was fuzzed" in done.stderr) == (1, True)
    workdir.environment["FUZZER_ENGINE"] = str(Path(sys.executable).with_name("fuzzer-engine"))
    assert "-max_total_time" in workdir.call(["./moved", "-help=1"]).stderr


STAMPED = """
size_t LLVMFuzzerCustomMutator(uint8_t *d, size_t n, size_t most, unsigned seed) {
  return d[0] = 'h', d[1] = seed, 2;
}
HARNESS { if (n && d[0] != 'h') abort(); return 0; }
"""


def test_a_custom_mutator_is_the_only_one(workdir):
    program = workdir.compile(STAMPED)
    assert workdir.call([program, "-runs=30000", "seeds"]).returncode == 0
    assert not workdir.fuzz("-E", 30000, "--custom-mutator-only", program=program)["bugs"]
    assert workdir.find_crash(program=program)["bugs"]


def test_a_crash_that_needs_earlier_inputs_comes_with_them(workdir):
    program = workdir.compile(
        "HARNESS { static int armed; if (n == 3 && armed) abort(); armed |= n == 7; return 0; }"
    )
    done = workdir.call([program, "-max_total_time=60", "-exact_artifact_path=found"])
    assert done.returncode == 77, done.stderr
    assert workdir.call([program, "found.sequence"]).returncode == -signal.SIGABRT


def test_a_coverage_build_writes_its_profile_in_a_merge(workdir):
    program = workdir.compile("HARNESS { return n == 5 ? sink : 0; }", "-fprofile-instr-generate")
    workdir.environment["LLVM_PROFILE_FILE"] = "run.%1m.profraw"
    (workdir.folder / "empty").mkdir()
    assert workdir.call([program, "-merge=1", "-timeout=100", "empty", "seeds"]).returncode == 0
    shown = workdir.shell("llvm-profdata-19 show --function=LLVMFuzzerTestOneInput run.*.profraw").stdout
    assert re.search(r"Function count: [1-9]", shown), shown


def test_memory_that_grows_over_inputs_is_reported(workdir):
    program = workdir.compile(
        "HARNESS { static void *volatile p; p = memset(malloc(50000), 1, 50000); return 0; }"
    )
    done = workdir.call([program, "-max_total_time=60", "-rss_limit_mb=100"])
    assert (done.returncode, list(artifacts(workdir.folder))) == (71, [f"oom-{sha1(b'')}"]), done.stderr
    assert "keeps or leaks memory" in workdir.fuzz("-E", 20000, "-m", 100, program=program)["said"]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (
            "void *volatile p; int LLVMFuzzerInitialize() { p = malloc(77); p = 0; return 0; }",
            1,
        ),
        ("__attribute__((destructor)) void bye(void) { if (sink == 'h') abort(); }", 77),
    ],
)
def test_a_failure_at_exit_fails_the_run(workdir, source, code):
    program = workdir.compile(source + "HARNESS { if (n) sink = *d; return 0; }", "-fsanitize=address")
    done = workdir.call([program, "-runs=0", "seeds"])
    assert (done.returncode, "failed as it exited" in done.stderr) == (code, True), done.stderr


MEDDLING = """#include <sys/resource.h>
#include <sys/time.h>
static void tick(int number) {}
int LLVMFuzzerInitialize(int *count, char ***values) {
  close(0), close(1), signal(SIGCHLD, SIG_IGN), signal(SIGVTALRM, tick);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 9000}, {0, 9000}}, NULL);
  return setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, RLIM_INFINITY});
}
HARNESS { if (n >= 4 && !memcmp(d, "FUZZ", 4)) abort(); return 0; }
"""


def test_with_no_argument_it_fuzzes_whatever_the_harness_did_to_its_process(workdir):
    done = workdir.shell(f"timeout 60 {workdir.compile(MEDDLING)} <&-")
    assert (done.returncode, [data[:4] for data in artifacts(workdir.folder).values()]) == (77, [b"FUZZ"])


def test_hidden_seeds_run_and_reports_go_where_the_user_says(workdir, harness):
    workdir.seed(**{".bad": b"overflow"})
    (workdir.folder / "link").symlink_to("real")
    workdir.environment["ASAN_OPTIONS"] = "log_path=report"
    assert workdir.call([harness, "-runs=0", "-exact_artifact_path=link", "seeds"]).returncode == 1
    assert (workdir.folder / "real").read_bytes() == b"overflow"
    assert ["heap-buffer-overflow" in log.read_text() for log in workdir.folder.glob("report.*")] == [True]
