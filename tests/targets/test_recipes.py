"""The recipes build real libraries whose seeds get past the front door, and refuse bad arguments."""

import os
import subprocess
from pathlib import Path

import pytest

from benchmarks.builds import ROOT, targets
from benchmarks.judge import corpus_files, measure
from fuzzer.base.resources import cache_dir

COVERAGE = "-O0 -fprofile-instr-generate -fcoverage-mapping"


def build(*arguments, cwd=None, **environment):
    return subprocess.run(
        [ROOT / "targets" / "build", *arguments],
        env=os.environ | {"CC": "clang-14", "JOBS": "1"} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def build_for_judge(name, out, **environment):
    engine = str(ROOT / "benchmarks" / "replay.c")
    done = build(name, out, CFLAGS=COVERAGE, LIB_FUZZING_ENGINE=engine, **environment)
    assert done.returncode == 0, done.stderr


def test_every_recipe_has_a_harness_seeds_and_a_row_in_the_manual():
    manual = (ROOT / "docs" / "targets.md").read_text()
    for name in targets():
        assert corpus_files(ROOT / "seeds" / name)
        assert f"| `{name}` |" in manual


@pytest.mark.parametrize("name", ["bzip2", "libpng", "stb_image"])
def test_seeds_are_valid_inputs(name, tmp_path):
    out = tmp_path / "a folder"
    build_for_judge(name, out)
    garbage = tmp_path / "garbage"
    garbage.write_bytes(b"hello, this is in no format at all")
    for program in (False, True):
        least = 1.5 * measure(out, [garbage], program=program).branches
        for seed in corpus_files(ROOT / "seeds" / name):
            found = measure(out, [seed], program=program)
            assert found.failed_inputs == 0
            assert found.branches > least


def test_checksums_stay_on_under_a_compiler_that_defines_the_fuzzing_macro(tmp_path):
    out = tmp_path / "lz4"
    build_for_judge("lz4", out, CC="afl-clang-fast", AFL_DONT_OPTIMIZE="1")
    seed = ROOT / "seeds" / "lz4" / "text.lz4"
    frame = bytearray(seed.read_bytes())
    frame[6] ^= 1  # the header's checksum
    damaged = tmp_path / "damaged"
    damaged.write_bytes(frame)
    assert measure(out, [damaged]).lines < measure(out, [seed]).lines / 2


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ([], {}, "usage:"),
        (["cjson", ""], {}, "usage:"),
        (["libpgn", "out"], {}, "'libpgn': no such target"),
        (["../targets/cjson", "out"], {}, "no such target"),
        (["cjson", "out"], {"CC": "no-such-cc"}, "'no-such-cc': no such compiler"),
    ],
)
def test_bad_usage_gets_one_line(arguments, environment, message, tmp_path):
    done = build(*arguments, cwd=tmp_path, **environment)
    assert done.returncode == 2
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_folder_of_the_users_own_is_left_alone(tmp_path):
    precious = tmp_path / "src" / "main.c"
    precious.parent.mkdir()
    precious.write_text("mine")
    assert build("cjson", tmp_path).returncode == 2
    assert precious.read_text() == "mine"


def test_a_failed_build_names_its_log_and_leaves_no_harness(tmp_path):
    done = build("bzip2", tmp_path, CFLAGS="-fno-such-flag")
    assert done.returncode == 1
    assert "-fno-such-flag" in done.stderr and str(tmp_path / "build.log") in done.stderr
    assert not (tmp_path / "harness").exists()
    assert list(Path(cache_dir(), "sources", "bzip2").glob("*.orig.tar.*"))
