import os
from dataclasses import dataclass

import pytest

from fuzzer.base.errors import UsageError
from fuzzer.base.files import claim_folder, read_text
from fuzzer.base.records import read_record, write_record


@dataclass
class Record:
    path: str
    sizes: tuple[int, ...] = ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    (tmp_path / "file").write_bytes('\ufeff{"format": 1, "path": "é"}'.encode(encoding))
    assert read_text(tmp_path / "file") == '{"format": 1, "path": "é"}'
    assert read_record(tmp_path / "file", Record, "") == Record("é")


def test_a_path_that_is_not_utf_8_survives(tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    write_record(tmp_path / "file", {"path": odd, "sizes": [2**64 - 1]})
    assert read_record(tmp_path / "file", Record, "") == Record(odd, (2**64 - 1,))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"path": "\xe9"}', "file:2: not UTF-8"),
        (b"{", r"file: damaged \(not JSON.*; start again"),
        (b"[" * 100_000, "file: damaged"),
        (b'{"format": 1, "path": 3}', r"damaged \(path: .*; start again"),
        (b'{"format": 2, "other": "fields"}', "format 2 is from a newer release"),
    ],
    ids=range(5),
)
def test_a_record_that_cannot_be_read_is_explained(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_record(tmp_path / "file", Record, "start again")


def test_a_claimed_folder_is_refused_until_it_is_released(tmp_path):
    with claim_folder(tmp_path / "out", "in use"), pytest.raises(UsageError, match="in use"):
        claim_folder(tmp_path / "out", "in use")
    claim_folder(tmp_path / "out", "in use").close()
