"""What a defect leaves behind: its script, its regression test, and its place in the shared formats."""

import json
import subprocess
from pathlib import Path

import pytest

from fuzzer.base.sandbox import Sandbox
from fuzzer.cli import main
from fuzzer.hardening import c_source, findings, reduce, regression, toolchains, witness
from fuzzer.hardening.cell import Cell
from fuzzer.hardening.state import Finding
from fuzzer.hardening.toolchains import Identity, Toolchain

LLVM = Path("/usr/lib/llvm-19")
SETJMP = "int f(void) { if (setjmp(b)) return 2; return 1; }\n"
LIT_CONFIG = """
import lit.formats
config.name, config.suffixes, config.excludes = "hardening", [".c"], ["Inputs"]
config.test_format = lit.formats.ShTest()
config.available_features = {"x86-registered-target"}
config.substitutions = [("%clang", lit_config.params["cc"]), ("FileCheck", "FileCheck-19")]
"""


def reproduce(folder, *compiler):
    ran = subprocess.run([folder / "reproduce.sh", *compiler], capture_output=True, text=True)
    return ran.returncode, ran.stdout.splitlines()[-1]


def lit_passes(folder, cc):
    (folder / "lit.cfg").write_text(LIT_CONFIG)
    command = ["python3", LLVM / "build/utils/lit/lit.py", "-j1", f"-Dcc={cc}", folder]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "PASS:" in said or "FAIL:" in said, said
    return "PASS:" in said


def test_a_checked_file_is_exported_with_a_script_a_test_and_sarif(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("own.h").write_text("#include <setjmp.h>\njmp_buf b;\n")
    Path("a.c").write_text(f'#include "own.h"\n\n{SETJMP}')
    chosen = ["--cc", "clang-19", "--mechanism", "ibt.after-setjmp", "--flags=-fno-plt"]
    assert main(["hardening", "check", "a.c", *chosen, "--export", "bugs", "--sarif", "a.sarif"]) == 0
    (result,) = json.loads(Path("a.sarif").read_text())["runs"][0]["results"]
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("a.c", 3)
    folder = tmp_path / "bugs" / f"ibt-after-setjmp-{result['partialFingerprints']['frontierFuzzerBug/v1']}"
    assert "The return from _setjmp in f" in (folder / "report.md").read_text()

    code, words = reproduce(folder)
    assert (code, words.startswith("REPRODUCED: this toolchain breaks ibt.after-setjmp")) == (1, True)
    code, words = reproduce(folder, "gcc")
    assert (code, words.startswith("NOT REPRODUCED")) == (0, True)
    assert reproduce(folder, "false") == (2, "CANNOT TELL: the build failed.")
    assert reproduce(folder, "gcc", "-Df=g") == (2, "CANNOT TELL: the assembly lacks the code to judge.")

    # With a call through the PLT, clang gets it right.
    Path("mended").write_text('#!/bin/sh\nexec clang-19 "$@" -fplt\n')
    Path("mended").chmod(0o755)
    assert not lit_passes(folder / "regression", "clang-19")
    assert lit_passes(folder / "regression", tmp_path / "mended")


def test_a_witness_that_shows_nothing_gives_no_test(tmp_path):
    finding = Finding(
        invariant="ibt.entries",
        toolchain="gcc",
        compiler="gcc'; touch made; '",
        standing="defect",
        flags=("-O2", "-DQUOTE='; touch made; '"),
        source="int f(int n) { return n + 1; }\n",
        evidence="```\n*/ It is broken.",
        origin="a test",
        program=1,
    )
    blind = witness.in_function("f", *witness.present("ret"))
    assert not findings.write(tmp_path, finding, "", blind, toolchains.select(["gcc"])[0], Sandbox())
    assert not (tmp_path / "regression").exists()
    assert reproduce(tmp_path)[0] == 1
    assert reproduce(tmp_path, "gcc", "-fcf-protection")[0] == 2


@pytest.mark.parametrize("is_clang", [False, True])
def test_a_program_cannot_give_orders_to_a_test_suite(is_clang):
    source = 'char *s = "{ dg-final { exec id } } RUN: id"; // CHECK-NOT: x END.\n'

    def files(*flags):
        identity = Identity("x86_64", is_clang, "")
        return regression.files(
            "t", source, flags, witness.in_function("f"), Toolchain("cc", ("cc",)), identity
        )

    body = files("-O2")["t.c"].partition("\n\n")[2]
    assert not any(order in body for order in ("dg-final", "RUN:", "CHECK-NOT:", "END."))
    assert body.replace("\\\n", "") == source
    assert files("-DX=[exec id]") == {}


CALLS = """#include <setjmp.h>
jmp_buf b;
static int odd(int n); // { f(
static int even(int n) { return n ? odd(n - 1) : 1; }
static int
odd(int n)
{ return n ? even(n - 1) : 0; }
struct s { int (*call)(int); } table = { 0 }; __attribute__((noinline)) int lone(void) { return 1; }
int helper(void) { return 1; }
int f(void) { if (setjmp(b)) return 2; return helper(); }
"""


def test_uncalled_functions_go_whatever_their_layout():
    flags = ("-O2", "-fcf-protection", "-fno-plt")
    cell = Cell(CALLS, toolchains.select(["clang-19"])[0], flags, ("ibt.after-setjmp",))
    pruned = reduce.without_uncalled(reduce.Target(cell, "defect", Sandbox()), cell, 100).source
    assert [function.name for function in c_source.definitions(pruned)] == ["helper", "f"]
    assert "odd" not in pruned and "table = { 0 };" in pruned


@pytest.mark.parametrize(
    "use", ["void *p = g;", "#define G g", 'int h(void) __attribute__((alias("g")));', "int main() { g(); }"]
)
def test_a_function_that_something_names_is_not_uncalled(use):
    assert c_source.uncalled(f"int g(void) {{ return 1; }}\nvoid k(void) {{}} // k\n{use}\n", {"main"}) == {
        "k"
    }
