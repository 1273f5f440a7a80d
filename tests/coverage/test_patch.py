"""--diff and --reach."""

import difflib
import json
import subprocess

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.coverage.patch import read_diff
from tests.quality.support import HEADERS, build, campaign, fuzzer

BEFORE = (
    HEADERS
    + """volatile int sink;
void unused(void) {
  sink = 1;
}
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint64_t h = 1;
  for (size_t i = 0; i < size; i++) h = (h ^ h >> 29 ^ data[i]) * 0xbf58476d1ce4e5b9;
  if (h == 0x1111222233334444)
    sink = 2;
  if (size > 4 && !memcmp(data, "GOAL", 4))
    sink = 3;
  if (size > 4 && !memcmp(data, "BOOM", 4))
    sink = 4;
  return 0;
}
"""
)
AFTER = (
    BEFORE.replace("sink = 4", "abort()")
    .replace("sink = ", "sink += ")
    .replace("  return 0", "  /* done */\n  return 0")
)


def diff(name):
    return "".join(difflib.unified_diff(BEFORE.splitlines(True), AFTER.splitlines(True), "old", name))


@pytest.fixture
def built(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/parser.c").write_text(AFTER)
    build(tmp_path, tmp_path / "src/parser.c", flags=["-O1", "-fsanitize=fuzzer"])
    return tmp_path


@pytest.mark.parametrize("name", ["b/src/parser.c", "parser.c", "/elsewhere/project-1.2/src/parser.c"])
def test_the_summary_says_what_became_of_each_changed_line(built, name):
    (built / "patch").write_text(diff(name), newline="\r\n")
    lines = campaign(built, "-s", 1, "-E", 50_000, "--diff", "patch")["wanted_lines"]
    states = {one["line"]: one["state"] for one in lines}
    assert states == {8: "no-caller", 14: "blocked", 16: "reached", 18: "reached", 19: "no-code"}
    assert lines[1]["blocked_at"] == f"{built}/src/parser.c:13"


def test_a_line_behind_a_test_of_pointers_can_be_aimed_at(tmp_path):
    source = """char *volatile never; volatile int sink;
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
      if (never)
        puts("aimed at");
      return 0;
    }"""
    build(tmp_path, source)
    [line] = campaign(tmp_path, "-s", 1, "-E", 200_000, "--reach", "target0.c:9")["wanted_lines"]
    assert line["state"] == "blocked"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_what_follows_a_call_that_never_returned_is_not_reached(tmp_path, level):
    source = """volatile int sink, strict = 1;
    __attribute__((noinline)) void check(void) { if (strict) exit(1); }
    __attribute__((noinline)) void checked(void) { check(); sink++; }
    __attribute__((noinline)) void rare(void) { sink = 9; }
    __attribute__((noinline)) void usual(void) { sink = 8; }
    void (*volatile handlers[])(void) = {usual, rare};
    int main(void) {
      handlers[getchar() > 300]();
      checked();
      sink = 1;
      if (getchar())
        sink = 2;
    }"""
    build(tmp_path, source, flags=[level])
    flags = [f"--reach=target0.c:{line}" for line in (9, 14, 15, 17)]
    lines = campaign(tmp_path, "-s", 1, "-E", 500, *flags)["wanted_lines"]
    assert [one["state"] for one in lines] == ["blocked", "reached", "blocked", "blocked"]
    assert lines[2]["blocked_at"].endswith("target0.c:14")
    found = json.loads(fuzzer(tmp_path, "coverage", "out", "--json").stdout)
    assert {9, 15, 17} <= set(found["files"][0]["uncovered_lines"]) and 14 not in found["files"][0][
        "uncovered_lines"
    ]
    assert "no-caller" not in [gap["reason"] for gap in found["uncovered"]]


def test_a_file_that_is_not_the_one_built_is_never_called_reached(built):
    other = diff("b/src/parser.c").replace("sink += 3", "sink -= 3")
    (built / "patch").write_text(other + other.replace("b/src/", "b/tests/"))
    summary = campaign(built, "-s", 1, "-E", 5_000, "--diff", "patch", "--reach", "lib/parser.c:16")
    states = {(one["file"], one["state"]) for one in summary["wanted_lines"]}
    assert states == {
        ("src/parser.c", "differs"),
        ("tests/parser.c", "not-built"),
        ("lib/parser.c", "not-built"),
    }
    assert "no input can reach any line" in summary["warnings"][0]
    assert (
        "write FILE:LINE"
        in fuzzer(built, "-i", "seeds", "-o", "out", "--reach", "parser.c", "--", "./target").stderr
    )


@pytest.mark.parametrize("flags", ["", "--no-prefix", "--color", "-U0", "--dst-prefix=w/"])
def test_gits_diffs_are_read(tmp_path, flags):
    script = f"""git init -q; seq 30 > old.c; seq 50 70 > 'é b.c'; echo a > gone.c
    echo a > notes.md; git add .
    git -c user.name=a -c user.email=a@example.org commit -qm a; git mv old.c new.c; git rm -q gone.c
    sed -i 5s/5/five/ new.c; sed -i 10d 'é b.c'; echo b > notes.md; printf '\\0' > blob.c; git add .
    git diff --cached {flags} > patch"""
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    assert {(one.file, one.line) for one in read_diff(tmp_path / "patch")} == {
        ("new.c", 5),
        ("é b.c", 9),
        ("é b.c", 10),
    }


@pytest.mark.parametrize(
    ("text", "cause"), [("src/parser.c\n", "not a unified diff"), (diff("a.c")[:-40], "not a whole")]
)
def test_what_is_no_diff_is_refused(tmp_path, text, cause):
    (tmp_path / "patch").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_diff(tmp_path / "patch")
