"""Generated inputs are in the language, within their bounds, and spread as promised."""

import collections
import json
import random
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from fuzzer.cli import main
from fuzzer.grammar import generate
from fuzzer.grammar.batch import Recipe, draw
from fuzzer.grammar.load import SHIPPED, load
from fuzzer.grammar.matcher import Matcher
from fuzzer.grammar.mutation import TreeMutator
from tests.grammar.support import compile_with, inputs_of, write

BRACKETS = '{"<start>": ["", "(<start>)<start>"]}'
SUMS = "grammar G; e : e '+' e | e '*' e | '(' e ')' | N ; N : [1-9] ;"


def test_json_is_valid_seeded_and_not_mostly_tiny():
    inputs = generate("json", 300, seed=3)
    values = [json.loads(data) for data in inputs]
    assert {type(value) for value in values} >= {dict, list}
    assert statistics.median(map(len, inputs)) > 40
    assert inputs == generate("json", 300, seed=3) != generate("json", 300, seed=4)


@pytest.mark.parametrize("name", SHIPPED)
def test_cover_takes_every_alternative_of_a_shipped_grammar(name):
    grammar = load([Path(name)])
    batch = draw(grammar, Recipe(80, 1, cover=True))
    assert batch.uncovered == []
    matcher = Matcher(grammar)
    assert sum(matcher.read(data).whole for data in batch.inputs) >= 72


def test_cover_finds_a_rare_alternative_and_names_what_it_cannot(tmp_path):
    rules = {f"<r{n}>": [*"abcdefgh", f"<r{n + 1}>"] for n in range(8)}
    text = json.dumps({"<start>": ["<r0>"], **rules, "<r8>": ["rare"]})
    assert b"rare" not in inputs_of(tmp_path, "g.json", text, 80)
    assert b"rare" in inputs_of(tmp_path, "g.json", text, 80, cover=True)
    batch = draw(load([tmp_path / "g.json"]), Recipe(80, 1, max_length=3, cover=True))
    assert any("of <r8>" in line for line in batch.uncovered)


def test_bounds_hold(tmp_path):
    nested = inputs_of(tmp_path, "g.json", '{"<start>": ["x", "(<start>)"]}', max_depth=5)
    assert max(data.count(b"(") for data in nested) == 4
    assert max(map(len, inputs_of(tmp_path, "g.g4", SUMS, max_length=21))) in (19, 21)
    assert max(map(len, draw(load([Path("xml")]), Recipe(500, 1, max_length=60)).inputs)) == 60


def test_rules_that_derive_nothing_cannot_run_away(tmp_path):
    text = '{"<start>": ["<start><start><start><start>", "<start><start><start>", ""]}'
    assert inputs_of(tmp_path, "g.json", text, 20, max_length=50) == [b""] * 20


def test_a_ladder_of_precedence_levels_does_not_grow_to_the_cap(tmp_path):
    rules = {f"<e{n}>": [f"<e{n + 1}>", f"<e{n + 1}>+<e{n}>"] for n in range(16)}
    text = json.dumps({"<start>": ["<e0>"], **rules, "<e16>": ["x", "(<e0>)"]})
    assert 10 < statistics.median(map(len, inputs_of(tmp_path, "g.json", text, 20))) < 1000


def test_uniform_by_length_and_within_a_length(tmp_path):
    inputs = inputs_of(tmp_path, "g.json", BRACKETS, 2000, uniform=True, max_length=6)
    lengths = collections.Counter(map(len, inputs))
    assert set(lengths) == {0, 2, 4, 6} and all(430 < count < 570 for count in lengths.values())
    longest = collections.Counter(data for data in inputs if len(data) == 6)
    assert len(longest) == 5 and all(70 < count < 130 for count in longest.values())


def test_uniform_with_a_cycle_of_rules(tmp_path):
    text = '{"<start>": ["<a>", "x<start>"], "<a>": ["<start>", "y"]}'
    assert set(inputs_of(tmp_path, "g.json", text, uniform=True, max_length=3)) == {b"y", b"xy", b"xxy"}


def test_mutants_of_a_foreign_seed_stay_valid_and_borrow_from_others():
    mutator = TreeMutator(load([Path("json")]), random.Random(1))
    mutator.read(b'["borrowed"]')
    tree = mutator.read(b'{"kept": [1, {"b": null}], "c": "d"}')
    mutants = {mutator.mutate(tree) for _ in range(1500)}
    for data in mutants:
        json.loads(data)
    assert len(mutants) > 500
    assert any(b"kept" in data and b"borrowed" in data for data in mutants)


def test_matching_left_recursion_and_damaged_inputs(tmp_path):
    matcher = Matcher(load([write(tmp_path, "g.g4", SUMS)]))
    assert matcher.read(b"1+(2*3)+4").whole
    damaged = matcher.read(b"?!(2*3)?")
    assert not damaged.whole and damaged.spans[0][1:3] == (2, 7)
    assert not matcher.read(b"(" * 5000).whole


def test_the_command_adds_files_and_replaces_none(tmp_path, capsys):
    command = ["grammar", "generate", "dns", "-n", "3", "-o", str(tmp_path), "-e", "bin", "--json"]
    assert main([*command, "-s", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["inputs"] == 3
    assert main(command) == 0
    files = sorted(tmp_path.iterdir())
    assert [file.name for file in files] == [f"00000{n}.bin" for n in range(1, 7)]
    assert [file.read_bytes() for file in files[:3]] == generate("dns", 3, seed=1)
    assert main([*command, "--max-length", "2"]) == 2
    assert "the shortest input has" in capsys.readouterr().err


# Only a hash of each word is compared, so neither operands nor coverage lead to it.
LOCK = r"""
#include <stdint.h>
#include <stdlib.h>
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < size; i++) hash = (hash ^ data[i]) * 16777619u;
  if (hash == %du) abort();
  return 0;
}
"""


def test_a_campaign_opens_a_lock_only_with_the_grammar(tmp_path):
    digest = 2166136261
    for byte in b"(open (sesame please))":
        digest = (digest ^ byte) * 16777619 % 2**32
    program = compile_with("fuzzer-cc", tmp_path, LOCK % digest, "-fsanitize=fuzzer")
    text = '{"<start>": ["(<word> <start>)", "<word>"], "<word>": ["open", "sesame", "please"]}'
    grammar = write(tmp_path, "g.json", text)
    (tmp_path / "in").mkdir()
    write(tmp_path / "in", "seed", "(open open)")
    for name, flags in (("with", ["--grammar", grammar]), ("without", [])):
        command = [
            "-i",
            tmp_path / "in",
            "-o",
            tmp_path / name,
            "-s",
            "1",
            "-E",
            "120000",
            *flags,
            "--",
            program,
        ]
        subprocess.run([sys.executable, "-m", "fuzzer", *command], check=True, capture_output=True)
    assert [p.read_bytes() for p in tmp_path.glob("with/default/crashes/id*grammar*")] == [
        b"(open (sesame please))"
    ]
    assert not list(tmp_path.glob("without/default/crashes/id*"))
