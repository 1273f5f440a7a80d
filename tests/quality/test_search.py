"""How well the engine searches with no help: each puzzle must open within a fixed number of executions."""

import json
import signal
import subprocess
import zlib

import pytest

from tests.quality.support import PUZZLES, build, campaign, fuzzer, harness


def opens(folder, executions, least=5, **options):
    """The crashes of five campaigns, of which `least` must find one. A single one could pass by luck."""
    crashes = []
    for number in range(1, 6):
        summary = campaign(folder, "-s", number, "-E", executions, "--stop-on-crash", **options)
        assert not summary["unconfirmed"]
        out = (folder / "out").rename(folder / f"out-{number}")  # or the next would resume it
        crashes += sorted(out.glob("default/crashes/id:*"))[:1]
    assert len(crashes) >= least, crashes
    return crashes


@pytest.mark.parametrize(
    ("puzzle", "executions"),
    [
        ("magic", 50_000),
        ("keywords", 50_000),
        ("length", 50_000),
        ("checksum", 200_000),
        ("distance", 2_000_000),
    ],
)
def test_a_puzzle_opens_from_hello_and_the_input_aborts_a_plain_build(tmp_path, puzzle, executions):
    source = PUZZLES / f"operand_{puzzle}.c"
    build(tmp_path, source)
    crashes = opens(tmp_path, executions)
    plain = build(tmp_path, source, PUZZLES / "file_main.c", flags=["-O2"], compiler="clang-19", name="plain")
    assert {subprocess.run([plain, crash]).returncode for crash in crashes} == {-signal.SIGABRT}


@pytest.mark.parametrize(("puzzle", "executions"), [("far", 100_000), ("square", 5_000)])
def test_descent_opens_a_computed_puzzle(tmp_path, puzzle, executions):
    # The search has a long tail here. Without descent, no random seed succeeds within these limits.
    build(tmp_path, PUZZLES / f"arithmetic_{puzzle}.c")
    assert all(crash.stat().st_size >= 8 for crash in opens(tmp_path, executions, least=3))


@pytest.mark.parametrize("command", [("./target", "@@"), ("./target",)])
def test_a_puzzle_opens_as_a_plain_program(tmp_path, command):
    build(tmp_path, PUZZLES / "operand_magic.c", PUZZLES / "file_main.c", flags=["-O0"])
    starts = {crash.read_bytes()[:8] for crash in opens(tmp_path, 50_000, command=command)}
    assert starts == {(0x1BADC0DE5EEDF00D).to_bytes(8, "little")}


TEXT = "char text[64] = {0}; memcpy(text, data, size < 63 ? size : 63);"
ENCODINGS = {
    "24 bits, big-endian": "volatile int v = data[1] << 16 | data[2] << 8 | data[3];"
    "if (v == 0x9a31c7) abort();",
    "sign extension": "int32_t n; memcpy(&n, data, 4); volatile int64_t v = n;if (v == -1234567890) abort();",
    "offset": "uint64_t n; memcpy(&n, data, 8); volatile uint64_t v = n + 0x1111222233334444;"
    "if (v == 77) abort();",
    "decimal": TEXT + "if (strtol(text, 0, 10) == -918273645012) abort();",
    "hex": TEXT + "if (strtoul(text, 0, 16) == 0xfeedface1234) abort();",
    "double": "double d; memcpy(&d, data, 8); if (d > 3.14159 && d < 3.1416) abort();",
    "128 bits": "unsigned __int128 v; memcpy(&v, data, 16);"
    "if (v == ((unsigned __int128)0x1122334455667788 << 64 | 0x99aabbccddeeff11)) abort();",
    "merged conditions": "uint64_t w[2]; memcpy(w, data, 16);"
    "if (((w[0] ^ 0x1827364554637281) | (w[1] ^ 0x9182736455463728)) == 0) abort();",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_operands_are_replaced_through_simple_encodings(tmp_path, encoding):
    build(tmp_path, harness("if (size < 16) return 0;\n" + ENCODINGS[encoding]))
    assert all(crash.stat().st_size >= 16 for crash in opens(tmp_path, 300_000, seed=b"1234 hello, world"))


def test_fuzzing_goes_on_behind_checksums_and_what_is_saved_passes_them(tmp_path):
    # Only mutation opens this: no comparison's operand is in the input.
    body = """
    int depth = 0;
    for (; size >= 12; data += 12, size -= 12) {
      uint32_t stored = data[8] << 24 | data[9] << 16 | data[10] << 8 | data[11];
      if (stored != (uint32_t)crc32(0, data, 8)) return 0;
      static volatile uint8_t table[256] = {[0x91] = 1, [0x17] = 2, [0xe4] = 3};
      if (table[data[depth]] == 1 && depth == 0) depth = 1;
      if (table[data[depth]] == 2 && depth == 1) depth = 2;
      if (table[data[depth]] == 3 && depth == 2) abort();
    }"""
    source = harness(body, "unsigned long crc32(unsigned long, const void *, unsigned);")
    build(tmp_path, source, flags=["-O1", "-fsanitize=fuzzer", "-Wl,--no-as-needed", "-l:libz.so.1"])
    record = b"abcdefgh"
    for crash in opens(tmp_path, 3_000_000, seed=2 * (record + zlib.crc32(record).to_bytes(4, "big"))):
        assert crash.read_bytes()[8:12] == zlib.crc32(crash.read_bytes()[:8]).to_bytes(4, "big")


def test_branches_lists_the_place_operands_and_distance(tmp_path):
    build(tmp_path, PUZZLES / "agent_impossible.c")
    campaign(tmp_path, "-s", 1, "-E", 800_000)
    [branch] = json.loads(fuzzer(tmp_path, "branches", "out", "--json").stdout)
    line = (PUZZLES / "agent_impossible.c").read_text().splitlines()[branch["line"] - 1]
    assert "area == 0x51f3a2c6" in line
    assert (branch["wanted"], branch["right"]) == ("==", "0x51f3a2c6")
    assert 0 < branch["distance"] == abs(int(branch["left"], 16) - 0x51F3A2C6) < 1 << 20
    assert f"agent_impossible.c:{branch['line']}" in fuzzer(tmp_path, "branches", "out").stdout


def test_an_overflow_of_a_large_block_does_not_reach_the_fuzzers_memory(tmp_path):
    # So large a block is mapped right below the lowest mapping, which would be ours.
    body = """
    if (size && data[0] == 'X') {
      char *volatile block = malloc(512 << 20);
      memset(block + (512 << 20), 0x41, 64 << 10);
    }"""
    build(tmp_path, harness(body))
    summary = campaign(tmp_path, "-s", 1, "-E", 20_000, "-V", 20)
    assert summary["executions"] >= 20_000 and summary["crashes"] + summary["unconfirmed"]
    assert "fork server" not in summary["stderr"]
