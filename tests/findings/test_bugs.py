"""One cause is one key, and the stack names the line, in every kind of build."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.findings import stacks
from fuzzer.findings.bugs import Failure, replay
from fuzzer.findings.sanitizer import read_report
from fuzzer.target.command import ExitKind, Target


def bug_key(target, data, timeout_s=10):
    failure = replay(target, data, timeout_s)
    return failure.key if failure and failure.ending is ExitKind.CRASHED else None


@pytest.mark.parametrize(
    ("name", "data", "title", "label", "severity"),
    [
        ("plain", b"!n", "null-dereference (write) in store", "first store", "low"),
        ("plain", b"!c", "null-dereference in LLVMFuzzerTestOneInput", "wild call", "low"),
        ("plain", b"!a", "assertion-failure in LLVMFuzzerTestOneInput", "assertion", "low"),
        ("gcc", b"!N", "null-dereference (write) in store", "second store", "low"),
        ("gcc-asan", b"!u", "heap-use-after-free (write) in use_freed", "use after free", "high"),
        ("asan", b"!o", "heap-buffer-overflow (read) in overread", "overread", "medium"),
        ("asan", b"!p", "heap-buffer-overflow (read) in LLVMFuzzerTestOneInput", "printing", "medium"),
        ("asan", b"!a", "assertion-failure in LLVMFuzzerTestOneInput", "assertion", "low"),
        ("ubsan", b"!i", "signed-integer-overflow in LLVMFuzzerTestOneInput", "overflow", "low"),
    ],
)
def test_causes(target, line_of, name, data, title, label, severity):
    failure = replay(target(name), data)
    assert (failure.title, failure.frames[0].line, failure.severity.value) == (
        title,
        line_of(label),
        severity,
    )


@pytest.mark.parametrize("name", ["plain", "asan", "gcc", "stripped"])
def test_keys(target, name):
    program = target(name)
    with ThreadPoolExecutor(2) as pool:
        inputs = (b"!n", b"padded!n", b"!N", b"!a", b"fine")
        first, again, *others, fine = pool.map(lambda data: bug_key(program, data), inputs)
    assert first == again and fine is None
    assert len({first, *others} - {None}) == 3


def test_recursion_is_one_bug_wherever_the_stack_ends(target):
    failures = [replay(target(name), b"!r") for name in ("plain", "asan", "gcc") for _ in range(2)]
    assert {(f.report.kind, f.functions) for f in failures} == {("stack-overflow", ("ping", "pong"))}
    assert len({failure.key for failure in failures}) == 1


def test_a_race_is_one_bug_whichever_thread_comes_second():
    def key(first, second):
        text = f"WARNING: ThreadSanitizer: data race\n  {first}\n\n  Previous {second}\n"
        return Failure(ExitKind.CRASHED, read_report(text)).key

    reader, writer = "read of size 4:\n #0 get /a.c:3", "write of size 4:\n #0 set /a.c:9"
    assert key(reader, writer) == key(writer, reader) != key(writer, writer)


def test_an_overwritten_return_address_is_severe(tmp_path):
    source = "void f(int n) { char b[8]; __builtin_memset(b, 'A', n); }\nint main(void) { f(64); }"
    command = ["gcc", "-g", "-fstack-protector" if platform.machine() != "x86_64" else "-fno-stack-protector"]
    subprocess.run([*command, "-xc", "-", "-o", tmp_path / "t"], input=source, text=True, check=True)
    failure = replay(Target((str(tmp_path / "t"),)), b"")
    assert (failure.title, failure.severity.value) == ("stack-smashing in f", "high")


def test_hangs_and_ooms_are_not_crashes(target):
    assert bug_key(target("plain"), b"!h", 0.1) is None
    assert bug_key(target("plain"), b"!m") is None


def test_a_static_build_has_only_its_signal_and_words(target):
    kinds = [replay(target("static"), data).report.kind for data in (b"!n", b"!a")]
    assert kinds == ["signal-11", "assertion-failure"]


def test_the_users_options_do_not_hide_the_report(target, monkeypatch, tmp_path):
    usual = bug_key(target("asan"), b"!o")
    monkeypatch.setenv(
        "ASAN_OPTIONS", f"log_path={tmp_path}/log:stack_trace_format=%n:strip_path_prefix=/tmp/"
    )
    assert bug_key(target("asan"), b"!o") == usual


def test_without_a_symbolizer(target, monkeypatch):
    plain = target("plain")
    monkeypatch.setattr("fuzzer.target.symbolizer.symbolizer", lambda: None)
    monkeypatch.setattr(stacks, "_symbolizer_for", stacks._symbolizer_for.__wrapped__)
    monkeypatch.setattr("fuzzer.target.symbolizer.shutil.which", lambda name: None)
    monkeypatch.setattr(stacks, "_known", {})
    assert bug_key(plain, b"!n") != bug_key(plain, b"!N")
    assert "llvm-symbolizer is missing" in stacks.missing_tools()[0]


def test_an_uncaught_exception_is_placed_in_the_programs_own_code(tmp_path):
    source = "#include <array>\nint at(int i) { return std::array<int, 1>().at(i); }\nint main() { at(1); }"
    subprocess.run(
        ["clang++-19", "-g", "-xc++", "-", "-o", tmp_path / "t"], input=source, text=True, check=True
    )
    assert replay(Target((str(tmp_path / "t"),)), b"").title == "uncaught-exception in at(int)"
