"""Length fields: learning them from a real target, and keeping them right through mutation."""

import pytest

from fuzzer.engine.native import ffi, lib
from fuzzer.engine.search import Search
from fuzzer.engine.target import Target
from tests.loop.support import build, harness

# A file of 4 bytes of size, big-endian; then records of a tag, 2 bytes of length, little-endian, and a body.
RECORDS = """
static volatile int seen;
if (size < 4 || (data[0] << 24 | data[1] << 16 | data[2] << 8 | data[3]) != size - 4) return 0;
for (size_t at = 4, length; at + 3 <= size; at += 3 + length) {
  length = data[at + 1] | data[at + 2] << 8;
  if (length > size - at - 3) return 0;
  if (data[at] == 'A') { if (at & 1024) puts("late"); else seen++; }
  else if (data[at] == 'B') { if (seen) puts("after A"); }
  else if (data[at] == 'Z') { if (at + 3 + length == size) puts("last"); }
  else return 0;
}"""


def record(tag, body):
    return tag + len(body).to_bytes(2, "little") + body


BODY = record(b"A", b"x" * 21) + record(b"B", b"y" * 34) + record(b"Z", b"z" * 17)
SEED = len(BODY).to_bytes(4, "big") + BODY
# Where each field is, the bytes that it counts, its width, and whether it is big-endian.
FIELDS = [(0, 4, 85, 4, 1), (5, 7, 28, 2, 0), (29, 31, 65, 2, 0), (66, 68, 85, 2, 0)]


def is_well_formed(data):
    at = 4
    while data[at : at + 1] in (b"A", b"B", b"Z"):
        at += 3 + int.from_bytes(data[at + 1 : at + 3], "little")
    return at == len(data) == 4 + int.from_bytes(data[:4], "big")


def test_nested_lengths_are_learned(tmp_path):
    target = build(tmp_path, harness(RECORDS), flags=("-O0", "-fsanitize=fuzzer"))
    found = ffi.new("struct ff_length[]", lib.FF_MAX_LENGTHS)
    with Search(Target((str(target),)), tmp_path, 4096) as search:
        count = lib.ff_learn_lengths(search.c, SEED, len(SEED), 200, found)
    assert [(one.at, one.start, one.end) for one in found[0:count]] == [field[:3] for field in FIELDS]


@pytest.mark.parametrize("operator", [lib.FF_INSERT_BYTES, lib.FF_ERASE, lib.FF_COPY_INSERT, lib.FF_REPEAT])
def test_resized_inputs_stay_well_formed(operator):
    def share(fields):
        operators, lengths = ffi.new("uint8_t[]", [operator]), ffi.new("struct ff_length[]", fields)
        settings = {"random": [1], "stack_bits": 1, "operators": operators, "operator_count": 1}
        havoc = ffi.new("struct ff_havoc *", settings | {"lengths": lengths, "length_count": len(fields)})
        good = 0
        for _ in range(2000):
            data = ffi.new("uint8_t[]", SEED.ljust(255))
            size = lib.ff_havoc_mutate(havoc, data, len(SEED), 255)
            good += is_well_formed(ffi.buffer(data, size)[:])
        return good / 2000

    assert share([]) < 0.01 and share(FIELDS) > 0.2
