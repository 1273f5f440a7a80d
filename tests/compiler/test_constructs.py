"""Whatever the language, compiler and flags, each variant computes what a plain build does."""

import subprocess

import pytest

from fuzzer.target.executor import RunStatus
from fuzzer.target.native import lib
from tests.compiler.support import PROGRAMS, assert_variants_agree, functions, fuzzing, sh, write

INPUTS = [letter * 16 for letter in (b"a", b"b", b"c")]
SOURCES = {
    "c": f"{PROGRAMS}/constructs.c {PROGRAMS}/constructs_other.c",
    "c++": f"-std=c++20 {PROGRAMS}/classes.cpp {PROGRAMS}/classes_other.cpp",
}
WRAPPERS = {"c": "fuzzer-cc", "c++": "fuzzer-c++"}
BUILDS = [
    (14, "-O0"),
    (14, "-O2 -g -flto=thin -fuse-ld=lld -DNO_IFUNC"),  # which this clang cannot link by itself either
    (14, "-O3 -flto -fuse-ld=gold"),
    (14, "-O1 -fsanitize=address"),
    (19, "-O0 -g -fuse-ld=gold -ffunction-sections -fdata-sections -Wl,--gc-sections"),
    (19, "-O1 -static -s -ffunction-sections -fdata-sections -Wl,--gc-sections"),
    (19, "-O2 -fPIC -fuse-ld=lld -ffunction-sections -fdata-sections -Wl,--gc-sections,--icf=all"),
    (19, "-O2 -flto"),
    (19, "-O3 -flto=thin -fuse-ld=lld"),
    (19, "-O2 -g -fsanitize=address,undefined"),
    (22, "-O0 -flto"),
    (22, "-O2 -g -flto=thin -fuse-ld=lld"),
    (22, "-O3 -fno-pie -no-pie"),
]


@pytest.fixture(scope="module")
def plain_output(tmp_path_factory):
    """What each language's program prints for each input, when built by clang alone."""
    folder, printed = tmp_path_factory.mktemp("plain"), {}
    (folder / "main.c").write_text(
        "long read(int, void *, unsigned long); int LLVMFuzzerTestOneInput(void *, long);"
        "int main(void) { char data[16]; return LLVMFuzzerTestOneInput(data, read(0, data, 16)); }"
    )
    sh(f"cd {folder}; clang-19 -c main.c; clang-19 {SOURCES['c']} main.o -o c")
    sh(f"cd {folder}; clang++-19 {SOURCES['c++']} main.o -o c++")
    for language in SOURCES:
        for data in INPUTS:
            printed[language, data] = subprocess.check_output(folder / language, input=data).decode()
    return printed


@pytest.mark.parametrize("language", SOURCES)
@pytest.mark.parametrize(("version", "flags"), BUILDS)
def test_variants_compute_what_a_plain_build_does(language, version, flags, plain_output, capfd):
    sh(f"FUZZER_CLANG=clang-{version} {WRAPPERS[language]} {flags} -fsanitize=fuzzer {SOURCES[language]}")
    with fuzzing("./a.out", show_output=True) as executor:
        executor.set_timeout(30_000)
        for data in INPUTS:
            for variant in (lib.FF_FAST, lib.FF_FULL, lib.FF_TRACE):
                capfd.readouterr()
                assert executor._run(data, variant) == RunStatus.COMPLETED
                assert capfd.readouterr().err == plain_output[language, data]
            assert_variants_agree(executor, data)
        # An inline function that two units define is in the graph once, not once more as dead code.
        # LLVM 14's link-time optimiser keeps the private members of a group that it discards.
        if version == 14 and "-flto" in flags:
            return
        names = [executor.graph.text(name) for name in executor.graph.functions["name"]]
        assert names.count("_Z5clampIiET_S0_") == (language == "c++")


@pytest.mark.parametrize("version", [14, 19, 22])
@pytest.mark.parametrize("flags", ["-O0 -g", "-O2 -g -fsanitize=memory"])
def test_the_code_passes_the_verifier(version, flags):
    compiler = f"FUZZER_CLANG=clang-{version} fuzzer-cc {flags} -c -emit-llvm"
    sh(f"{compiler} {PROGRAMS}/constructs.c; {compiler} -std=c++20 {PROGRAMS}/classes.cpp")
    for name in ("constructs", "classes"):
        assert ".ff_trace" in sh(f"opt-{version} -passes=verify -S {name}.bc")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_comparisons_of_odd_widths_give_coverage_and_operands(level):
    sh(f"fuzzer-cc {level} -fsanitize=fuzzer {SOURCES['c']}")
    with fuzzing("./a.out") as executor:
        executor.set_timeout(30_000)
        constants = executor.graph.compared_constants()
        assert b"a" * 5 in constants
        assert b"c" * 16 in constants
        assert "odd_widths" in functions(executor, INPUTS[0])


def test_joined_conditions_keep_a_branch_each():
    write(
        main_c="""int puts(const char *);
        void test(int a, int b) { if (a == 0x1234 && b == 0x5678) puts("both"); }
        int main(void) {}"""
    )
    sh("fuzzer-cc -O2 main.c")
    with fuzzing("./a.out") as executor:
        sites = executor.graph.sites[executor.graph.branches["site"]]
        assert [executor.graph.raw(offset) for offset in sites["constant"]] == [
            b"\x34\x12\0\0",
            b"\x78\x56\0\0",
        ]


def test_a_call_with_another_prototype_reaches_every_variant():
    write(
        main_c="""int puts(const char *);
        static int parse(const char *text) { return text[0] == 'x' && puts("x"); }
        int LLVMFuzzerTestOneInput(const char *data) {
          return ((unsigned (*)(const char *, int))parse)(data, 0) > 1;
        }"""
    )
    sh("fuzzer-cc -fsanitize=fuzzer main.c")
    with fuzzing("./a.out") as executor:
        assert_variants_agree(executor, b"x")
