"""`fuzzer hardening run`, `check` and `list`, as a user types them."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from fuzzer.base.sandbox import Sandbox
from fuzzer.cli import main
from fuzzer.hardening import c_source, reduce, state, toolchains, trials
from fuzzer.hardening.cell import Cell

AARCH64 = "aarch64-linux-gnu-gcc"
VLA = """void sink(void *, unsigned long);
int main(int argc, char **argv) {
  char b[argc * 64];
  sink(b, sizeof b);
}
"""
STATIC = ["--cc", "gcc", "--mechanism", "ibt.entries"]


def hardening(capsys, *arguments):
    code = main(["hardening", *map(str, arguments)])
    captured = capsys.readouterr()
    return code, captured.out, captured.err


def test_rediscovers_cve_2023_4039(tmp_path, capsys, monkeypatch):
    which = shutil.which  # cvise would use all the time that it is given; it has a test of its own.
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: None if name == "cvise" else which(name, **more)
    )
    arguments = ["--cc", AARCH64, "--mechanism", "canary.before-return", "-E", 1, "-s", 9, "-o", tmp_path]
    arguments += ["--export", tmp_path / "bugs", "--sarif", tmp_path / "bugs.sarif"]
    code, out, _ = hardening(capsys, "run", *arguments, "--reduce-seconds", 200, "--fail-on-finding")
    assert code == 1
    assert f"DEFECT canary.before-return on {AARCH64}" in out
    (folder,) = (tmp_path / "findings").iterdir()
    reproducer = (folder / "reproducer.c").read_text()
    assert len(reproducer.splitlines()) < 25
    assert (
        reproducer.index("canary\n")
        < reproducer.index("saved return address")
        < reproducer.rindex("buffer, ")
    )
    assert c_source.uncalled(reproducer, {"main"}) == set()
    (exported,) = (tmp_path / "bugs").iterdir()
    shown = subprocess.run([exported / "reproduce.sh"], capture_output=True, text=True)
    assert '"overflow":"hijacked"' in shown.stdout
    assert (shown.returncode, shown.stdout.splitlines()[-1].partition(":")[0]) == (1, "REPRODUCED")
    assert "dg-do run" in (exported / "regression/canary-before-return.c").read_text()
    (result,) = json.loads((tmp_path / "bugs.sarif").read_text())["runs"][0]["results"]
    assert exported.name == f"{result['ruleId']}-{result['partialFingerprints']['frontierFuzzerBug/v1']}"
    assert "saved return address" in (tmp_path / "report.html").read_text()


def test_cvise_removes_what_lines_cannot():
    source = "char f(char *p) { return p[(int)0xfa1e0ff3] + 1; }\n"
    cell = Cell(source, toolchains.select(["gcc"])[0], ("-O2", "-fcf-protection"), ("ibt.no-stray-endbr",))
    reduction = reduce.reduce(cell, "not promised", Sandbox(), 280)
    assert reduction.tools == ("cvise",)
    assert "0xfa1e0ff3" in reduction.cell.source
    assert "+" not in reduction.cell.source


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, capsys):
    common = ["run", *STATIC, "--mechanism", "ibt.notrack", "--budget", 2, "-s", 5]
    hardening(capsys, *common, "-E", 5, "-o", tmp_path / "whole")
    for count in (3, 2):
        hardening(capsys, *common, "-E", count, "-o", tmp_path / "parts")
    whole, parts = (
        state.load(tmp_path / name / state.STATE_FILE, state.State) for name in ("whole", "parts")
    )
    assert (parts.programs, parts.sweeps, parts.cursor, parts.spent) == (5, 1, 0, 1)
    assert (whole.matrix, whole.features) == (parts.matrix, parts.features)


def test_trials_have_their_own_seeds_and_a_stopped_one_gets_no_more_than_the_rest(tmp_path, capsys):
    run = ["run", *STATIC, "-s", 5, "--json"]
    hardening(capsys, "run", *STATIC, "-s", 6, "-E", 1, "-o", tmp_path / "trial-2")
    found = json.loads(hardening(capsys, *run, "-E", 2, "--repeat", 2, "-o", tmp_path)[1])["variants"]["run"]
    assert [(trial["seed"], trial["programs"]) for trial in found["trials"]] == [(5, 2), (6, 2)]
    assert hardening(capsys, *run, "-E", 2, "--repeat", 2, "-o", tmp_path)[2] == ""
    assert "would not compare" in hardening(capsys, *run, "-E", 3, "--repeat", 2, "-o", tmp_path)[2]


def test_variants_are_compared_by_rank():
    def results(*counts):
        return [trials.Trial("", 0, 9, 1.0, 5, {f"d{n}": 3 for n in range(count)}) for count in counts]

    compared = {"full": results(4, 5, 6, 7), "bare": results(0, 1, 2, 3)}
    # Of the 70 ways to split 8 ranks in halves, two are this extreme.
    assert trials.as_json(compared)["bare"]["defects"] == {
        "median": 1.5,
        "least": 0,
        "most": 3,
        "p": pytest.approx(2 / 70),
    }
    assert "d2 4 of 4, at program 3 1 of 4, at program 3" in " ".join(trials.table(compared).split())


def test_a_toolchain_is_compared_only_with_its_own_kind(tmp_path, capsys):
    (tmp_path / "vla.c").write_text(VLA)
    chains = ["--cc", AARCH64, "--cc", "gcc", "--cc", "clang-19"]
    _, out, _ = hardening(
        capsys, "check", tmp_path / "vla.c", *chains, "--mechanism", "differential.overflows"
    )
    assert out.splitlines()[1].split() == ["differential.overflows", "differs", "pass", "-"]


def test_resuming_with_other_inputs_is_refused(tmp_path, capsys):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    run = ["run", "--cc", compiler, "--mechanism", "ibt.entries", "-E", 1, "-o", tmp_path / "out"]
    assert hardening(capsys, *run, "-s", 1)[0] == 0
    stored = (tmp_path / "out" / state.STATE_FILE).read_bytes()
    assert "the seed changed" in hardening(capsys, *run, "-s", 2)[2]
    assert "the choice of invariants changed" in hardening(capsys, *run, "--mechanism", "cfi")[2]
    compiler.write_text('#!/bin/sh\nexec gcc -g "$@"\n')
    assert f"the compiler {compiler} changed" in hardening(capsys, *run)[2]
    with state.locked(tmp_path / "out"):
        assert "another run is using it" in hardening(capsys, *run)[2]
    assert (tmp_path / "out" / state.STATE_FILE).read_bytes() == stored


def test_findings_of_other_checkers_are_judged_again(tmp_path, capsys):
    run = ["run", "--cc", AARCH64, "--mechanism", "canary.before-return", "-E", 1, "-s", 9, "-o", tmp_path]
    hardening(capsys, *run, "--reduce-seconds", 0.1)

    def resume_after_upgrade(**changes):
        stored = json.loads((path := tmp_path / state.STATE_FILE).read_text())
        stored["inputs"]["the checkers"] = "earlier"
        del stored["findings"][0]["judged_by"]
        stored["findings"][0] |= changes
        path.write_text(json.dumps(stored))
        return hardening(capsys, *run, "-V", 0.01)

    _, out, err = resume_after_upgrade()
    assert ("judging its findings again" in err, "confirmed defects: 1" in out) == (True, True), err
    _, out, err = resume_after_upgrade(source=VLA.replace("argc * 64", "64"))
    assert ("withdrawn" in err, "confirmed defects: 0" in out) == (True, True), err
    assert [path.parts[-3] for path in tmp_path.glob("*/*/reproducer.c")] == ["unconfirmed"]


def test_a_missing_toolchain_is_an_error_cell(tmp_path, capsys):
    file = tmp_path / "toolchains.toml"
    file.write_text('\ufeff["<b>loong"]\r\ncc = "no-such-gcc"\r\n[host]\r\ncc = "gcc"\r\n')
    run = ["run", "--toolchains", file, "--mechanism", "ibt.entries", "--json"]
    code, out, _ = hardening(capsys, *run, "-E", 1, "-s", 2, "-o", tmp_path / "both")
    assert code == 0
    assert json.loads(out)["matrix"] == {"ibt.entries": {"<b>loong": "error", "host": "pass"}}
    assert "<b>loong" not in (tmp_path / "both/report.html").read_text()
    code, out, err = hardening(capsys, *run, "--cc", "<b>loong", "-V", 250, "-o", tmp_path / "none")
    assert (code, "no-such-gcc: not installed" in out, "nothing could be checked" in err) == (1, True, True)


def test_the_time_limit_ends_a_run(tmp_path, capsys):
    code, out, _ = hardening(capsys, "run", *STATIC, "-V", 0.5, "-o", tmp_path)
    assert (code, "confirmed defects: 0" in out) == (0, True)


def test_check_shows_the_matrix_and_the_evidence(tmp_path, capsys):
    (tmp_path / "vla.c").write_text(VLA, encoding="utf-16")
    arguments = [tmp_path / "vla.c", "--cc", "gcc-aarch64", "--cc", "gcc", "--mechanism", "canary"]
    code, out, _ = hardening(capsys, "check", *arguments)
    assert code == 0
    assert ["canary.before-return", "DEFECT", "pass"] in [line.split() for line in out.splitlines()]
    assert "Frame of main" in out


def test_check_finds_headers_in_named_folders(tmp_path, capsys):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/f.h").write_text("int f(void) { return ONE; }")
    (tmp_path / "near.h").write_text("#define ONE 1")
    (tmp_path / "a.c").write_text('#include "near.h"\n#include "f.h"\n')
    code, out, _ = hardening(capsys, "check", tmp_path / "a.c", *STATIC)
    assert (code, "a.c:2:10" in out) == (1, True)
    _, out, _ = hardening(capsys, "check", tmp_path / "a.c", *STATIC, "-I", tmp_path / "include", "--json")
    assert json.loads(out)["ibt.entries"]["gcc"]["outcome"] == "pass"


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        (["list", "--mechanism", "canry"], b"", "try canary"),
        (["check", "absent.c"], b"", "absent.c: No such file"),
        (["check", "given"], b"\x7fELF\0", "not C source"),
        (["run", "-o", "given"], b"", "not a folder"),
        (["run", "-o", "out", "-V", "0"], b"", "over 0"),
        (["run", "-o", "out", "--cc", ""], b"", "command is empty"),
        (["run", "-o", "out", "--toolchains", "given"], b"[a]\ncompiler = 'gcc'", "a.cc: Field required"),
        (["run", "-o", "out", "--toolchains", "given"], b"[a", "not TOML"),
        (["run", "-o", "out", "--export", "given"], b"", "not a folder"),
        (["run", "-o", "out", "--sarif", "absent/a"], b"", "no such folder"),
        (
            ["pipeline", "-o", "out", "--repeat", "2", "--stage", "probes", "--build", ":"],
            b"",
            "only the audit",
        ),
        (["pipeline", "-o", "out", "--docs", "."], b"", "needs a model"),
        (["pipeline", "-o", "out", "--stage", "audit"], b"", "run --stage checkers first"),
    ],
)
def test_bad_input(tmp_path, capsys, monkeypatch, arguments, content, message):
    monkeypatch.chdir(tmp_path)
    Path("given").write_bytes(content)
    code, _, err = hardening(capsys, *arguments)
    assert (code, message in err) == (2, True), err


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 99}', "newer release"), ("{", "damaged (not JSON")]
)
def test_a_state_that_cannot_be_read_is_kept(tmp_path, capsys, content, message):
    (tmp_path / state.STATE_FILE).write_text(content)
    assert message in hardening(capsys, "run", *STATIC, "-o", tmp_path)[2]
    assert (tmp_path / state.STATE_FILE).read_text() == content


def test_the_manual_lists_every_invariant(capsys):
    manual = (Path(__file__).parents[2] / "docs/hardening.md").read_text()
    listed = json.loads(hardening(capsys, "list", "--json")[1])
    assert len(listed) == 46
    assert [entry["id"] for entry in listed if f"`{entry['id']}`" not in manual] == []
