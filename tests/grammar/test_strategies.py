"""The strategy loop on real, uninstrumented programs, with a mock model."""

import hashlib
import json
import pickle
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.grammar.mxml import RECORDINGS
from benchmarks.judge import corpus_files
from fuzzer.base.resources import shipped
from fuzzer.base.sandbox import Sandbox
from fuzzer.cli import main
from fuzzer.findings.build import Build
from fuzzer.grammar import generate
from fuzzer.grammar.load import load
from fuzzer.grammar.strategies.checks import Check, Refused, draw_inputs
from fuzzer.grammar.strategies.recipes import GRAMMARS, build_recipe, recipe_sources
from fuzzer.grammar.strategies.result_cache import ResultCache
from fuzzer.grammar.strategies.store import Entry
from fuzzer.grammar.strategies.tuning import compare_prompt_sets, tuned_budgets
from fuzzer.grammar.strategies.verdicts import Run, Status, run_inputs
from fuzzer.target.command import Target
from tests.bridge.mock_model import MockModel
from tests.grammar.support import compile_with, write

PARSER = r"""
#include <stdio.h>
#include <stdlib.h>
int main(void) {
  int first = getchar();
  if (first == '!') abort();
  if (first == '?') return 2;
  if (first == '(') return 0;
  if (first == ' ') return fputs("leading space\n", stderr), 3;
  fprintf(stderr, first > 127 ? "bad byte %d\n" : "unexpected '%c'\n", first);
  return 1;
}
"""
GOOD = """from hypothesis import strategies as st
well_formed = st.integers(0, 10**6).map("({})".format)
def near_miss(): return st.sampled_from([" ()", ")", "x", "!"])
hostile = st.binary().map(b"\\xff".__add__)
"""
POOR = """from hypothesis import strategies as st
well_formed = near_miss = hostile = st.integers().map("x{}".format)
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return compile_with("cc", tmp_path_factory.mktemp("parser"), PARSER, "-g")


@pytest.fixture
def loop(program, tmp_path, monkeypatch, capsys):
    grammar = write(tmp_path, "g.json", '{"<start>": ["()", "(<start>)"]}')

    def run(mock, out, *flags, code=0):
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", mock.environ("mini", tmp_path))
            words = ["-o", tmp_path / out, "--grammar", grammar, "-n", 20, "--json", *flags, "--", program]
            status = main(["grammar", "loop", *map(str, words)])
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed.err if code else json.loads(printed.out)

    return run


def test_verdicts_are_a_pure_function_of_picklable_values(program):
    build = pickle.loads(pickle.dumps(Build(Target((str(program),)), 1000)))
    runs = run_inputs(build, [b"(", b" ", b"x", b"?", b"!", b"y", b"!!"])
    assert [run.status for run in runs[:5]] == list(Status)[:5]
    assert runs[2].diagnostic == runs[5].diagnostic == "unexpected"
    assert runs[4].bug == runs[6].bug != ""
    assert pickle.loads(pickle.dumps(runs[3:])) == run_inputs(build, [b"?", b"!", b"y", b"!!"])


@pytest.mark.parametrize(
    ("source", "check", "cause"),
    [
        ("def (", Check.SYNTAX, "line 1"),
        (GOOD + "import os.path", Check.IMPORTS, "line 5 imports os.path"),
        ("well_formed = 1", Check.INTERFACE, "near_miss, hostile"),
        (GOOD + "hostile = st.integers()", Check.INTERFACE, "must yield bytes or str"),
        (GOOD + "print('noise')\nhostile = st.just(0).map(lambda n: 1 / n)", Check.SMOKE_RUN, "line 6"),
    ],
)
def test_checks(source, check, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        draw_inputs(source.encode(), 10, 1, Sandbox())
    assert refusal.value.check is check


def test_a_strategy_does_not_see_the_users_files(tmp_path):
    private = write(tmp_path, "private", "text")
    with pytest.raises(Refused, match="FileNotFoundError"):
        draw_inputs(f"{GOOD}import codecs\ncodecs.open({str(private)!r})".encode(), 10, 1, Sandbox())


def test_repair_feedback_resume_rewind_and_replay(loop, tmp_path):
    with MockModel({"strategy.py": GOOD}, script=[{"strategy.py": "import socket"}]) as mock:
        first = loop(mock, "out", "--iterations", 1)
        assert "imports socket" in mock.requests[-1].text
        summary = first["iterations"][0]["summary"]
        assert set(summary["diagnostics"]) == {"unexpected", "leading space", "bad byte"}
        assert summary["mix"]["well_formed"] == {"count": 12, "accepted": 12}
        assert [path.read_bytes() for path in tmp_path.glob("out/crashes/*/*")] == [b"!"]
        kept = {path.read_bytes() for path in tmp_path.glob("out/inputs/*")}
        assert b"\xff" in kept and b"!" not in kept

        both = loop(mock, "out", "--iterations", 2)
        assert both["iterations"][0] == first["iterations"][0]
        assert "x leading space" in mock.requests[-1].text and GOOD in mock.requests[-1].text

        asked = len(mock.requests)
        replay = ["--agent", "replay", "--recordings", tmp_path / "out"]
        assert "iteration 3 got no strategy" in loop(mock, "again", "--iterations", 3, *replay, code=1)
        assert len(mock.requests) == asked
        for name in ("001/results.jsonl", "002/results.jsonl"):
            assert len({(tmp_path / out / "iterations" / name).read_text() for out in ("out", "again")}) == 1

        mock.answer = {"strategy.py": POOR}
        assert (
            loop(mock, "out", "--iterations", 2, "--from", 2)["iterations"][1]["summary"]["acceptance"] == 0
        )
        assert (tmp_path / "out/superseded/1/002/strategy.py").read_text() == GOOD


def test_an_ensemble_and_prompt_sets_are_ranked_and_the_winner_is_reused(loop, tmp_path):
    def answer(text):
        clever = mock.requests[-1].body["model"] == "clever" and "Be thorough." in text
        return {"strategy.py": GOOD if clever else POOR}

    cache = ["--iterations", 1, "--strategy-cache", tmp_path / "cache"]
    sets = ["--prompt-set", "default", "--prompt-set", write(tmp_path, "mine.md", "Be thorough.")]
    with MockModel(answer) as mock:
        result = loop(mock, "out", "--ensemble", "dull", "--ensemble", "clever", *sets, *cache)
        assert result["iterations"][0]["origin"] == "clever, prompt set mine"
        assert result["ab_test"]["pairs"] == 2 and result["ab_test"]["better"] is None
        asked = len(mock.requests)
        assert loop(mock, "reuse", *cache)["iterations"][0]["origin"] == "the strategy cache"
        assert len(mock.requests) == asked

        (entry,) = (tmp_path / "cache").iterdir()
        entry.write_text(json.dumps(json.loads(entry.read_text()) | {"strategy": POOR}))
        assert loop(mock, "stale", *cache)["iterations"][0]["origin"] == "the agent"


def test_examples_and_self_tuning(loop):
    with MockModel({"strategy.py": POOR}, script=[{"strategy.py": GOOD}]) as mock:
        result = loop(mock, "out", "--iterations", 3, "--examples", 1, "--self-tune")
    assert GOOD in mock.requests[-1].text and POOR in mock.requests[-1].text
    assert [one["asked_inputs"] for one in result["iterations"]] == [20, 30, 20]


def test_budgets_stay_in_range():
    summary = SimpleNamespace(
        inputs=400, diagnostics=dict.fromkeys("ab", SimpleNamespace(count=1)), failures={}
    )
    last = SimpleNamespace(summary=summary, asked_inputs=400, allowed_attempts=6, entries=[Entry(attempts=6)])
    assert tuned_budgets(last, 100) == (400, 6)


def test_the_significance_test():
    def history(differences):
        pairs = ([Entry(prompt_set="a", score=9 + d), Entry(prompt_set="b", score=9)] for d in differences)
        return [SimpleNamespace(entries=entries) for entries in pairs]

    clear = compare_prompt_sets(history([1, 2, 3, 1, 2, 3]), ["a", "b"])
    assert clear.better == "a" and clear.p_value == pytest.approx(2 / 64)
    assert compare_prompt_sets(history([1, -2, 3, -1, 2, -1]), ["a", "b"]).better is None


def test_the_result_cache_is_keyed_by_target_and_input(tmp_path):
    asked = []

    def runner(build, inputs):
        asked.append(inputs)
        return [Run(Status.CRASH if data == b"!" else Status.REJECTED, data.decode()) for data in inputs]

    build = Build(Target((str(write(tmp_path, "program", "one")),)), 1000)
    ResultCache(tmp_path, runner)(build, [b"a", b"!"])
    assert [run.message for run in ResultCache(tmp_path, runner)(build, [b"b", b"a", b"!"])] == [
        "b",
        "a",
        "!",
    ]
    write(tmp_path, "program", "two")
    ResultCache(tmp_path, runner)(build, [b"a"])
    assert asked == [[b"a", b"!"], [b"b", b"!"], [b"a"]]


def test_a_target_with_no_verdicts_is_refused_before_the_model_is_asked(tmp_path, capsys):
    flags = ["-o", str(tmp_path), "--agent", "inbox", "--grammar", "dns", "--", "sh", "-c", "exit 7"]
    assert main(["grammar", "loop", *flags]) == 2
    assert "exit code 7" in capsys.readouterr().err
    assert not (tmp_path / "inbox").exists()


@pytest.mark.parametrize("name", ["mxml", "http"])
def test_a_shipped_parser_accepts_its_grammar_and_rejects_noise(name):
    program = build_recipe(name, print)
    assert b"__asan_init" in program.read_bytes()
    runs = run_inputs(Build(Target((str(program), "@@")), 1000), generate(GRAMMARS[name], 20, seed=1))
    assert sum(run.accepted for run in runs) >= 5
    noise = subprocess.run([program], input=b"\x01 noise", capture_output=True)
    assert noise.returncode == 1 and noise.stderr


def test_the_benchmarks_recordings_still_fit_the_xml_grammar():
    digest = hashlib.sha256(load([Path("xml")]).text.encode()).hexdigest()[:8]
    keys = [json.loads(path.read_text().partition("\n")[0])["key"] for path in corpus_files(RECORDINGS)]
    assert keys == [f"{number}-{digest}" for number in (1, 2, 3)]


@pytest.mark.parametrize("name", GRAMMARS)
def test_every_target_has_a_recipe_that_can_be_read(name):
    assert Path(shipped("targets"), name, "recipe.sh").read_bytes() in recipe_sources(name)
