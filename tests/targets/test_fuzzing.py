"""A real library, built by its recipe with fuzzer-cc, is fuzzed, and llvm-cov agrees that coverage grew."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.builds import ROOT, Kind, build
from benchmarks.judge import corpus_files, measure

SEEDS = ROOT / "seeds" / "cjson"


@pytest.fixture(scope="module")
def cjson(tmp_path_factory):
    out = tmp_path_factory.mktemp("cjson")
    compiler = Path(sys.executable).with_name("fuzzer-cc")
    subprocess.run([ROOT / "targets" / "build", "cjson", out], env=os.environ | {"CC": compiler}, check=True)
    return out


@pytest.mark.parametrize(("target", "executions"), [(["harness"], 50_000), (["program", "@@"], 4000)])
def test_coverage_grows(cjson, target, executions, tmp_path):
    command = [
        sys.executable,
        "-m",
        "fuzzer",
        "-i",
        SEEDS,
        "-o",
        tmp_path / "out",
        "-s",
        "1",
        "-E",
        str(executions),
    ]
    done = subprocess.run([*command, "--", cjson / target[0], *target[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    judge, program = build("cjson", Kind.JUDGE), target[0] == "program"
    before = measure(judge, corpus_files(SEEDS), program=program)
    after = measure(judge, corpus_files(tmp_path / "out" / "default" / "queue"), program=program)
    assert after.branches > 1.3 * before.branches
