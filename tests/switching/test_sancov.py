"""Code that another compiler instrumented with SanitizerCoverage: plain clang, gcc and rustc."""

import os
import shutil

import pytest

from tests.engine.support import FUZZER_CC

LOCK = """
void parse(const uint8_t *d, size_t n) {
  if (n < 12 || *(uint32_t *)d != 0x7c31a9e4) return;
  switch (*(uint32_t *)(d + 4)) {
    case 0x1badd00d: sink++; break;
    case 0x5ca1ab1e: if (!memcmp(d + 8, "lime", n - 8 < 4 ? n - 8 : 4))
      abort();
  }
}
"""
DECLARED = "void parse(const uint8_t *, size_t);\n"
CALLER = "HARNESS { parse(d, n); return 0; }"
READER = "int main(void) { uint8_t d[16]; parse(d, read(0, d, 16)); }"


def the_bug(workdir):
    [bug] = workdir.fuzzer("triage out --json")["bugs"]
    return bug["title"], os.path.basename(bug["location"]["file"]), bug["location"]["line"]


@pytest.mark.parametrize(
    "flag",
    [
        "-fsanitize=fuzzer-no-link",
        "-fsanitize-coverage=trace-pc-guard,trace-cmp",
        "-fsanitize-coverage=inline-bool-flag,pc-table,trace-cmp",
    ],
)
def test_an_object_of_plain_clang_gives_edges_and_operands_beside_ours(workdir, flag):
    workdir.compile(LOCK, "-c", "-g", "-fno-builtin", flag, name="lock", compiler="clang-19")
    workdir.find_crash(program=workdir.compile(DECLARED + CALLER, "lock"))
    assert len(workdir.saved("queue")) > 2


@pytest.fixture
def gcc(workdir):
    """Only gcc and binutils are on PATH."""
    (tools := workdir.folder / "tools").mkdir()
    for name in ("gcc", "as", "ld", "ar", "addr2line", "sh"):
        os.symlink(shutil.which(name), tools / name)
    workdir.environment |= {"FUZZER_COMPILER": "gcc", "PATH": str(tools)}
    return workdir


def test_gcc_needs_no_clang_and_says_that_it_gives_no_graph(gcc):
    summary = gcc.find_crash(program=gcc.compile(LOCK + READER))
    assert "snapshot" in summary["checked"]["mode"]
    assert the_bug(gcc) == ("abort in parse", "target.c", 15)
    done = gcc.fuzzer("branches out")
    assert "graph" in done.stdout + done.stderr
    assert "target.c" in gcc.fuzzer("coverage out").stdout


def test_gccs_sanitizer_in_a_shared_library(gcc):
    source = LOCK.replace("abort()", "sink = d[n]")
    gcc.compile(source, "-shared", "-fPIC", "-fsanitize=address", name="lock.so")
    program = gcc.compile(DECLARED + CALLER, "-fsanitize=address", "-Wl,--no-as-needed", "./lock.so")
    done = gcc.call([program, "-max_total_time=60"])
    assert (done.returncode, "heap-buffer-overflow" in done.stderr) == (1, True), done.stderr


FORBIDDING = """#include <sys/mman.h>
int __real_mprotect(void *, size_t, int);
int __wrap_mprotect(void *start, size_t size, int how) {
  if (how == (PROT_READ | PROT_WRITE | PROT_EXEC)) {
    if (atoi(getenv("FORBID"))) return -1;
    fclose(fopen("patched", "w"));
  }
  return __real_mprotect(start, size, how);
}
"""


@pytest.mark.parametrize("flags", [(), ("-no-pie", "-O2", "-fno-plt")])
def test_gccs_stubs_find_what_its_calls_find(gcc, flags):
    gcc.compile(FORBIDDING, "-c", name="forbid", compiler="gcc")
    loop = "for (size_t at = 0; at < 7 * n; at++) if (d[at % n] & 1) sink++; else if (at % 3) sink--;"
    source = LOCK.replace("abort()", "sink--") + CALLER.replace("return", loop + "return")
    program, queues = gcc.compile(source, "forbid", "-Wl,--wrap=mprotect", *flags), []
    for is_forbidden in (True, False):
        gcc.environment["FORBID"] = str(int(is_forbidden))
        gcc.fuzz("-s", 1, "-E", 30000, program=program)
        assert (gcc.folder / "patched").exists() != is_forbidden
        queues.append([path.read_bytes() for path in sorted(gcc.folder.glob("out/default/queue/id*"))])
        shutil.rmtree(gcc.folder / "out")
    assert queues[0] == queues[1] and len(queues[0]) > 4


def test_gxx(gcc):
    source = '#include <string>\nHARNESS { if (std::string(d, d + n) == "kettle") throw 1; return 0; }'
    program = gcc.compile(source, suffix="cc", compiler=FUZZER_CC.with_name("fuzzer-c++"))
    assert gcc.call([program, "-max_total_time=60"]).returncode == 77


# Those that cargo-fuzz passes.
RUST_FLAGS = (
    "-O",
    "-g",
    "-Cpasses=sancov-module",
    *(
        f"-Cllvm-args=-sanitizer-coverage-{name}"
        for name in ("level=4", "inline-8bit-counters", "pc-table", "trace-compares", "stack-depth")
    ),
)
RUST_LOCK = """
#[inline(never)]
fn parse(d: &[u8]) -> u8 {
    if d.len() < 8 || u32::from_le_bytes([d[0], d[1], d[2], d[3]]) != 0x7c31a9e4 { return 0; }
    d[d.len() + d[4] as usize]
}
"""
RUST_PROGRAM = """
fn main() {
    let data = std::fs::read(std::env::args().nth(1).unwrap()).unwrap();
    std::process::exit(parse(&data) as i32 & 1);
}
"""
# As libfuzzer-sys does, it aborts on a panic.
RUST_HARNESS = """
#[no_mangle]
extern "C" fn LLVMFuzzerTestOneInput(d: *const u8, n: usize) -> i32 {
    let data = unsafe { std::slice::from_raw_parts(d, n) };
    std::panic::catch_unwind(|| parse(data)).unwrap_or_else(|_| std::process::abort()) as i32 & 1
}
"""


def rustc(workdir, source, *flags):
    (workdir.folder / "lock.rs").write_text(source)
    done = workdir.call(["rustc", *RUST_FLAGS, *flags, "lock.rs"])
    assert done.returncode == 0, done.stderr
    return "./lock"


@pytest.mark.parametrize(
    ("flags", "place"),
    [
        ((), "lock::parse"),
        (("-Cprefer-dynamic", "-Crpath"), "lock::parse"),
        (("-Ctarget-feature=+crt-static",), "lock.rs:5"),
    ],
)
def test_a_panic_in_a_rust_program_is_a_crash_at_its_line(workdir, flags, place):
    program = rustc(workdir, RUST_LOCK + RUST_PROGRAM, f"-Clinker={FUZZER_CC}", *flags)
    workdir.find_crash(program=program, style="forked")
    assert the_bug(workdir) == (f"panic in {place}", "lock.rs", 5)


def test_the_archive_stands_in_for_libfuzzers(workdir):
    folder = os.path.dirname(workdir.call([FUZZER_CC, "--print-libfuzzer-archive"]).stdout)
    source = "#![no_main]" + RUST_LOCK + RUST_HARNESS
    program = rustc(workdir, source, f"-Lnative={folder}", "-lstatic=frontier_fuzzer")
    done = workdir.call([program, "-max_total_time=60", "-exact_artifact_path=found", "seeds"])
    assert (done.returncode, "index out of bounds" in done.stderr) == (77, True), done.stderr
    assert workdir.call([program, "-minimize_crash=1", "-exact_artifact_path=small", "found"]).returncode == 0
    assert len((workdir.folder / "small").read_bytes()) == 8


def test_an_abort_has_a_stack_under_gccs_ubsan(workdir):
    workdir.environment["FUZZER_COMPILER"] = "gcc"
    done = workdir.call([workdir.compile("HARNESS { abort(); }", "-g", "-fsanitize=undefined"), "-runs=1"])
    assert (done.returncode, "target.c:9" in done.stderr) == (77, True), done.stderr


OPENER = """#include <dlfcn.h>
static void (*parse)(const uint8_t *, size_t);
int LLVMFuzzerInitialize() { parse = dlsym(dlopen("./lock.so", RTLD_NOW), "parse"); return 0; }
"""


def test_an_opened_library_gives_coverage_or_a_warning(workdir):
    workdir.compile(
        LOCK, "-c", "-fPIC", "-fno-builtin", "-fsanitize=fuzzer-no-link", name="lock", compiler="clang-19"
    )
    program = workdir.compile(OPENER + CALLER, "-fsanitize=address")
    assert workdir.shell("clang-19 -shared lock -o lock.so").returncode == 0
    assert "lock.so is instrumented, but gives no coverage" in workdir.call([program, "-runs=9"]).stderr
    assert workdir.shell("fuzzer-cc -shared lock -o lock.so").returncode == 0
    assert workdir.call([program, "-max_total_time=60"]).returncode == 77
