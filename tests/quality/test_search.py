"""How well the engine searches with no help: each puzzle must open within a fixed number of executions."""

import json
import signal
import subprocess
import zlib

import pytest

from tests.quality.support import PUZZLES, TOOLS, build, campaign, fuzzer, harness


def opens(folder, executions, least=None, **options):
    """The crashes of three campaigns that must all find one, or of five of which `least` must.

    A single one could pass by luck.
    """
    crashes, least, count = [], least or 3, 5 if least else 3
    for number in range(1, count + 1):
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
        ("dispatch", 2_000_000),
        ("recoded", 500_000),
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
    "long double": "long double d = 0; memcpy(&d, data, 10); if (d > 2.71828L && d < 2.71829L) abort();",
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
    for crash in opens(
        tmp_path, 3_000_000, least=4, seed=2 * (record + zlib.crc32(record).to_bytes(4, "big"))
    ):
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


def test_several_constraints_on_the_same_bytes_are_met(tmp_path):
    body = """const volatile uint8_t *b = data;
    if (size >= 4 && b[0] + b[1] + b[2] + b[3] == 600 && (b[0] ^ b[1] ^ b[2] ^ b[3]) == 0x5a)
      if (b[0] + b[1] == 377 && b[2] - b[3] == 55) abort();"""
    build(tmp_path, harness(body))
    assert {tuple(crash.read_bytes()[2:4]) for crash in opens(tmp_path, 3_000_000, least=4)} == {(139, 84)}


def test_a_state_machine_in_a_table_guides_the_search(tmp_path):
    body = """static const uint8_t next[8][256] = {
      [0][0xc3] = 1, [1][0x19] = 2, [2][0x8e] = 3, [3][0xf4] = 4, [4][0xa7] = 5, [5][0x92] = 6};
    static const uint8_t accepts[8] = {[6] = 1};
    int state = 0;
    for (size_t at = 0; at < size && at < 6; at++) state = next[state][data[at]];
    if (*(const volatile uint8_t *)&accepts[state]) abort();"""
    build(tmp_path, harness(body))
    assert {crash.read_bytes()[:6] for crash in opens(tmp_path, 8_000_000)} == {b"\xc3\x19\x8e\xf4\xa7\x92"}


def test_the_closest_input_survives_a_resume(tmp_path):
    body = """uint32_t h = 2166136261u;
    for (size_t i = 0; i < size && i < 32; i++) h = (h ^ data[i]) * 16777619u, h ^= h >> 15;
    if ((uint64_t)h * h == 0x2f0e1d2c3b4a5968) abort();"""
    build(tmp_path, harness(body), flags=["-O1", "-fsanitize=fuzzer"])

    def distance():
        return max(
            row["distance"] for row in json.loads(fuzzer(tmp_path, "branches", "out", "--json").stdout)
        )

    campaign(tmp_path, "-s", 1, "-E", 300_000)
    before = distance()
    assert fuzzer(tmp_path, "-i", "-", "-o", "out", "-E", 0, "--", "./target").returncode == 0
    assert distance() == before


def test_a_string_objects_operand_is_its_characters(tmp_path):
    source = """#include <string>
    extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
      if (size && std::string(8, data[0] & 1 ? 'a' : 'b') == "KEYWORD1") abort();
      return 0;
    }"""
    build(tmp_path, source, flags=["-O1", "-fsanitize=fuzzer", "-xc++"], compiler=TOOLS / "fuzzer-c++")
    campaign(tmp_path, "-s", 1, "-E", 20_000)
    rows = json.loads(fuzzer(tmp_path, "branches", "out", "-n", 0, "--json").stdout)
    assert {"'aaaaaaaa'", "'bbbbbbbb'"} & {row["left"] for row in rows}


def test_inlined_copies_with_different_constants_are_listed_apart(tmp_path):
    before = """static inline __attribute__((always_inline)) void expect(uint64_t hash, uint64_t wanted) {
      if (hash == wanted) puts("found"); }"""
    body = """uint64_t h = 1;
    for (size_t i = 0; i < size; i++) h = (h ^ h >> 29 ^ data[i]) * 0xbf58476d1ce4e5b9;
    expect(h, 0x1111222233334444), expect(h, 0x5555666677778888);"""
    build(tmp_path, harness(body, before), flags=["-O1", "-fsanitize=fuzzer"])
    campaign(tmp_path, "-s", 1, "-E", 5_000)
    rows = json.loads(fuzzer(tmp_path, "branches", "out", "-n", 0, "--json").stdout)
    ids = {row["right"]: row["id"] for row in rows if row["function"] == "expect"}
    assert set(ids) == {"0x1111222233334444", "0x5555666677778888"} and len(set(ids.values())) == 2


def test_code_behind_a_function_pointer_counts_for_its_branch(tmp_path):
    before = f"""static void large(int n) {{ {'printf("%d", n);' * 200} }}
    static void (*volatile handlers[])(int) = {{large}};"""
    body = """uint64_t h = 1;
    for (size_t i = 0; i < size; i++) h = (h ^ h >> 29 ^ data[i]) * 0xbf58476d1ce4e5b9;
    if (h == 0x1111222233334444) handlers[0](size);
    if (h == 0x5555666677778888) puts("a"), puts("b"), puts("c"), puts("d"), puts("e"), puts("f");"""
    build(tmp_path, harness(body, before), flags=["-O0", "-fsanitize=fuzzer"])
    campaign(tmp_path, "-s", 1, "-E", 5_000)
    best = json.loads(fuzzer(tmp_path, "branches", "out", "--json").stdout)[0]
    assert best["right"] == "0x1111222233334444" and best["behind"] > 200


def test_a_slow_first_call_is_not_repeated_after_each_crash(tmp_path):
    body = """static int ready;
    if (!ready++) { FILE *log = fopen("starts", "a"); fputc('.', log); fclose(log); usleep(50000); }
    if (size && data[0] % 8 == 1) abort();"""
    build(tmp_path, harness(body))
    summary = campaign(tmp_path, "-V", 5)
    # One run in some dozens crashes. Fresh processes, which confirm and triage, do start cold.
    assert summary["executions"] > 200 * (tmp_path / "starts").stat().st_size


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
