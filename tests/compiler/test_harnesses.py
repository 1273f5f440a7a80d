"""AFL++'s macros, and sanitizers beside our runtime."""

import pytest

from fuzzer.target.executor import RunStatus
from fuzzer.target.native import lib
from tests.compiler.support import PROGRAMS, assert_variants_agree, attempt, fuzzing, sh, taken, write


@pytest.mark.parametrize("version", [14, 19, 22])
@pytest.mark.parametrize("compiler", ["fuzzer-cc -std=c89 -O0", "fuzzer-c++ -O2 -xc++"])
def test_afl_macros_compile_cleanly_and_give_coverage(version, compiler):
    warnings = "-Wall -Wextra -pedantic -Wreserved-identifier -Werror"
    sh(f"FUZZER_CLANG=clang-{version} {compiler} {warnings} {PROGRAMS}/persistent.c")
    assert sh("./a.out", "xy") == "in the loop\nin a static function\n"
    with fuzzing("./a.out") as executor:
        assert executor.server.c.style & lib.FF_STYLE_LOOP
        neither = taken(executor, b"..")
        for data in (b"x.", b".y"):
            assert taken(executor, data) - neither
            assert_variants_agree(executor, data)


def test_main_changes_variant_when_the_fork_point_is_in_another_unit():
    write(
        start_c="void start(void) { __AFL_INIT(); }",
        main_c="""void start(void); int getchar(void), puts(const char *);
        static void parse(int c) { if (c == 'x') puts("x"); }
        int main(void) { start(); parse(getchar()); }""",
    )
    sh("fuzzer-cc start.c main.c")
    with fuzzing("./a.out") as executor:
        assert taken(executor, b"x") - taken(executor, b"y")
        assert_variants_agree(executor, b"x")


FAULTS = {
    "address": ("return data[size];", "heap-buffer-overflow"),
    "undefined": ("return 0x7fffffff + data[0];", "signed integer overflow"),
    "memory": ("int *fresh = malloc(4); if (size == pass(*fresh)) puts(data);", "use-of-uninitialized-value"),
}


@pytest.mark.parametrize("version", [14, 19, 22])
@pytest.mark.parametrize("sanitizer", FAULTS)
def test_a_sanitizers_report_is_a_crash_in_every_variant(version, sanitizer):
    fault, report = FAULTS[sanitizer]
    write(
        harness_c=f"""void *malloc(unsigned long); int puts(const char *);
        int strncmp(const char *, const char *, unsigned long);
        int pass(int n) {{ return n; }}
        int LLVMFuzzerTestOneInput(const char *data, unsigned long size) {{
          if (size > 2 && !strncmp(data, "bad", 3)) {{ {fault} }}
          return 0;
        }}"""
    )
    sh(f"FUZZER_CLANG=clang-{version} fuzzer-cc -fsanitize={sanitizer},fuzzer harness.c")
    assert report in attempt("ASAN_OPTIONS=symbolize=0 MSAN_OPTIONS=symbolize=0 ./a.out", "bad").stderr
    with fuzzing("./a.out") as executor:
        executor.set_timeout(30_000)
        for variant in (lib.FF_FAST, lib.FF_FULL, lib.FF_TRACE):
            assert executor._run(b"bad", variant) == RunStatus.CRASHED
            assert executor._run(b"good", variant) == RunStatus.COMPLETED
