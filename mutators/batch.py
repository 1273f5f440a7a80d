"""Packed batches: records of a little-endian u32 length and that many bytes, with no padding."""

import struct
from collections.abc import Iterable

LENGTH = struct.Struct("<I")


def pack(inputs: Iterable[bytes]) -> bytes:
    return b"".join(LENGTH.pack(len(data)) + data for data in inputs)


def unpack(packed: bytes) -> list[bytes]:
    """For trials and tests: this runs Python for each input."""
    inputs, offset = [], 0
    while offset < len(packed):
        start = offset + LENGTH.size
        offset = start + int.from_bytes(packed[offset:start], "little")
        if offset > len(packed):
            raise ValueError("the batch ends inside a record")
        inputs.append(packed[start:offset])
    return inputs
