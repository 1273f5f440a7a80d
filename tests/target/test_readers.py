"""Our readers of dictionaries, ELF files and sanitizer reports: right on sound input, and calm on any other.

FUZZER_TEST_ROUNDS=100 runs the seeded fuzzing here, and in tests/native, a hundred times as long.
"""

import contextlib
import os
import random
import re
import struct

import pytest
from elftools.elf.elffile import ELFFile

from fuzzer.base.errors import UsageError
from fuzzer.corpus import dictionary
from fuzzer.corpus.dictionary import load_dictionary, parse_dictionary
from fuzzer.findings.sanitizer import read_report
from fuzzer.target import elf
from fuzzer.target.cfg import Graph
from fuzzer.target.native import ffi, lib

ROUNDS = int(os.environ.get("FUZZER_TEST_ROUNDS", "1"))
CLEAN = (
    b'# comment\nplain="GIF8"\n"\\x00\\xFF"\n\nquote = "a\\"b\\\\c" # why\ndeep@2="deep"\nbare "<a b="c">"\n'
)
TOKENS = [b"GIF8", b"\0\xff", b'a"b\\c', b'<a b="c">']


def mutants(data, count):
    havoc = ffi.new("struct ff_havoc *", {"random": [1], "stack_bits": 3})
    buffer = ffi.new("uint8_t[]", 2 * len(data))
    for _ in range(count * ROUNDS):
        ffi.memmove(buffer, data, len(data))
        yield ffi.buffer(buffer, lib.ff_havoc_mutate(havoc, buffer, len(data), len(buffer)))[:]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.decode().encode("utf-16"),
        CLEAN.replace(b"\n", b" \xc2\xa0\n\t") + b"\x1a",
    ],
)
def test_a_dictionary_however_it_was_saved(content):
    assert parse_dictionary(content, "d") == TOKENS


def test_levels_and_folders(tmp_path):
    (tmp_path / "d").write_bytes(CLEAN)
    assert b"deep" in load_dictionary(f"{tmp_path}/d@2") and b"deep" not in load_dictionary(f"{tmp_path}/d@1")
    (tmp_path / ".DS_Store").write_bytes(bytes(9000))
    assert load_dictionary(tmp_path) == [CLEAN]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'"\\xZ1"', r"bad escape \\xZ1"),
        (b'"\\n"', "bad escape"),
        (b'"ends in \\"', "bad escape"),
        (b"word", "expected"),
        (b'"', "expected"),
        ("\u201cword\u201d".encode(), "expected .* straight double quotes"),
        (b'"' + b"x" * 4097 + b'"', "the token is over the limit of 4096"),
        (b"a" + b" " * 1_000_000 + b"b", "expected"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named(line, message):
    with pytest.raises(UsageError, match=f"^words.dict:2: {message}"):
        parse_dictionary(b'"fine"\n' + line, "words.dict")


def test_limits_on_dictionaries():
    with pytest.raises(UsageError, match="over the limit of 16777216 bytes"):
        load_dictionary("/dev/zero")
    with pytest.raises(UsageError, match="over the limit of 100,000 tokens"):
        parse_dictionary(b'"a"\n' * (dictionary.MAX_TOKENS + 1), "d")


def test_fuzzed_dictionaries():
    read = 0
    for content in mutants(CLEAN, 5000):
        with contextlib.suppress(UsageError):
            tokens = parse_dictionary(content, "d")
            spelled = "".join('"' + "".join(f"\\x{byte:02x}" for byte in token) + '"\n' for token in tokens)
            assert parse_dictionary(spelled.encode(), "d") == tokens
            read += 1
    assert read > 500


@pytest.fixture(scope="module")
def program(builds):
    with open(builds.behaviours("harness"), "rb") as file:
        parsed = ELFFile(file)
        sections = {name: parsed.get_section_by_name(name).data() for name in ("ff_functions", "ff_graph")}
        graph_header = parsed["e_shoff"] + parsed.get_section_index("ff_graph") * parsed["e_shentsize"]
        file.seek(0)
        return file.read(), sections, parsed["e_shoff"], graph_header


def damaged(rng, data, starts):
    changed = bytearray(data)
    for at in rng.sample(starts, rng.randint(1, 3)):
        (old,) = struct.unpack_from("<I", changed, at)
        new = rng.choice((0, 1, old + 1, old - 1, 2 * old, 2**31, -1, rng.getrandbits(rng.randint(1, 32))))
        struct.pack_into("<I", changed, at, new % 2**32)
    return bytes(changed)


def use(module):
    """Whatever the reader accepts must be safe for the graph, and for the C code that walks it."""
    graph = Graph()
    graph.add("module", module)
    graph.weigh_behind(graph.edges["line"].astype("u1") & 1, graph.sides["edge"])
    graph.compared_constants(), graph.words(), graph.sides_named("")


def test_fuzzed_graph_sections(program):
    rng, (descriptors, graph), read = random.Random(1), program[1].values(), 0
    for _ in range(500 * ROUNDS):
        sections = [descriptors, graph]
        which = int(rng.random() < 0.9)
        # The headers and counts are at the start.
        end = min(len(sections[which]), rng.choice((64, 512, 1 << 30)))
        sections[which] = damaged(rng, sections[which], range(0, end, 4))
        if rng.random() < 0.1:
            sections[which] = sections[which][: rng.randrange(end)]
        try:
            module = elf.parse_module(*sections)
        except ValueError:
            continue
        use(module)
        read += 1
    assert 50 * ROUNDS < read < 450 * ROUNDS


def test_fuzzed_elf_headers(program, tmp_path):
    rng, (content, _, headers, _), refused = random.Random(1), program, 0
    for _ in range(100 * ROUNDS):
        starts = rng.choice((range(0, 64, 4), range(headers, len(content), 4)))
        (tmp_path / "elf").write_bytes(damaged(rng, content, starts))
        try:
            elf.read_module(str(tmp_path / "elf"))
        except UsageError as error:
            assert "rebuild it with fuzzer-cc" in str(error)
            refused += 1
    assert refused > 10


def test_the_limit_on_a_section(program, tmp_path):
    content = bytearray(program[0])
    struct.pack_into("<Q", content, program[3] + 32, 1 << 40)
    (tmp_path / "elf").write_bytes(content)
    with pytest.raises(UsageError, match="ff_graph is over the limit of 1024 MiB"):
        elf.read_module(str(tmp_path / "elf"))


def test_fuzzed_sanitizer_reports(workdir):
    workdir.behaviours("overreads", ASAN_OPTIONS="symbolize=0:print_legend=0")
    workdir.seed(over=b"OVER")
    real = workdir.call([workdir.builds.behaviours("asan"), "seeds/over"]).stderr.encode()
    others = (
        b"a.c:1:2: runtime error: division by zero\n    #0 0x1f in f /a.c:1:2\n"
        b"==1==ERROR: LeakSanitizer: detected memory leaks\nDirect leak of 1 byte(s)\n    #0 0x1 (/x+0x2)\n"
        b"x: a.c:1: f: Assertion `x' failed.\n==1==ERROR: AddressSanitizer: SEGV on unknown address 0x0\n"
    )
    assert read_report(real).kind == "heap-buffer-overflow"
    for sample in (real, others):
        for text in mutants(sample, 1000):
            if report := read_report(text):
                assert re.fullmatch(r"[\w-]+", report.kind)
                assert all("\n" not in str(frame) for frame in report.frames)
