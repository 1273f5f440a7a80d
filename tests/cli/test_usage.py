"""A wrong path, flag or target gets one clear line and exit 2, and writes nothing."""

import shlex

import pytest

from fuzzer.cli import main
from tests.engine.support import HERE, assert_refused

REFUSALS = {
    "-i missing -o out -- {h}": "missing: cannot read the inputs",
    "-i - -o out -- {h}": "nothing to resume",
    "-i seeds -- {h}": "required: -o",
    "-i seeds -o seeds/hello -- {h}": "cannot write the output folder",
    "-i seeds -o out": "no target",
    "-i seeds -o out -- ./missing": "./missing: the target does not exist",
    "-i seeds -o out -- ./seeds": "is a folder",
    "-i seeds -o out -- seeds/hello": "not executable",
    "-i seeds -o out -- cat --bad-flag": "CC=fuzzer-cc CXX=fuzzer-c++; it said: cat",
    "-i seeds -o out -x missing -- {h}": "missing: cannot read the dictionary",
    "-i seeds -o out -x seeds/hello -- {h}": "seeds/hello:1: expected",
    "-i seeds -o out -F missing -- {h}": "missing: no such folder",
    "-i seeds -o out -w ./missing -- {h}": "./missing: the target does not exist",
    "-i seeds -o out --full ./missing -- {h}": "./missing: the target does not exist",
    "-i seeds -o out --grammar missing.g4 -- {h}": "missing.g4",
    "-i seeds -o out --preload ./missing.so -- {h}": "cannot preload it",
    "-i seeds -o out --preload seeds/hello -- {h}": "not a shared library",
    "-i seeds -o out -f seeds/hello -- {h}": "this is a seed",
    "-i seeds -o out -f missing/input -- {h}": "its folder is missing",
    "-i seeds -o out -f input -j 2 -- {h}": "cannot share one input file",
    "-i seeds -o out -e a/b -- {h}": "cannot hold a slash",
    "-i seeds -o out -S ../up -- {h}": "cannot name an instance",
    "-i seeds -o out -M a -S b -- {h}": "not allowed with",
    "-i seeds -o out -t 1s -- {h}": "'1s' is not a whole number",
    "-i seeds -o out -V -5 -- {h}": "'-5' is not a number of seconds",
    "-i seeds -o out -j 0 -- {h}": "from 1 to 1024",
    "-i seeds -o out -G 67108865 -- {h}": "from 1 to 67108864",
    "-i seeds -o out --cpu-id 60000 -- {h}": "cannot be had",
    "-i seeds -o out --stop-on-crahs -- {h}": "try --stop-on-crash",
    "-i seeds -o out -fail-on-finding -- {h}": "two dashes",
    "-i seeds -o out -p fast -- {h}": "-p is AFL++'s",
    "-i seeds -o out -c ./cmplog -- {h}": "--trace",
    "-Q -i seeds -o out -- {h}": "CC=fuzzer-cc",
    "-i seeds -o out -max_len=64 -- {h}": "use -G 64",
    "-i seeds -o out --max_total_time=9 -- {h}": "use -V 9",
    "-i seeds -o out -timeout=25 -- {h}": "use -t MILLISECONDS",
    "-i seeds -o out -jobs=4 -- {h}": "use -j 4",
    "-i seeds -o out --agent -fork=4 -- {h}": "use -j 4",
    "-i seeds -o out -only_ascii=1 -- {h}": "return -1",
    "-i seeds -o out -features_dir=x -- {h}": "looks like libFuzzer's",
    "{h} seeds": "to fuzz, write fuzzer -i SEEDS",
    "stauts out": "try status",
    "status missing": "missing: no such folder",
    "status seeds": "not a campaign's output folder",
    "completion fish": "invalid choice",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_refusals(workdir, monkeypatch, capfd, line):
    monkeypatch.chdir(workdir.folder)
    assert main(shlex.split(line.format(h=workdir.builds.behaviours("harness")))) == 2
    said = capfd.readouterr().err
    assert said.startswith("fuzzer: ") and said.count("\n") == 1
    assert REFUSALS[line] in said
    assert not (workdir.folder / "out").exists() and (workdir.seeds / "hello").read_bytes() == b"hello"


def test_a_missing_shared_library(workdir):
    builds = workdir.builds
    library = builds.make("libgone.so", "-shared", "-fPIC", "-xc", "/dev/null", compiler="clang-19")
    target = builds.make("needs", HERE / "behaviours.c", f"-L{builds.folder}", "-Wl,--no-as-needed", "-lgone")
    done = workdir.run(program=target)
    assert_refused(done, "a shared library is missing", library.rpartition("/")[2])


def test_a_target_that_exits_before_its_first_input(workdir):
    workdir.behaviours("dies-early")
    assert_refused(workdir.run(), "exits with code 3", "no licence file")
    workdir.behaviours("quits")
    assert_refused(workdir.run(style="loop-file"), "exits with code 4", "bad arguments")


def test_a_build_for_another_fuzzer_is_named_as_such(workdir):
    for engine, target in (("libFuzzer", workdir.builds.libfuzzer()), ("AFL++", workdir.builds.afl())):
        assert_refused(workdir.run(program=target), f"built for {engine}")


def test_habits_that_have_no_effect_are_pointed_out(workdir):
    workdir.behaviours("", AFL_EXIT_WHEN_DONE="1")
    (workdir.folder / "empty.dict").touch()
    said = workdir.call([*workdir.command("-E", 0, "-x", "empty.dict"), "-max_len=10"]).stderr
    assert "AFL_EXIT_WHEN_DONE is ignored; use --stop-when-idle" in said
    assert "-max_len=10 after the target is ignored; use -G 10" in said
    assert "empty.dict: the dictionary holds no tokens" in said


def test_a_harness_with_no_flag_replays(workdir):
    harness = workdir.builds.behaviours("harness")
    assert workdir.call([harness, "-rss_limit_mb=2560", "-runs=100", "seeds/hello"]).returncode == 0
    assert "Replayed 1 inputs. To fuzz" in workdir.call([harness, "seeds"]).stderr
    assert workdir.call([harness, "missing"]).returncode == 2
    workdir.seed(crash=b"BUG!")
    crashed = workdir.call([harness, "seeds"])
    assert crashed.returncode < 0 and crashed.stderr.endswith("Running: seeds/crash\n")
