"""`fuzzer coverage`: what is covered, and why the rest is not."""

import json

from tests.quality.support import HEADERS, TOOLS, build, campaign, fuzzer

SOURCE = """volatile int sink, verbose;
static int ready;
#define WORK __attribute__((noinline)) void
WORK never_called(void) {
  sink = 1;
}
WORK when_verbose(void) {
  sink = 2;
  sink = 3;
}
WORK behind_a_hash(void) {
  sink = 4;
  sink = 5;
  sink = 6;
}
WORK set_up(void) {
  sink = ready = 7;
}
static void (*volatile handler)(void) = behind_a_hash;
int LLVMFuzzerInitialize(int *count, char ***values) { if (!ready) set_up(); return 0; }
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static int runs;
  uint64_t h = 1;
  if (!ready) set_up();
  for (size_t i = 0; i < size; i++) h = (h ^ h >> 29 ^ data[i]) * 0xbf58476d1ce4e5b9;
  if (h == 0x1111222233334444) handler();
  if (verbose) when_verbose();
  if (runs++ % 2)
    sink = 8;
  return 0;
}
"""


def line_of(text):
    return (HEADERS + SOURCE).partition(text)[0].count("\n") + 1


def test_each_uncovered_function_has_its_reason(tmp_path):
    build(tmp_path, SOURCE, flags=["-O1", "-fsanitize=fuzzer"])
    campaign(tmp_path, "-s", 1, "-E", 20_000)
    found = json.loads(fuzzer(tmp_path, "coverage", "out", "--json").stdout)
    assert [(gap["functions"][0], gap["reason"], gap["line"]) for gap in found["uncovered"]] == [
        ("behind_a_hash", "branch", line_of("h == 0x1111")),
        ("when_verbose", "setting", line_of("if (verbose)")),
        ("never_called", "no-caller", None),
    ]
    assert line_of("sink = 8") in [one["line"] for one in found["unstable"]]
    assert line_of("sink = ready") not in [one["line"] for one in found["unstable"]]
    [file] = found["files"]
    assert line_of("sink = 5") in file["uncovered_lines"] and file["covered"] == found["lines"]["covered"]
    assert fuzzer(tmp_path, "coverage", "out", "--fail-under", found["percent"]).returncode == 0
    assert fuzzer(tmp_path, "coverage", "out", "--fail-under", found["percent"] + 0.2).returncode == 1


def test_lazy_initialisation_is_no_blocker(tmp_path):
    build(
        tmp_path,
        SOURCE.replace("{ if (!ready) set_up(); return", "{ return"),
        flags=["-O1", "-fsanitize=fuzzer"],
    )
    campaign(tmp_path, "-s", 1, "-E", 20_000)
    blockers = json.loads(fuzzer(tmp_path, "branches", "out", "--json").stdout)
    assert {one["line"] for one in blockers} - {line_of("runs++")} == {
        line_of("h == 0x1111"),
        line_of("if (verbose)"),
    }


def test_the_cxx_library_and_static_guards_are_neither_counted_nor_blockers(tmp_path):
    source = """#include <map>
    #include <string>
    extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
      static std::map<std::string, int> known = {{"a", 1}};
      std::string text(3, size ? *data : 'a');
      return known.count(text) > 5;
    }"""
    build(tmp_path, source, flags=["-O2", "-fsanitize=fuzzer", "-xc++"], compiler=TOOLS / "fuzzer-c++")
    campaign(tmp_path, "-s", 1, "-E", 20_000)
    found = json.loads(fuzzer(tmp_path, "coverage", "out", "--json").stdout)
    assert [file["file"] for file in found["files"]] == [str(tmp_path / "target0.c")]
    blockers = json.loads(fuzzer(tmp_path, "branches", "out", "--json").stdout)
    assert [one for one in blockers if one["line"] == 9 or one["leads_to"].startswith("/usr")] == []
