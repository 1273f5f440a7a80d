"""A bug's life across rebuilds, resumes and instances."""

import os

from fuzzer.findings import triage

BUGGY = "HARNESS { if (n && *d == 'X') abort(); if (n && *d == 'Z') pause(); return 0; }"
MENDED = "HARNESS { if (n && *d == 'X') sink++; return 0; }"


def test_fixed_and_back_again(workdir):
    workdir.seed(bad=b"X", slow=b"Z")
    target = workdir.compile(BUGGY)
    [bug] = workdir.fuzzer(f"-i seeds -o out -t 100 -E 0 --json -- {target}")["bugs"]
    workdir.compile(MENDED)
    result = workdir.fuzzer("triage out --fail-on-finding --json")
    assert {(one["id"], one["title"]) for one in result["fixed"]} == {
        (bug["key"], bug["title"]),
        (None, "hang"),
    }
    assert result["bugs"] == result["hangs"] == result["not_reproduced"] == []
    assert "Fixed, since the target was rebuilt" in workdir.fuzzer(f"-i - -o out -E 0 -- {target}").stdout
    workdir.compile(BUGGY)
    assert "came back" in workdir.fuzzer("triage out --quick --fail-on-finding", code=1).stdout


def test_passing_on_the_same_build_is_not_a_fix(workdir):
    workdir.seed(bad=b"X")
    target = workdir.compile("""HARNESS { if (n && *d == 'X' && access("calm", F_OK)) abort(); return 0; }""")
    workdir.fuzzer(f"-i seeds -o out -E 0 -- {target}")
    (workdir.folder / "calm").touch()
    result = workdir.fuzzer("triage out --json")
    assert len(result["not_reproduced"]) == 1 and result["fixed"] == []
    # Nor is passing on a later build, now that it is known to come and go.
    workdir.compile(MENDED)
    result = workdir.fuzzer("triage out --json")
    assert len(result["not_reproduced"]) == 1 and result["fixed"] == []


def test_dropping_the_sanitizer_is_not_a_fix(workdir):
    source = "HARNESS { char *volatile p = malloc(8); if (n && *d == 'X') sink = p[8]; free(p); return 0; }"
    workdir.seed(bad=b"X")
    workdir.fuzzer(f"-i seeds -o out -E 0 -- {workdir.compile(source, '-fsanitize=address')}")
    workdir.compile(source)
    result = workdir.fuzzer("triage out --fail-on-finding --json", code=1)
    assert result["fixed"] == [] and "AddressSanitizer" in result["unchecked"][0]["why"]


def test_each_instance_has_its_own_target(workdir):
    for letter in "AB":
        workdir.seed(**{letter: letter.encode()})
        target = workdir.compile(f"HARNESS {{ if (n && *d == '{letter}') abort(); return 0; }}", name=letter)
        workdir.fuzzer(f"-S {letter} -i seeds -o out -E 0 -- {target}")
    assert sorted(bug["build"] for bug in workdir.fuzzer("triage out --quick --json")["bugs"]) == [
        "./A",
        "./B",
    ]


def test_a_folder_that_only_afl_wrote(workdir):
    source = """int main(int argc, char **argv) { int c = fgetc(fopen(argv[1], "rb"));
      if (c & 128) abort();
      return 0; }"""
    target = workdir.compile(source, "-g", compiler="afl-clang-fast")
    quiet = ("NO_UI", "SKIP_CPUFREQ", "NO_AFFINITY", "I_DONT_CARE_ABOUT_MISSING_CRASHES", "BENCH_UNTIL_CRASH")
    workdir.environment |= {f"AFL_{name}": "1" for name in quiet}
    assert (
        workdir.call(["afl-fuzz", "-i", "seeds", "-o", "out", "-V", "30", "--", target, "@@"]).returncode == 0
    )
    os.rename(workdir.instance / "crashes", workdir.instance / "crashes.2026-01-02-03:04:05")
    [bug] = workdir.fuzzer("triage out --quick --fail-on-finding --json", code=1)["bugs"]
    assert bug["title"] == "abort in main" and workdir.shell(bug["reproduce"]).returncode == 134
    workdir.fuzzer("status out --fail-on-finding", code=1)


def test_triage_says_when_minimising_ran_out_of_time(workdir, monkeypatch):
    workdir.seed(bad=b"X" * 100)
    workdir.fuzzer(f"-i seeds -o out -E 0 -- {workdir.compile(BUGGY)}")
    with monkeypatch.context() as patch:
        patch.setattr(triage, "_MINIMISE_S", 0)
        [bug] = triage.triage(workdir.folder / "out", print).bugs
    assert bug.ran_out_of_time and len(bug.data) == 100
    [bug] = triage.triage(workdir.folder / "out", print).bugs
    assert not bug.ran_out_of_time and bug.data == b"X"
