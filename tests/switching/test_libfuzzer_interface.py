"""What harnesses and build scripts use of libFuzzer, beyond LLVMFuzzerTestOneInput."""

import pytest

from tests.engine.support import FUZZER_CC

OWN_MAIN = """
int LLVMFuzzerRunDriver(int *, char ***, int (*)(const uint8_t *, size_t));
static int one(const uint8_t *d, size_t n) { if (n >= 6 && !memcmp(d, "kettle", 6)) abort(); return 0; }
int main(int argc, char **argv) { return LLVMFuzzerRunDriver(&argc, &argv, one); }
"""
# The code has no branch on the input, so only the extra counters show progress.
EXTRA_COUNTERS = """
__attribute__((section("__libfuzzer_extra_counters"))) static volatile uint8_t depth[8];
__attribute__((noinline, no_sanitize("coverage"))) static void descend(const uint8_t *d, size_t n) {
  size_t at = 0;
  while (at < n && at < 6 && d[at] == 0x91 + 7 * at) depth[at++] = 1;
  if (at == 6) abort();
}
HARNESS { descend(d, n); return 0; }
"""
# As with compression, each stored byte depends on all before it.
ENCODED = """
size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);
static void code(uint8_t *to, const uint8_t *from, size_t n, int decode) {
  uint32_t s = 77;
  for (size_t i = 0; i < n; i++) {
    uint8_t in = from[i];
    to[i] = in ^ s >> 16, s = s * 2654435761u + (decode ? to[i] : in) + 1;
  }
}
size_t LLVMFuzzerCustomMutator(uint8_t *d, size_t n, size_t most, unsigned seed) {
  uint8_t t[32];
  code(t, d, n = n < 32 ? n : 32, 1), n = LLVMFuzzerMutate(t, n, most < 32 ? most : 32), code(d, t, n, 0);
  return n;
}
__attribute__((noinline, no_sanitize("coverage"))) static int unseen(const char *t) {
  return t[0] == 'k' && t[1] == 'e' && t[2] == 't' && t[3] == 't' && t[4] == 'l' && t[5] == 'e';
}
HARNESS {
  char t[33] = {0};
  code((uint8_t *)t, d, n < 32 ? n : 32, 1);
  if (CONDITION) abort();
  return 0;
}
"""
OSS_FUZZ_UBSAN = (
    "-fsanitize=shift,signed-integer-overflow,unsigned-integer-overflow",
    "-fno-sanitize-recover=shift,signed-integer-overflow",
)


def test_a_program_with_its_own_main_runs_the_driver(workdir):
    program = workdir.compile(OWN_MAIN, "-fsanitize=fuzzer-no-link")
    assert workdir.call([program, "-max_total_time=60"]).returncode == 77
    workdir.find_crash(program=program)


def test_extra_counters_guide_the_search(workdir):
    workdir.find_crash(program=workdir.compile(EXTRA_COUNTERS))


@pytest.mark.parametrize(
    ("condition", "flags"), [("unseen(t)", ("-x", "words")), ("*(uint64_t *)t == 0x7c31a9e45d0b86f2", ())]
)
def test_llvm_fuzzer_mutate_knows_the_dictionary_and_compared_values(workdir, condition, flags):
    (workdir.folder / "words").write_text('"kettle"\n')
    program = workdir.compile(ENCODED.replace("CONDITION", condition))
    workdir.find_crash("--custom-mutator-only", *flags, program=program)


def test_the_sanitizers_functions_exist_without_a_sanitizer(workdir):
    program = workdir.compile(
        """#include <sanitizer/common_interface_defs.h>
        HARNESS {
          __sanitizer_weak_hook_memcmp(__builtin_return_address(0), d, "kettle", n < 6 ? n : 6, 1);
          __sanitizer_print_stack_trace();
          return 0;
        }"""
    )
    done = workdir.call([program, "seeds/hello"])
    assert (done.returncode, "LLVMFuzzerTestOneInput" in done.stderr) == (0, True)


def test_a_write_to_the_input_is_a_warning_in_a_campaign(workdir):
    program = workdir.compile("HARNESS { if (n) ((volatile uint8_t *)d)[0] ^= 1; return 0; }")
    assert any("const" in warning for warning in workdir.fuzz("-E", 100, program=program)["warnings"])


def test_unsigned_wrap_around_is_no_crash_under_oss_fuzzs_flags(workdir):
    source = "HARNESS { sink = (unsigned)n - 99u; if (n == 3) sink = INT32_MAX - 2 + (int)n; return 0; }"
    program = workdir.compile(source, *OSS_FUZZ_UBSAN)
    done = workdir.call([program, "-max_total_time=60", "-exact_artifact_path=found", "seeds"])
    assert (done.returncode, len((workdir.folder / "found").read_bytes())) == (1, 3)
    workdir.find_crash(program=program)
    assert {len(data) for data in workdir.saved("crashes")} == {3}


def test_libcxx(workdir):
    source = '#include <string>\nHARNESS { if (std::string(d, d + n) == "kettle") throw 1; return 0; }'
    program = workdir.compile(source, "-stdlib=libc++", suffix="cc")
    assert "libstdc++" not in workdir.call(["ldd", program]).stdout
    assert workdir.call([program, "-max_total_time=60"]).returncode == 77


@pytest.mark.parametrize(
    ("flag", "entries", "kept"),
    [("ignorelist", "fun:noisy", "quiet"), ("allowlist", "src:*\nfun:noisy", "noisy")],
)
def test_clangs_coverage_lists(workdir, flag, entries, kept):
    (workdir.folder / "list").write_text(entries)
    (workdir.folder / "a.c").write_text(
        "".join(f"int {name}(int x) {{ return x == 7 ? 5 : 9 / x; }}\n" for name in ("noisy", "quiet"))
    )
    flags = ("-Werror", "-fsanitize=fuzzer-no-link", f"-fsanitize-coverage-{flag}=list")
    assert workdir.call([FUZZER_CC, *flags, "-c", "a.c"]).stderr == ""
    symbols = workdir.call(["nm", "a.o"]).stdout
    assert [name for name in ("noisy", "quiet") if f"{name}.ff_" in symbols] == [kept]
