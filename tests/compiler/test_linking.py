"""Libraries, partial links and plugins: one runtime and one map, and plain behaviour outside the fuzzer."""

from pathlib import Path

import pytest

from fuzzer.target.executor import RunStatus
from tests.compiler.support import (
    HARNESS,
    LIBRARY,
    MAIN,
    assert_library_is_covered,
    assert_variants_agree,
    attempt,
    functions,
    fuzzing,
    sh,
    write,
)

HOST = """#include <dlfcn.h>
#include <stdio.h>
int main(void) {
  for (int round = 0; round < 2; round++) {
    void *plugin = dlopen("./libparse.so", RTLD_NOW | RTLD_LOCAL);
    int (*parse)(const char *) = dlsym(plugin, "parse");
    char text[1] = {round ? getchar() : 0};
    parse(text);
    dlclose(plugin);
  }
}
"""
SHARED = "fuzzer-cc -O2 -fPIC -shared"
HERE = "-L. -Wl,-rpath,$PWD"


@pytest.fixture(autouse=True)
def _sources(_clean_build_folder):
    write(parse_c=LIBRARY, main_c=MAIN, harness_c=HARNESS, host_c=HOST)


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,--no-undefined",
        "-Wl,-z,defs -fuse-ld=gold",
        "-z defs -fuse-ld=lld -Wl,--gc-sections",
        "-Xlinker -z -Xlinker defs -Xlinker -S -Xlinker -E",
        "-Wl,--no-allow-shlib-undefined,--unresolved-symbols=report-all -nostdlib -lc",
        "-Wl,--version-script=names.map,--exclude-libs=ALL -flto -s",
    ],
)
def test_a_shared_library_links_and_gives_coverage(flags):
    write(names_map="V1 { global: parse; local: *; };")
    sh(f"{SHARED} {flags} parse.c -o libparse.so; fuzzer-cc main.c {HERE} -lparse")
    assert assert_library_is_covered("./a.out") == ["a.out", "libparse.so"]


def test_a_library_exports_nothing_of_ours():
    sh(f"{SHARED} parse.c -o libparse.so")
    symbols = [line.split() for line in sh("readelf -W --dyn-syms libparse.so").splitlines()]
    assert [row[-1] for row in symbols if "DEFAULT" in row and "UND" not in row] == ["parse"]


@pytest.mark.parametrize("partial", ["fuzzer-cc -r", "fuzzer-cc -nostdlib -no-pie -Wl,-r,-x", "ld -r"])
def test_partial_links_and_archives_hold_one_runtime(partial):
    sh(f"fuzzer-cc -c parse.c main.c; {partial} parse.o -o one.o; {partial} main.o -o two.o")
    sh("ar rcs libone.a one.o; fuzzer-cc two.o libone.a -Wl,--gc-sections; strip a.out")
    assert assert_library_is_covered("./a.out") == ["a.out"]


def test_two_libraries_share_one_map_even_in_a_plain_program():
    write(
        outer_c="int parse(const char *); int outer(const char *text) { return *text ? parse(text) : 0; }",
        plain_c=MAIN.replace("parse", "outer"),
    )
    sh(f"{SHARED} parse.c -o libparse.so; {SHARED} outer.c {HERE} -lparse -o libouter.so")
    sh(f"clang-19 plain.c {HERE} -louter -o plain; fuzzer-cc plain.c {HERE} -louter")
    assert assert_library_is_covered("./plain") == ["libouter.so", "libparse.so"]
    assert assert_library_is_covered("./a.out") == ["a.out", "libouter.so", "libparse.so"]


@pytest.mark.parametrize("compiler", ["fuzzer-cc", "clang-19"])
def test_a_plugin_gives_coverage_after_it_was_closed_and_opened_again(compiler):
    sh(f"{SHARED} parse.c -o libparse.so; {compiler} host.c")
    assert sh("./a.out", "x") == "x\n"
    assert assert_library_is_covered("./a.out").count("libparse.so") == 1


def test_a_program_overrides_a_librarys_function_in_every_variant():
    write(
        library_c="""void abort(void); __attribute__((noinline)) int parse(const char *text) { abort(); }
        int outer(const char *text) { return parse(text); }""",
        main_c=MAIN.replace("parse", "outer"),
    )
    sh(f"{SHARED} -O0 library.c -o library.so; fuzzer-cc main.c parse.c ./library.so")
    assert_library_is_covered("./a.out")


def test_objects_link_without_the_wrapper_and_run_plainly():
    sh("fuzzer-cc -c parse.c main.c; gcc parse.o main.o")
    done = attempt("./a.out", "x")
    assert (done.returncode, done.stdout, done.stderr) == (1, "x\n", "")


def test_a_program_that_the_target_starts_runs_plainly():
    write(outer_c='int system(const char *); int main(void) { return system("echo x | ./tool >said") < 0; }')
    sh("fuzzer-cc parse.c main.c -o tool; fuzzer-cc outer.c")
    with fuzzing("./a.out") as executor:
        executor.set_timeout(30_000)
        assert functions(executor, b"") == {"main"}
    assert Path("said").read_text() == "x\n"


@pytest.mark.parametrize(
    "compiler",
    [
        "fuzzer-cc -static-pie",
        "fuzzer-cc -static -fuse-ld=gold",
        "fuzzer-cc -static -fuse-ld=lld",
        "fuzzer-cc -fno-integrated-as -Wl,--gc-sections",
        "FUZZER_CLANG=clang-14 fuzzer-cc -flegacy-pass-manager",
    ],
)
def test_rarer_ways_to_build_a_program(compiler):
    sh(f"{compiler} parse.c main.c")
    assert_library_is_covered("./a.out")


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_an_oss_fuzz_script_with_its_harness_in_an_archive(linker):
    write(tool_c="int main(void) { return 3; }")
    sh(f"""CFLAGS="-O1 -g1 -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION -fsanitize=fuzzer-no-link"
        LIB_FUZZING_ENGINE=-fsanitize=fuzzer
        fuzzer-cc -Werror $CFLAGS -c tool.c parse.c harness.c
        ar rcs all.a tool.o parse.o harness.o
        fuzzer-c++ -Werror $CFLAGS -fuse-ld={linker} all.a $LIB_FUZZING_ENGINE -o target""")
    assert_library_is_covered("./target")
    assert sh("printf x >input; ./target -runs=0 input 2>/dev/null") == "x\n"


def test_a_harness_gets_what_libfuzzer_would_give_it():
    """Its `main` beats a weak one, and libm and the C++ library come unasked."""
    write(
        extra_cpp="""extern "C" double cbrt(double);
        double *root(double x) { return new double(cbrt(x)); }
        __attribute__((weak)) int main() { return 3; }"""
    )
    sh("fuzzer-cc -fsanitize=fuzzer extra.cpp parse.c harness.c")
    with fuzzing("./a.out") as executor:
        assert executor.server.is_harness
        assert_variants_agree(executor, b"x")
    sh("fuzzer-c++ -static-libstdc++ -fsanitize=fuzzer extra.cpp -xc parse.c harness.c")
    assert "libstdc++" not in sh("readelf -d a.out")


@pytest.mark.parametrize("sanitizer", ["address", "memory"])
def test_a_sanitized_library_reports_through_the_programs_sanitizer(sanitizer):
    write(
        fault_c="""int parse(const char *text) {
          char *fresh = __builtin_malloc(8);
          if (*text == 'x' && (fresh[0] == 7 || fresh[8] == 7)) __builtin_printf("odd");
          return 0;
        }"""
    )
    sh(f"{SHARED} -O0 -fsanitize={sanitizer} fault.c -o fault.so")
    sh(f"fuzzer-cc -fsanitize=fuzzer,{sanitizer} harness.c ./fault.so")
    with fuzzing("./a.out") as executor:
        executor.set_timeout(30_000)
        assert_variants_agree(executor, b"y")
        assert executor.run(b"x") == RunStatus.CRASHED
