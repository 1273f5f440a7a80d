"""The benchmark's judge, its care for the peers, its arithmetic, and resuming."""

import subprocess
import sys
import threading

import pytest

from benchmarks import ablations, fuzzers, report
from benchmarks.builds import ROOT, Kind
from benchmarks.judge import measure
from benchmarks.trials import Result
from fuzzer.base.errors import UsageError
from fuzzer.engine.ablation import Technique

LIBRARY = """
#include <stdlib.h>
int classify(int first) {
  if (first == 'C') abort();
  if (first == 'H') for (volatile int forever = 1; forever;) {}
  if (first == 'a') return 1;
  return 0;
}
"""
HARNESS = """
int classify(int first);
int LLVMFuzzerTestOneInput(const unsigned char *data, unsigned long size) {
  if (size) classify(data[0]);
  return 0;
}
"""


def compile_harness(folder, *flags):
    (folder / "src").mkdir()
    (folder / "src" / "library.c").write_text(LIBRARY)
    (folder / "harness.c").write_text(HARNESS)
    subprocess.run(
        ["clang-14", *flags, "src/library.c", "harness.c", "-o", "harness"], cwd=folder, check=True
    )


def inputs(folder, *contents):
    folder.mkdir(exist_ok=True)
    for content in contents:
        (folder / content).write_text(content)
    return [folder / content for content in contents]


def test_the_judge_counts_the_library_alone_and_survives_crashes_and_hangs(tmp_path):
    compile_harness(tmp_path, "-fprofile-instr-generate", "-fcoverage-mapping", ROOT / "benchmarks/replay.c")
    assert measure(tmp_path, []).branches == 0
    assert measure(tmp_path, inputs(tmp_path / "in", "b")).branches == 3
    found = measure(tmp_path, inputs(tmp_path / "in", "a", "Crash", "Hang", "b", "Crash again"))
    assert (found.branches, found.total_branches, found.inputs, found.failed_inputs) == (4, 8, 5, 3)


def test_libfuzzer_goes_on_after_a_crash(tmp_path):
    compile_harness(tmp_path, "-fsanitize=fuzzer")
    [seed] = inputs(tmp_path / "in", "B")
    folders, mode = {Kind.LIBFUZZER: tmp_path}, fuzzers.Mode.HARNESS
    quiet = fuzzers.Fuzzer("libfuzzer", Kind.LIBFUZZER, ("-symbolize=0",))
    outcome = fuzzers.fuzz(fuzzers.Run(quiet, mode, folders, seed.parent, tmp_path, 3, 1, threading.Event()))
    assert outcome.restarts > 0 and outcome.executions > 0
    assert outcome.found_s[seed] == 0


def result(target, fuzzer, branches, fingerprint="new", finished=2.0):
    counts = {
        "executions": 600 * branches,
        "restarts": 0,
        "inputs": 1,
        "failed_inputs": 0,
        "total_branches": 999,
        "lines": 1,
    }
    return Result(
        target, "harness", fuzzer, 1, 60, fingerprint, finished, 1.0, branches=branches, curve=[], **counts
    )


def test_the_report_compares_medians_with_each_targets_best_peer():
    trials = {
        ("a", "ours"): [198, 199, 200, 201, 900],
        ("a", "aflpp"): [98, 99, 100, 101, 102],
        ("a", "libfuzzer"): [50],
        ("b", "ours"): [80],
        ("b", "aflpp"): [5],
        ("b", "libfuzzer"): [10],
    }
    results = [result(*cell, branches) for cell, values in trials.items() for branches in values]
    text = report.markdown([*results, result("b", "ours", 1, fingerprint="old", finished=1.0)])
    assert "| a | 200 (198 to 900; n=5) |" in text
    assert "| a | aflpp | 2.000 | 0.008 |" in text  # 2 of the 252 ways to split ten trials
    assert "| b | libfuzzer | 8.000 |" in text
    assert "| geometric mean |  | **4.000** |" in text


def test_a_variant_is_an_environment_then_flags():
    variant = fuzzers.parse_variant("short=A=1 B='x y' -G 64 -x C=d")
    assert variant.environment == (("A", "1"), ("B", "x y"))
    assert variant.flags == ("-G", "64", "-x", "C=d")


@pytest.mark.parametrize("text", ["-G 64", "ours=-G 64", "../up=-G 64", "open='"])
def test_a_bad_variant_is_refused(text):
    with pytest.raises(UsageError):
        fuzzers.parse_variant(text)


def test_an_ablation_tells_each_techniques_effect_from_the_others():
    def figure(level, off):
        # Two techniques that help only together must not pass for a third.
        together = Technique.FRONTIER not in off and Technique.DESCENT not in off
        return level * (1 if Technique.CHECKSUMS in off else 1.5) * (1.21 if together else 1)

    groups = [[(off, figure(level, off)) for off in ablations.design()] for level in (100, 7000)]
    gains = dict(zip(Technique, ablations.effects(groups)[0], strict=True))
    expected = {Technique.CHECKSUMS: 0.5, Technique.FRONTIER: 0.1, Technique.DESCENT: 0.1}
    assert gains == pytest.approx(dict.fromkeys(Technique, 0) | expected, abs=1e-9)


def test_a_benchmark_writes_its_report_and_resumes(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--targets", "cjson", "--fuzzers", "libfuzzer"]
    command += ["--seconds", "1", "--results", tmp_path]
    for count, expected in (("1", "1 of 1 trials to run"), ("2", "1 of 2 trials to run")):
        done = subprocess.run([*command, "--trials", count], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0 and expected in done.stderr, done.stderr
    assert "n=2" in (tmp_path / "1s" / "report.md").read_text()
    assert (tmp_path / "1s" / "coverage.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_trial_is_named_and_the_others_still_run(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--targets", "cjson", "--modes", "harness", "--fuzzers"]
    command += ["--variant", "broken=--no-such-flag", "--variant", "sound=", "--trials", "1"]
    command += ["--seconds", "2", "--results", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "--no-such-flag" in done.stderr, done.stderr
    assert "from: cjson harness, broken #1." in done.stderr.splitlines()[-1]
    assert "| target | sound |" in (tmp_path / "2s" / "report.md").read_text()
