"""Build scripts, sources and environments that were written for AFL++."""

import pytest

from tests.engine.support import FUZZER_CC

BRANCH = "int noisy(int x) { return x == 1234 ? 5 : 9 / x; }\n"


@pytest.fixture
def unit(workdir):
    (workdir.folder / "a.c").write_text(BRANCH + "int at(int *p, int i) { char b[40]; return b[i] + p[i]; }")
    return workdir


@pytest.mark.parametrize(
    ("variable", "symbol"),
    [
        ("AFL_USE_ASAN", "__asan_report"),
        ("AFL_USE_MSAN", "__msan_"),
        ("AFL_USE_TSAN", "__tsan_read"),
        ("AFL_USE_UBSAN", "__ubsan_handle_divrem_overflow_abort"),
        ("AFL_HARDEN", "__stack_chk_fail"),
    ],
)
def test_a_variable_chooses_a_sanitizer(unit, variable, symbol):
    assert symbol in unit.shell(f"{variable}=1 fuzzer-cc -Werror -w -c a.c && nm a.o").stdout


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("AFL_LLVM_LAF_ALL=1 fuzzer-cc", "AFL_LLVM_LAF_ALL is ignored"),
        ("AFL_INST_RATIO=50 fuzzer-cc", "AFL_INST_RATIO is ignored"),
        ("fuzzer-cc -m32", "32-bit pointers is not instrumented"),
        ("FUZZER_COMPILER=gcc FUZZER_INST_MODE=fast fuzzer-cc", "ignored with gcc"),
    ],
)
def test_what_a_build_ignores_gets_a_note(unit, command, note):
    done = unit.shell(f"{command} -c a.c")
    assert (done.returncode, note in done.stderr) == (0, True), done.stderr
    assert unit.shell(f"AFL_QUIET=1 {command} -c a.c").stderr == ""


def test_variables_of_a_run_work_or_get_a_note(workdir):
    workdir.environment |= {"AFL_INPUT_LEN_MAX": "3", "AFL_CRASH_EXITCODE": "5", "AFL_SKIP_CPUFREQ": "1"}
    said = workdir.fuzz("-E", 5000, program=workdir.compile("HARNESS { if (n > 3) abort(); return 0; }"))[
        "said"
    ]
    assert (workdir.saved("crashes"), "AFL_CRASH_EXITCODE is ignored" in said) == ([], True)
    assert "CPUFREQ" not in said


SELECTIVE = """
__AFL_COVERAGE();
__AFL_FUZZ_INIT();
int main(void) {
  uint8_t *d = __AFL_FUZZ_TESTCASE_BUF;
  while (__AFL_LOOP(1000)) {
    int n = __AFL_FUZZ_TESTCASE_LEN;
    __AFL_COVERAGE_OFF();
    if (n && d[0] == 'o') sink++;
    __AFL_COVERAGE_ON();
    if (n && d[0] == 'd') { sink--; __AFL_COVERAGE_SKIP(); }
    if (n && d[0] == 'k') sink *= 3;
  }
}
"""


def test_coverage_macros_hide_code_and_skip_inputs(workdir):
    workdir.fuzz("-E", 30000, program=workdir.compile(SELECTIVE))
    firsts = {data[:1] for data in workdir.saved("queue")}
    assert b"k" in firsts and not firsts & {b"o", b"d"}


@pytest.mark.parametrize(
    ("variables", "ending"),
    [
        ({"AFL_USE_ASAN": "1"}, "__AFL_LEAK_CHECK(); _exit(0);"),
        ({"AFL_USE_ASAN": "1", "ASAN_OPTIONS": "detect_leaks=1"}, ""),
        ({"AFL_USE_LSAN": "1"}, ""),
    ],
)
def test_a_plain_programs_leak_is_found_when_asked_for(workdir, variables, ending):
    workdir.environment |= variables
    source = """void *volatile kept;
    int main(void) {
      for (int left = getchar() == 'L' ? 9 : 0; left; left--) kept = malloc(9);
      ENDING
    }"""
    workdir.seed(leak=b"L")
    done = workdir.run(
        "-E", 0, "--fail-on-finding", program=workdir.compile(source.replace("ENDING", ending))
    )
    assert (done.returncode, "leak" in done.stdout.replace("leaks checked", "")) == (1, True), done.stdout
    assert workdir.saved("crashes") + workdir.saved("leaks") == [b"L"]


POST_PROCESS = """
#include <stddef.h>
static unsigned char made[4], sent[5];
void *afl_custom_init(void *afl, unsigned seed) { return made; }
void afl_custom_deinit(void *state) {}
size_t afl_custom_fuzz(void *state, unsigned char *in, size_t n, unsigned char **out, unsigned char *other,
                       size_t other_size, size_t most) {
  return made[0]++, *out = made, 4;
}
size_t afl_custom_post_process(void *state, unsigned char *in, size_t n, unsigned char **out) {
  return sent[0] = 'h', sent[1] = n ? in[0] : 0, *out = sent, 5;
}
"""


def test_a_custom_mutator_is_loaded_and_all_that_it_makes_is_post_processed(workdir):
    (workdir.folder / "m.c").write_text(POST_PROCESS)
    assert workdir.shell("gcc -shared -fPIC m.c -o m.so").returncode == 0
    workdir.environment |= {"AFL_CUSTOM_MUTATOR_LIBRARY": "./m.so", "AFL_CUSTOM_MUTATOR_ONLY": "1"}
    workdir.find_crash(
        program=workdir.compile("HARNESS { if (n != 5 || d[0] != 'h' || d[1] == 200) abort(); }")
    )
    assert workdir.saved("crashes") == [b"h\xc8\0\0\0"]


@pytest.mark.parametrize("compiler", ["clang", "gcc"])
def test_cmake_with_lto_and_a_static_library(workdir, compiler):
    files = {
        "l.c": "void parse(const char *d, unsigned long n) {"
        "if (n > 3 && *(int *)d == 77777) __builtin_trap(); }",
        "h.c": "void parse(const char *, unsigned long);\n"
        "int LLVMFuzzerTestOneInput(const char *d, unsigned long n) { return parse(d, n), 0; }",
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(t C)\nadd_library(l STATIC l.c)\n"
        "add_executable(h h.c)\ntarget_link_libraries(h l -fsanitize=fuzzer)",
    }
    for name, text in files.items():
        (workdir.folder / name).write_text(text)
    workdir.environment |= {"FUZZER_COMPILER": compiler, "CC": str(FUZZER_CC)}
    done = workdir.shell("cmake -B b -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON && cmake --build b")
    assert done.returncode == 0, done.stdout + done.stderr
    assert workdir.call(["b/h", "-max_total_time=60"]).returncode == 77


def test_ccache_tells_our_settings_apart_and_still_caches(unit):
    (unit.folder / "deny").write_text("fun:noisy")
    unit.environment["CCACHE_DIR"] = str(unit.folder / "cache")
    for setting, is_instrumented in (("FUZZER_DENYLIST=$PWD/deny", False), ("", True), ("", True)):
        symbols = unit.shell(f"rm -f a.o; {setting} ccache fuzzer-cc -c a.c && nm a.o").stdout
        assert ("noisy.ff_" in symbols, "noisy" in symbols) == (is_instrumented, True)
    assert "preprocessed_cache_hit\t1" in unit.shell("ccache --print-stats").stdout
