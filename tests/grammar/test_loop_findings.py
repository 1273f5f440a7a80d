"""The loop's baseline, its leak pass and a harness as its target, and the folder that triage reads."""

import json

import pytest

from fuzzer.cli import main
from tests.bridge.mock_model import MockModel
from tests.grammar.support import compile_with, write

GRAMMAR = '{"<start>": ["(<x>)", "[<x>]"], "<x>": ["a", "b", "!"]}'
PARSER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
void *volatile kept;
__attribute__((noinline)) void forget(void) { for (int i = 0; i < 9; i++) kept = malloc(8); }
__attribute__((noinline)) void overrun(void) { char *volatile p = malloc(1); p[1] = 0; }
int main(void) {
  char text[8] = "";
  fread(text, 1, 7, stdin);
  if (!strcmp(text, "(!)")) overrun();
  if (!strcmp(text, "[b]")) forget();
  return strlen(text) != 3;
}
"""
HARNESS = r"""
#include <stdint.h>
#include <stdlib.h>
volatile int sink;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2 || data[0] != '(') return -1;
  if (data[1] == '!') abort();
  if (data[1] == '1') sink = 1;
  return 0;
}
"""
STRATEGY = """from hypothesis import strategies as st
well_formed = st.integers(%d, 9).map("({})".format)
near_miss = st.sampled_from(["(!", "x"])
hostile = st.just(b"\\xff")
"""


@pytest.fixture
def fuzzer(capsys):
    def run(*words, code=0):
        status = main(list(map(str, words)))
        printed = capsys.readouterr()
        assert status == code, printed.err
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_the_baseline_finds_a_crash_and_a_leak_that_triage_and_report_read(fuzzer, tmp_path):
    program, out = compile_with("clang", tmp_path, PARSER, "-g", "-fsanitize=address"), tmp_path / "out"
    loop = ("grammar", "loop", "--baseline", "--grammar", write(tmp_path, "g.json", GRAMMAR), "-n", 12)
    result = fuzzer(*loop, "--iterations", 1, "-o", out, "--json", "--", program)
    summary = result["iterations"][0]["summary"]
    assert set(summary["mix"]) == {"well_formed", "near_miss", "hostile"}
    assert summary["mix"]["well_formed"] == {"count": 6, "accepted": 5}  # the leaking input keeps its verdict
    assert list(result["leaks"].values()) == ["memory-leak in forget"]
    assert [path.read_bytes() for path in out.glob("leaks/*/*")] == [b"[b]"]

    bugs = fuzzer("triage", out, "--quick", "--json")["bugs"]
    assert {bug["id"]: bug["title"] for bug in bugs} == result["failures"] | result["leaks"]
    fuzzer("report", out, "--quick", "-o", tmp_path / "page.html")
    assert "in overrun" in (tmp_path / "page.html").read_text()

    saved = sorted(out.glob("loop/*/id:*"))
    fuzzer(*loop, "--iterations", 1, "-o", out, "--", program)
    assert sorted(out.glob("loop/*/id:*")) == saved
    quick = fuzzer(*loop, "--iterations", 1, "-o", tmp_path / "quick", "--no-leaks", "--json", "--", program)
    assert quick["leaks"] == {} and quick["failures"] == result["failures"]


def test_the_programs_name_is_no_shell_code_in_fuzzer_stats(fuzzer, tmp_path):
    program = tmp_path / 'a"$(b)`c`;'
    program.symlink_to(compile_with("clang", tmp_path, "int main(void) { return 0; }"))
    loop = ("grammar", "loop", "--baseline", "--grammar", write(tmp_path, "g.json", GRAMMAR), "-n", 4)
    fuzzer(*loop, "--iterations", 1, "-o", tmp_path / "out", "--", program)
    assert "afl_banner        : a___b__c__\n" in (tmp_path / "out/loop/fuzzer_stats").read_text()


def test_the_baseline_takes_no_setting_for_a_model(fuzzer, tmp_path):
    assert "asks no model" in fuzzer(
        "grammar", "loop", "-o", tmp_path, "--baseline", "--ensemble", "m", code=2
    )


def test_a_harness_is_judged_by_its_rejections_and_edges(fuzzer, tmp_path, monkeypatch):
    program, out = compile_with("fuzzer-cc", tmp_path, HARNESS, "-g", "-fsanitize=fuzzer"), tmp_path / "out"
    loop = ("grammar", "loop", "--grammar", write(tmp_path, "g.json", GRAMMAR), "-n", 20, "-o", out, "--json")
    fuzzer(*loop, "--baseline", "--iterations", 1, "--", program)
    with MockModel({"strategy.py": STRATEGY % 1}, script=[{"strategy.py": STRATEGY % 2}]) as mock:
        monkeypatch.setattr("os.environ", mock.environ("mini", tmp_path))
        result = fuzzer(*loop, "--iterations", 3, "--screen", 1, "--", program)
    _, narrow, wide = (iteration["summary"] for iteration in result["iterations"])
    assert narrow["statuses"] == {"accepted": 8, "rejected": 2, "crash": 1}
    assert narrow["edges"] < wide["edges"] and narrow["score"] < wide["score"]
    assert f"took {narrow['edges']} edges" in mock.requests[-1].text
    assert result["iterations"][2]["entries"][0]["score"] < wide["score"]  # it was screened on one input
    bugs = fuzzer("triage", out, "--quick", "--json")["bugs"]
    assert [bug["id"] for bug in bugs] == list(result["failures"])


def test_failures_outside_the_winning_strategy_are_kept(fuzzer, tmp_path, monkeypatch):
    program, out = compile_with("fuzzer-cc", tmp_path, HARNESS, "-g", "-fsanitize=fuzzer"), tmp_path / "out"
    loop = ("grammar", "loop", "--iterations", 1, "-n", 20, "--grammar")
    always = write(tmp_path, "always.json", '{"<start>": ["(!"]}')
    assert "abort in" in fuzzer(
        *loop, always, "--baseline", "-o", tmp_path / "refused", "--", program, code=2
    )
    assert len(fuzzer("triage", tmp_path / "refused", "--quick", "--json")["bugs"]) == 1

    loop += (write(tmp_path, "g.json", GRAMMAR), "-o", out)
    with MockModel({"strategy.py": STRATEGY.replace('"(!"', '"(?"') % 1}) as mock:
        monkeypatch.setattr("os.environ", mock.environ("mini", tmp_path))
        result = fuzzer(*loop, "--json", "--", program)
        assert result["iterations"][0]["summary"]["failures"] == {}
        bugs = fuzzer("triage", out, "--quick", "--json")["bugs"]
        assert len(bugs) == 1 and [bugs[0]["id"]] == list(result["failures"])
        resumed = fuzzer(*loop, "--", "true")
    assert all(
        text in resumed for text in ("abort in", "earlier iterations ran", "leaks were not looked for")
    )
