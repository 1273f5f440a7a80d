"""Builds of bugs.c, and the command line run in this process."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fuzzer.cli import main
from fuzzer.target.command import Target

SOURCE = Path(__file__).with_name("bugs.c")
FUZZER_CC = Path(sys.executable).with_name("fuzzer-cc")
MAIN = """
#include <stdio.h>
int LLVMFuzzerTestOneInput(const char *, size_t);
int main(int argc, char **argv) {
  static char data[4096];
  return LLVMFuzzerTestOneInput(data, fread(data, 1, sizeof data, argc > 1 ? fopen(argv[1], "rb") : stdin));
}
"""
COMPILERS = {
    "plain": [FUZZER_CC, "-fsanitize=fuzzer"],
    "asan": [FUZZER_CC, "-fsanitize=fuzzer,address"],
    "ubsan": [FUZZER_CC, "-fsanitize=fuzzer,undefined"],
    "program": [FUZZER_CC, "main.c"],
    "libfuzzer": ["clang-19", "-g", "-fsanitize=fuzzer,address"],
    "gcc": ["gcc", "-g", "-no-pie", "main.c"],
    "gcc-asan": ["gcc", "-g", "-fsanitize=address", "main.c"],
    "stripped": ["gcc", "-s", "main.c"],
    "static": ["gcc", "-static", "main.c"],
}


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """The path of bugs.c built in one of the ways in COMPILERS."""
    folder = tmp_path_factory.mktemp("odd (builds)")
    (folder / "main.c").write_text(MAIN)

    def built(name):
        if not (folder / name).exists():
            subprocess.run([*COMPILERS[name], "-O1", "-w", SOURCE, "-o", name], cwd=folder, check=True)
        return str(folder / name)

    return built


@pytest.fixture
def target(build):
    return lambda name: Target((build(name),))


@pytest.fixture(scope="session")
def line_of():
    lines = SOURCE.read_text().splitlines()
    return lambda label: next(number for number, line in enumerate(lines, 1) if f"/* {label} */" in line)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))

    def run(*words, code=0):
        capsys.readouterr()
        ended = main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert ended == code, out + err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in words and out else None)

    return run


@pytest.fixture
def folder(tmp_path):
    """Makes a folder of inputs, named as a campaign names them."""

    def make(name, *inputs):
        path = tmp_path / name
        path.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs, len(list(path.iterdir()))):
            (path / f"id:{number:06},x").write_bytes(data)
        return path

    return make


@pytest.fixture
def campaign(cli, folder):
    """Runs a real campaign into `out` that goes no further than its seeds."""

    def run(*words, seeds=(b"seed",)):
        command = [sys.executable, "-m", "fuzzer", "-i", folder("seeds", *seeds), "-o", "out", "-E", "1"]
        done = subprocess.run([*command, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run
