"""The native core under ASan and UBSan: the property tests, and real campaigns, in a copy of the tree."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = int(os.environ.get("FUZZER_TEST_ROUNDS", "1"))
FLAGS = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"
_COPIED = ("fuzzer", "native", "instrumentation", "tests/native")
# The fuzzer starts with the sanitizer's runtime preloaded. Its targets get a harmless library in its place.
_WITHOUT_PRELOAD = ("--preload", "libm.so.6")


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    tree = tmp_path_factory.mktemp("sanitized")
    for name in _COPIED:
        shutil.copytree(ROOT / name, tree / name, ignore=shutil.ignore_patterns("_native*"))
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tree)
    subprocess.run(
        [sys.executable, "setup.py", "-q", "build_ext", "--inplace"],
        cwd=tree,
        env={**os.environ, "CC": "gcc", "FUZZER_NATIVE_FLAGS": FLAGS},
        check=True,
    )
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    variables = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONPATH": str(tree)}

    def python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=tree, env=os.environ | variables, capture_output=True, text=True)

    return python


def test_the_core_is_clean_under_the_sanitizers(sanitized, tmp_path):
    # One test, so that only one of pytest's workers builds the copy.
    overrun = "from fuzzer.target.native import *; lib.ff_path_hash(ffi.new('uint8_t[]', 1024), 2048)"
    assert "heap-buffer-overflow" in sanitized("-c", overrun).stderr

    tests = ("tests/native/test_havoc.py", "tests/native/test_coverage.py")
    done = sanitized("-m", "pytest", "-q", "-s", "--assert=plain", *tests)
    assert done.returncode == 0, done.stdout + done.stderr

    # Between them, these reach operand patches, descent, repair and trimming.
    (tmp_path / "seed").write_bytes(b"hello")
    for puzzle in ("operand_checksum", "operand_distance", "operand_keywords", "operand_length"):
        program, source = tmp_path / puzzle, ROOT / f"targets/puzzles/{puzzle}.c"
        compiler = Path(sys.executable).with_name("fuzzer-cc")
        subprocess.run([compiler, "-O1", "-fsanitize=fuzzer", source, "-o", program], check=True)
        flags = ("-i", tmp_path / "seed", "-o", tmp_path / f"{puzzle}.out", "-s", 1, "-E", 30000 * ROUNDS)
        done = sanitized("-m", "fuzzer", *_WITHOUT_PRELOAD, *flags, "--", program)
        assert done.returncode == 0 and "Sanitizer" not in done.stderr, done.stderr
