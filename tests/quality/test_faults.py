"""Aiming at faults: bugs that need a value, in code whose every edge the seed has covered."""

import struct

import pytest

from tests.quality.support import TOOLS, build, campaign, harness

ASAN = ("-O1", "-w", "-fsanitize=address,fuzzer")
WORDS = "if (size < 16) return 0; uint32_t w[4]; memcpy(w, data, 16);"
DESCEND = """__attribute__((noinline)) static const uint8_t *nested(const uint8_t *at, const uint8_t *end) {
  volatile int depth = 0;
  while (end - at > 2 && at[0] == '<' && at[1] == 'a' && at[2] == '>') at = nested(at + 3, end), depth++;
  return at;
}"""
# The code before the harness, its body, the seed, and the kind of bug.
BUGS = {
    "divisor": ("", WORDS + "sink = 1000 / (int)(w[1] / 3 - 0x1a17c3e2);", bytes(16), "arithmetic-fault"),
    "index": (
        "static volatile char table[50000];",
        WORDS + "int sum = 0; for (int i = 0; i < 16; i++) sum += (data[i] ^ 0x5a) * 13; sink = table[sum];",
        b"\x5a" * 16,
        "global-buffer-overflow",
    ),
    "long word": (
        "",
        """char *word = malloc(20000); size_t used = 0;
        for (size_t at = 0; at + 1 < size && data[at] == '%' && data[at + 1] == 'x'; at += 2)
          word[used++] = 1;
        sink = used ? word[used / 2] : 0; free(word);""",
        b"%x%x rest",
        "heap-buffer-overflow",
    ),
    "recursion": (
        DESCEND,
        "if (size) sink = data[(nested(data, data + size) - data) / 2];",
        b"<a><a>text",
        "stack-overflow",
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_that_needs_a_value_is_found(tmp_path, name):
    before, body, seed, kind = BUGS[name]
    build(tmp_path, harness(body, f"volatile int sink;\n{before}"), flags=ASAN)
    for number in (1, 2, 3):
        [bug] = campaign(tmp_path, "-s", number, "-E", 30_000, "--stop-on-crash", seed=seed)["bugs"]
        assert kind in bug["title"]
        (tmp_path / "out").rename(tmp_path / f"out-{number}")


def test_a_size_that_wraps_around_is_found(tmp_path):
    body = """if (w[0] != 0x1234567 || w[1] < 0x40) return 0;
    uint32_t bytes = w[1] * 24 + 8;
    if (bytes > 4096) return 0;
    volatile char *rows = malloc(bytes);
    rows[0x40 * 24] = 1;
    free((char *)rows);"""
    build(tmp_path, harness(WORDS + body), flags=ASAN)
    summary = campaign(tmp_path, "-s", 1, "-E", 30_000, seed=struct.pack("<4I", 0x1234567, 0x50, 0, 0))
    assert [bug["title"].split()[0] for bug in summary["bugs"]] == ["heap-buffer-overflow"]


@pytest.mark.parametrize("compiler", [TOOLS / "fuzzer-cc", "clang-19"], ids=["ours", "other"])
def test_a_sanitizer_build_checks_inputs_that_are_no_finds(tmp_path, compiler):
    """Every edge is covered by the seeds. Only taking both branches in one run overflows."""
    body = """if (size < 2) return 0;
    char *volatile block = malloc(3);
    volatile int at = 1;
    if (data[0] & 1) at++;
    if (data[1] & 1) at++;
    block[at] = 1;
    free(block);"""
    build(tmp_path, harness(body))
    build(tmp_path, harness(body), flags=ASAN, compiler=compiler, name="asan")
    (tmp_path / "seeds").mkdir()
    for name, seed in {"first": b"\1\0", "second": b"\0\1"}.items():
        (tmp_path / "seeds" / name).write_bytes(seed)
    summary = campaign(tmp_path, "-V", 30, "--stop-on-crash", "-w", "./asan", seed=b"\0\0")
    assert [bug["title"].split()[0] for bug in summary["bugs"]] == ["heap-buffer-overflow"]
