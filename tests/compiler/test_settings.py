"""Single variants, lists of what to instrument, public ids and the cache."""

import os
import shutil
from pathlib import Path

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.base.resources import shipped
from fuzzer.compiler import toolchain
from fuzzer.target.command import Target
from fuzzer.target.coverage import open_executor
from tests.compiler.support import (
    HARNESS,
    LIBRARY,
    MAIN,
    PROGRAMS,
    assert_variants_agree,
    attempt,
    functions,
    fuzzing,
    sh,
    write,
)


def test_variants_built_apart_work_together():
    for mode in ("fast", "full", "trace"):
        sh(f"""mkdir {mode}; cd {mode}; cp {PROGRAMS}/constructs*.c .
            FUZZER_INST_MODE={mode} fuzzer-cc -O2 -fsanitize=fuzzer $PWD/*.c""")
        assert ".ff_" not in sh(f"nm {mode}/a.out")
    others = {"full": "full/a.out", "trace": "trace/a.out"}
    with open_executor(Target(("fast/a.out",)), 30_000, others) as executor:
        assert_variants_agree(executor, b"a" * 16)
    with pytest.raises(UsageError, match="has no full variant"), fuzzing("fast/a.out"):
        pass


LISTED = """extern "C" int parse(const char *), puts(const char *);
namespace { namespace space { template <typename T> int twice(T n) { return n > 3 ? puts("a") : 0; } } }
static int small(int n) { return n > 5 ? puts("b") : 0; }
extern "C" int LLVMFuzzerTestOneInput(const char *data) {
  return parse(data) + small(*data) + space::twice(*data);
}
"""
ENTRY, SMALL, TWICE = "LLVMFuzzerTestOneInput", "_ZL5smalli", "_ZN12_GLOBAL__N_15space5twiceIcEEiT_"


@pytest.mark.parametrize(
    ("variable", "text", "expected"),
    [
        ("FUZZER_ALLOWLIST", "src:./parse.c", {"parse"}),
        ("AFL_LLVM_ALLOWLIST", "\ufeff# a comment\r\n\r\nparse.c\r\n", {"parse"}),
        ("FUZZER_ALLOWLIST", "fun: sm*ll\rfun:space::twice", {SMALL, TWICE}),
        ("AFL_LLVM_DENYLIST", "source:*.cpp", {"parse"}),
        ("FUZZER_DENYLIST", "fun:parse", {ENTRY}),
    ],
)
def test_lists_choose_what_is_instrumented(variable, text, expected):
    write(parse_c=LIBRARY, harness_cpp=LISTED, list_txt=text)
    sh(f"{variable}=$PWD/list.txt fuzzer-cc -O2 -fsanitize=fuzzer parse.c harness.cpp")
    with fuzzing("./a.out") as executor:
        assert functions(executor, b"x") == expected
        assert_variants_agree(executor, b"x")


def test_a_denied_function_is_not_instrumented_by_being_inlined():
    write(parse_c=LIBRARY, harness_cpp=LISTED, list_txt="fun:small")
    sh("FUZZER_DENYLIST=list.txt fuzzer-cc -O2 -fsanitize=fuzzer parse.c harness.cpp")
    with fuzzing("./a.out") as executor:
        owners = {
            executor.graph.branch_place(branch).function for branch in range(len(executor.graph.branches))
        }
    assert "parse" in owners
    assert "small" not in owners


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("FUZZER_INST_MODE=quick", "use fast, full or trace"),
        ("FUZZER_ALLOWLIST=missing", "absolute path"),
        ("AFL_LLVM_DENYLIST=/", "not a readable file"),
        ("FUZZER_CLANG=missing", "name a clang"),
        ("FUZZER_CLANG=fuzzer-cc", "name a clang"),
        ("FUZZER_CACHE_DIR=$PWD/main.c/cache", "a folder that you can write"),
    ],
)
def test_a_wrong_setting_gets_one_line(setting, remedy):
    write(main_c=MAIN)
    done = attempt(f"{setting} fuzzer-cc -c main.c")
    assert done.returncode == 1
    assert remedy in done.stderr
    assert done.stderr.count("\n") == 1


def _sides(program):
    with fuzzing(program) as executor:
        graph = executor.graph
        lines = [graph.branch_place(branch).line for branch in graph.sides["branch"]]
        return {(graph.side_id(side), line) for side, line in enumerate(lines)}


def test_side_ids_survive_a_rebuild_elsewhere():
    sh(f"""mkdir -p first second/deeper; cp {PROGRAMS}/constructs*.c first; cp first/* second
        (cd first; fuzzer-cc -O2 -fsanitize=fuzzer constructs.c constructs_other.c)
        cd second/deeper; fuzzer-cc -O2 -g0 -fsanitize=fuzzer ../constructs_other.c $PWD/../constructs.c""")
    first = _sides("first/a.out")
    assert len(first) > 30
    assert all(line for _, line in first)
    assert first == _sides("second/deeper/a.out")
    assert ".debug_line" not in sh("readelf -S second/deeper/a.out")


def test_like_functions_in_two_files_keep_their_own_places():
    twin = "int puts(const char *); static void twin(int n) { if (n) puts(0); } void (*%s)(int) = twin;"
    write(one_c=twin % "one", two_c=twin % "two", main_c="int main(void) {}")
    sh("fuzzer-cc one.c two.c main.c")
    with fuzzing("./a.out") as executor:
        assert [Path(executor.graph.branch_place(branch).file).name for branch in (0, 1)] == [
            "one.c",
            "two.c",
        ]


def test_parallel_first_uses_build_the_cache_once():
    """Through the runtime, which takes the same lock as the pass and a tenth of the time."""
    folder = Path(toolchain.pass_file(toolchain.find_clang())).parent
    runtime = Path(toolchain.runtime_dir(toolchain.find_clang())).name
    shutil.copytree(folder, Path("a cache, cold", folder.name))
    Path("a cache, cold", runtime, "left by a killed build").mkdir(parents=True)
    write(parse_c=LIBRARY, harness_c=HARNESS)
    Path("Makefile").write_text(
        "all: 1 2 3 4\n1 2 3 4:\n\tfuzzer-cc -fsanitize=fuzzer parse.c harness.c -o $@\n"
    )
    Path("spy").mkdir()
    Path("spy/ar").write_text(
        f'#!/bin/sh\necho "$2" >>{Path.cwd()}/archives\nexec {shutil.which("ar")} "$@"\n'
    )
    sh('chmod +x spy/ar; PATH=$PWD/spy:$PATH FUZZER_CACHE_DIR="a cache, cold" make -j4')
    assert Path("archives").read_text().split() == ["harness.a", "no_sanitizer.a", "runtime.a"]
    assert sh("for n in 1 2 3 4; do echo x | ./$n; done") == "x\n" * 4


@pytest.mark.parametrize(
    ("edited", "stale"),
    [
        ("instrumentation/runtime/server.c", ["runtime"]),
        ("instrumentation/protocol.h", ["runtime"]),
        ("native/havoc.c", ["runtime"]),
        ("instrumentation/pass/plan.h", ["pass"]),
        ("instrumentation/sites.h", ["pass", "runtime"]),
        ("native/executor.c", []),
    ],
)
def test_an_edit_rebuilds_only_what_depends_on_it(edited, stale, monkeypatch):
    clang = toolchain.find_clang()
    toolchain.pass_file(clang), toolchain.runtime_dir(clang)
    for name in ("instrumentation", "native"):
        shutil.copytree(shipped(name), name)
    with open(edited, "a") as file:
        file.write("\n")
    asked = []
    monkeypatch.setattr(toolchain, "shipped", os.path.abspath)
    monkeypatch.setattr("fuzzer.base.cache.build_once", lambda name, _: asked.append(name))
    toolchain.pass_file(clang), toolchain.runtime_dir(clang)
    assert [name.split("-")[0] for name in asked] == stale
