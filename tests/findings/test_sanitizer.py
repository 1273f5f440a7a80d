"""Reports are read as the sanitizers print them, and nothing makes the reader fail."""

import os
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzer.findings.sanitizer import Frame, read_report, read_reports


@pytest.fixture(scope="module")
def printed(build):
    """As a user sees it: symbolised by the sanitizer, and in colour."""
    environment = os.environ | {"ASAN_OPTIONS": "color=always"}
    return subprocess.run([build("asan")], input=b"!u", capture_output=True, env=environment).stderr


def test_a_real_report(printed, line_of):
    report = read_report(b"no newline \xff before it" + printed.lstrip(b"=\n"))
    assert (report.tool, report.kind) == ("AddressSanitizer", "heap-use-after-free")
    assert (report.access, report.size) == ("write", 1)
    assert (report.frames[0].function, report.frames[0].line) == ("use_freed", line_of("use after free"))
    assert report.related[0].title.startswith("freed by")
    assert report.related[0].frames[1].line == line_of("freed")


def test_ubsan_with_no_stack(build, line_of):
    report = read_report(subprocess.run([build("ubsan")], input=b"!i", capture_output=True).stderr)
    assert (report.kind, report.frames[0].line) == ("signed-integer-overflow", line_of("overflow"))


@pytest.mark.parametrize(
    ("text", "frame"),
    [
        ("0x1 in f(int, char*) const /a b/c.cc:3:4", Frame("f(int, char*) const", "/a b/c.cc", 3, 4)),
        ("0x1 in f src/c.c:3", Frame("f", "src/c.c", 3)),
        ("0x1 in g(int) (/a (b)/t+0x2f) (BuildId: 0a)", Frame("g(int)", module="/a (b)/t", offset=47)),
        ("0x1  (/a (/b/t+0x2f)", Frame(module="/a (/b/t", offset=47)),
        ("f /c.c:3:4 (t+0x2f)", Frame("f", "/c.c", 3, 4, "t", 47)),
        ("0x0  (<unknown module>)", Frame()),
    ],
)
def test_frames(text, frame):
    assert read_report(f"==1==ERROR: AddressSanitizer: x\n    #0 {text}\r\n").frames == (frame,)


def test_the_last_report_ended_the_program(printed):
    output = b"a.c:1:2: runtime error: division by zero\n" + printed
    assert [report.kind for report in read_reports(output)] == [
        "integer-divide-by-zero",
        "heap-use-after-free",
    ]
    assert read_report(output).kind == "heap-use-after-free"
    assert read_report(b"ERROR: bad input\n    #0 0x1 in f a.c:1\n") is None


@settings(max_examples=300, deadline=None, database=None, derandomize=True)
@given(st.data())
def test_damaged_reports(printed, data):
    pieces = st.one_of(
        st.binary(max_size=8),
        st.sampled_from(
            [b"\n", b"9" * 5000, b"\nSUMMARY: ", b": runtime error: ", b"\n#0 ", b"+0x1)", b" (/"]
        ),
        st.sampled_from([b"ERROR: LeakSanitizer: detected memory leaks\n", b"\nDirect leak of 1 byte"]),
    )
    output = printed
    for start, length, piece in data.draw(
        st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 400), pieces), max_size=6)
    ):
        output = output[:start] + piece + output[start + length :]
    for report in read_reports(output):
        assert re.fullmatch(r"[\w-]+", report.kind)
