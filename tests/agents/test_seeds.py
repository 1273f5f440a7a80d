"""`fuzzer enrich`, with the real bridge, sandbox and compiler. Only the model's endpoint is a mock."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fuzzer.agents.generator import collect
from fuzzer.agents.generator.collect import collect_seeds
from fuzzer.base.sandbox import Sandbox
from fuzzer.cli import main
from fuzzer.corpus.dictionary import load_dictionary
from tests.bridge.mock_model import MockModel

TARGET = """
#include <stdint.h>
#include <string.h>
volatile int seen;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 5 || memcmp(data, "FORM", 4)) return 0;
  for (size_t i = 4; i < size; i++) {
    if (data[i] == 1) seen += 3;
    if (data[i] == 2) seen *= 5;
  }
  return 0;
}
"""
GOOD = {
    "seeds/deep/one.bin": b"FORM\1",
    "seeds/again": b"old",
    "generators/_shared.py": "M = b'FORM'",
    "generators/forms.py": "from _shared import M\nfor n in 1, 2: open(f'f{n}', 'wb').write(M + bytes([n]))",
    "dictionary.dict": '# words\r\nmagic="FORM"\r\n"\\x01\\"\\\\"\r\n',
}


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in {"in/a": "old", "in/sub/b": "older", "src/target.c": TARGET}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    yield
    assert contents("in") == {"a": b"old", "sub/b": b"older"}


@pytest.fixture
def enrich(tmp_path, monkeypatch, capsys):
    """Run the command against a mock. Returns its exit code and what it printed."""

    def run(mock, *words):
        with mock, monkeypatch.context() as patch:
            for name in list(os.environ):
                patch.delenv(name)
            for name, value in mock.environ("mini", tmp_path).items():
                patch.setenv(name, value)
            code = main(["enrich", "-i", "in/", "--source", "src", *words])
        return code, *capsys.readouterr()

    return run


def test_seeds_generators_and_a_dictionary_then_the_same_from_the_recording(enrich):
    mock = MockModel(GOOD)
    code, out, _ = enrich(mock, "--json")
    result = json.loads(out)
    assert code == 0 and "sub/b (5 bytes): b'older'" in mock.requests[0].text
    expected = {"a": b"old", "sub_b": b"older", "agent-deep_one.bin": b"FORM\1", "agent-f2": b"FORM\2"}
    assert contents("in.enriched") == expected
    assert result["added"] == ["in.enriched/agent-deep_one.bin", "in.enriched/agent-f2"]
    assert (result["duplicates"], result["edges_added"], result["recorded"]) == (2, None, False)
    assert load_dictionary(result["dictionary"]) == [b"FORM", b'\1"\\']
    assert Path("out/seed_enrichment/generators/forms.py").read_text() == GOOD["generators/forms.py"]

    replay = ["--agent", "replay", "--recordings", "out", "-o", "out2", "--seed-enrich-dir", "new/copy"]
    code, out, _ = enrich(MockModel(), *replay)
    assert code == 0 and contents("new/copy") == expected and "from a recording" in out
    assert "next: fuzzer -i new/copy -o out2 -x out2/seed_enrichment/dictionary.dict -- TARGET" in out


def test_a_second_run_adds_and_replaces_nothing(enrich):
    enrich(MockModel({"seeds/x": "one", "dictionary.dict": '"a"'}))
    assert enrich(MockModel({"seeds/x": "two", "dictionary.dict": '"b"\n"a"'}))[0] == 0
    assert sorted(contents("in.enriched").values()) == [b"old", b"older", b"one", b"two"]
    assert sorted(contents("out/seed_enrichment").values()) == [b'"a"\n"b"\n', b"one", b"two"]


def test_faults_go_back_to_the_agent(enrich):
    broken = GOOD | {"generators/forms.py": "1 / 0", "dictionary.dict": '"ok"\n"\\xZ1"'}
    mock = MockModel(GOOD, script=[broken])
    assert enrich(mock)[0] == 0 and b"FORM\2" in contents("in.enriched").values()
    evidence = mock.requests[1].text
    assert 'File "generators/forms.py", line 1' in evidence and "ZeroDivisionError" in evidence
    assert "\ndictionary.dict:2" in evidence


def test_the_usable_part_of_a_rejected_answer_is_kept(enrich):
    code, out, err = enrich(MockModel({"seeds/x": "new", "generators/g.py": "raise SystemExit('\\x1b[2J')"}))
    assert code == 0 and "1 new seed in in.enriched" in out
    assert "keeping the usable part" in err and "\\x1b[2J" in err and "\x1b" not in err


@pytest.mark.parametrize(
    ("answer", "reason"),
    [({"seeds/x": "old"}, "no new seed"), ({"impossible.txt": "It reads no input."}, "It reads no input.")],
)
def test_with_nothing_usable_no_corpus_is_made(enrich, answer, reason):
    code, _, err = enrich(MockModel(answer))
    assert code == 1 and reason in err and not Path("in.enriched").exists()


def test_added_edges_are_counted_and_seeds_that_add_none_go_back(enrich):
    compiler = Path(sys.executable).with_name("fuzzer-cc")
    subprocess.run([compiler, "-fsanitize=fuzzer", "src/target.c", "-o", "target"], check=True)
    mock = MockModel(GOOD, script=[{"seeds/miss": "other"}])
    code, out, _ = enrich(mock, "--json", "--", "./target")
    result = json.loads(out)
    assert code == 0 and "reach no code" in mock.requests[1].text
    assert result["edges_before"] > 0 and result["edges_added"] >= 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seed-enrich-dir", "in"], "never changed"),
        (["--seed-enrich-dir", "src/../in/more"], "never changed"),
        (["-o", "in/out"], "never changed"),
        (["--seed-enrich-dir", "."], "would become a seed"),
        (["--seed-enrich-dir", "src/target.c/x"], "not a folder"),
        (["--source", "missing"], "missing: no such folder"),
        (["-i", "missing"], "missing"),
        (["-G", "0"], "-G: '0' is not"),
        (["--", "./missing"], "missing"),
    ],
)
def test_bad_usage_costs_nothing(enrich, words, message):
    mock = MockModel(GOOD)
    code, _, err = enrich(mock, *words)
    assert code == 2 and message in err and not mock.requests and not mock.checks


def generated(script, sandboxed=True):
    return collect_seeds({"generators/g.py": script.encode()}, [], Sandbox(sandboxed), 10)


@pytest.mark.parametrize("sandboxed", [True, False])
def test_only_plain_files_of_a_fit_size_become_seeds(tmp_path, sandboxed):
    script = f"""if 1:
        import os
        print("chatter")
        os.symlink("{tmp_path}/in/a", "file"), os.symlink("{tmp_path}/in", "folder"), os.mkfifo("pipe")
        for name, size in (b"big", 11), (b"empty", 0), (b"\\xff", 10):
            open(name, "w").write("x" * size)"""
    found = generated(script, sandboxed)
    assert list(found.seeds) == [b"x" * 10] and not found.errors
    assert [line.split(":")[0] for line in found.dropped] == ["big", "empty", "file", "folder", "pipe"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("open('{}/in/a')", "FileNotFoundError"),
        ("open(__file__, 'w')", "Read-only"),
        ("import pydantic", "ModuleNotFoundError"),
        ("for n in range(9): open(str(n), 'wb').write(bytes(1 << 19))", "No space left"),
        ("pass", "wrote no file"),
    ],
)
def test_a_generator_is_confined(tmp_path, monkeypatch, script, error):
    monkeypatch.setattr(collect, "MAX_TOTAL_MB", 1)
    found = generated(script.format(tmp_path))
    assert not found.seeds and error in found.errors[0]


def test_time_and_count_are_capped(monkeypatch):
    monkeypatch.setattr(collect, "MAX_SEEDS", 3)
    found = generated("for n in '12345': open(n, 'w').write(n)")
    assert (len(found.seeds), len(found.dropped)) == (3, 2)
    monkeypatch.setattr(collect, "GENERATOR_TIMEOUT_S", 0.2)
    assert generated("while True: pass").errors == ["generators/g.py was stopped at its limit on time"]
