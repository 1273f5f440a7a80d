"""fuzzer cmin, tmin and showmap."""

import math
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fuzzer.corpus.cmin import choose_cover
from fuzzer.findings.shrink import shrink

# Its two bugs both end in abort(), so with the same signal at the same address.
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static volatile int sink;
__attribute__((noinline)) static void too_short(void) { sink = 1; abort(); }
__attribute__((noinline)) static void forbidden(void) { sink = 2; abort(); }
int main(int argc, char **argv) {
  char text[4096] = "";
  size_t size = fread(text, 1, sizeof text - 1, fopen(argv[1], "rb"));
  if (size && size < 3) too_short();
  if (strstr(text, "KEY")) forbidden();
  for (char *at = text; (at = strchr(at, 'a')); at++) sink++;
  if (strchr(text, 'b'))
    puts("b");
  return 0;
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = tmp_path_factory.mktemp("program") / "p.c"
    source.write_text(PROGRAM)
    subprocess.run(
        [Path(sys.executable).with_name("fuzzer-cc"), source, "-o", source.with_name("p")], check=True
    )
    return ["--", source.with_name("p"), "@@"]


def contents(path):
    return sorted(file.read_bytes() for file in Path(path).iterdir())


def test_a_cover_is_whole_and_has_nothing_spare():
    rng = random.Random(1)
    for _ in range(50):
        sets = [set(rng.sample(range(40), rng.randrange(12))) for _ in range(30)]
        chosen = choose_cover([np.array(list(s), np.uint32) for s in sets], [rng.randint(1, 9) for _ in sets])
        everything = set().union(*sets)
        assert set().union(*(sets[index] for index in chosen)) == everything
        for spare in chosen:
            assert set().union(*(sets[index] for index in chosen if index != spare)) != everything


def test_cmin_keeps_edges_and_hit_counts(cli, folder, program):
    first = folder("first", b"aaa..b", b"a...", b"a" + b"." * 99, b"..KEY", b"aaa..b")
    second = folder("second", b"a" * 40)
    before = contents(first)
    result = cli("cmin", "-i", first, "-i", second, "-o", "kept", "--json", *program).json
    assert contents("kept") == [b"a...", b"aaa..b", b"a" * 40]
    assert [entry["reason"] for entry in result["left_out"]] == ["crashes"]
    cli("cmin", "-i", first, "-i", second, "-o", "fewer", "--edges-only", *program)
    assert contents("fewer") == [b"a...", b"aaa..b"]
    assert "not an empty folder" in cli("cmin", "-i", first, "-o", first, *program, code=2).err
    assert contents(first) == before
    assert "no input runs" in cli("cmin", "-i", folder("bad", b"KEY"), "-o", "none", *program, code=2).err


def test_showmap(cli, folder, program):
    once, often = folder("once", b"a.."), folder("often", b"a" * 40 + b"b")
    counters = dict(line.split(":") for line in cli("showmap", "-i", once, *program).out.split())
    both = cli("showmap", "-i", once, "-i", often, "--json", *program).json["counters"]
    assert set(counters.values()) <= {"1", "2"} and max(both.values()) == 7
    line = f"p.c:{len(PROGRAM.partition('puts')[0].splitlines())}\n"
    assert line not in cli("showmap", "-i", once, "--lines", *program).out
    cli("showmap", "-i", often, "--lines", "-o", "map", *program)
    assert line in Path("map").read_text()


@pytest.mark.parametrize(
    ("data", "least", "keeps"),
    [
        (b"lorem ipsum KEY dolor sit amet" * 9, b"KEY", "abort in forbidden"),
        (b"some text about a bee", b"aab", "coverage"),
    ],
)
def test_tmin_keeps_the_same_bug_or_coverage(cli, program, data, least, keeps):
    Path("in").write_bytes(data)
    assert cli("tmin", "-i", "in", "-o", "min", "--json", *program).json["keeps"] == keeps
    assert sorted(Path("min").read_bytes()) == sorted(least)


@pytest.mark.parametrize(
    ("name", "flags", "least"),
    [("asan", [], b"!o"), ("gcc", [], b"!n"), ("plain", [], b"!m"), ("program", ["-f", "fixed"], b"!a")],
)
def test_tmin_on_each_kind_of_build(cli, build, name, flags, least):
    Path("in").write_bytes(b"x" * 300 + least + b"y" * 300)
    cli("tmin", "-i", "in", "-o", "min", *flags, "--", build(name), *flags[1:])
    assert Path("min").read_bytes() == least


def test_tmin_never_replaces_its_input_or_a_link(cli, program):
    Path("in").write_bytes(b"..KEY..")
    Path("link").symlink_to("elsewhere")
    for out in ("in", "link", ".", "no/folder"):
        assert out.split("/")[0] in cli("tmin", "-i", "in", "-o", out, *program, code=2).err
    assert Path("in").read_bytes() == b"..KEY.."


def test_shrinking_removes_pairs_and_stops_on_time():
    def balanced(data):
        return b"x" in data and data.count(b"(") == data.count(b")")

    assert shrink(b"((a(x)b))", balanced, math.inf) == b"x"
    assert shrink(b'[""]', lambda data: data in (b'[""]', b"[0]"), math.inf) == b"[0]"
    assert shrink(b"((a(x)b))", balanced, 0) == b"((a(x)b))"
