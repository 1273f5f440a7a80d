"""Packed batches: a run of inputs, each after its length as 32 little-endian bits."""

from collections.abc import Iterable, Iterator


def pack(inputs: Iterable[bytes]) -> bytes:
    return b"".join(len(data).to_bytes(4, "little") + data for data in inputs)


def unpack(packed: bytes) -> Iterator[bytes]:
    at = 0
    while at + 4 <= len(packed):
        end = at + 4 + int.from_bytes(packed[at : at + 4], "little")
        yield packed[at + 4 : end]
        at = end
