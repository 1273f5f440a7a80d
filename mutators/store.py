"""A campaign's proven mutators: OUT/mutators/<name>/{mutator.c or mutator.rs, mutator.so, mutator.json}."""

import errno
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.records import FORMAT, read_record
from fuzzer.mutators.build import SUFFIXES

LIBRARY = "mutator.so"
RECORD = "mutator.json"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")


@dataclass(frozen=True)
class _Record:
    """The fields of mutator.json that are read back."""

    branch: str
    place: str = ""


@dataclass(frozen=True)
class Stored:
    """`library` may be missing, as after a trip through git: `source` builds it again."""

    name: str
    source: Path
    library: Path
    branch: str  # the id of the side that it was validated on
    place: str


def save(out_dir: Path, name: str, source: Path, library: Path, record: Mapping[str, Any]) -> Stored:
    """Keep a mutator, whole or not at all. If `name` is taken, it becomes `name-2` and so on."""
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r}: a mutator's name holds letters, digits, '_', '.' and '-' only")
    if source.suffix not in SUFFIXES or not isinstance(record.get("branch"), str):
        raise ValueError(f"{name}: a stored mutator needs a .c or .rs source, and a branch in its record")
    files = {
        "mutator" + source.suffix: source.read_bytes(),
        LIBRARY: library.read_bytes(),
        RECORD: (json.dumps({**record, "format": FORMAT}, indent=2) + "\n").encode(),
    }
    partial = out_dir / "mutators" / f".partial-{uuid.uuid4().hex}"
    partial.mkdir(parents=True)
    try:
        for file_name, content in files.items():
            with open(partial / file_name, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # This was paid for, so it should outlast a power cut.
        return load(_rename_to_free_name(partial, name))
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def load(folder: Path) -> Stored:
    """Raises UsageError for a folder that is damaged, or from a later release."""
    record = read_record(folder / RECORD, _Record, "restore it, or move the folder away")
    for suffix in SUFFIXES:
        if (source := folder / f"mutator{suffix}").is_file():
            return Stored(folder.name, source, folder / LIBRARY, record.branch, record.place)
    raise UsageError(f"{folder}: holds neither mutator.c nor mutator.rs")


def load_all(out_dir: Path, skipped: Callable[[str], object] = lambda reason: None) -> list[Stored]:
    """Every mutator of a campaign, by name. One that cannot be read is passed over, and `skipped` is told."""
    found = []
    for folder in sorted((out_dir / "mutators").glob("[!.]*")):
        if folder.is_dir():
            try:
                found.append(load(folder))
            except UsageError as error:
                skipped(str(error))
    return found


def _rename_to_free_name(partial: Path, name: str) -> Path:
    """A rename never replaces a folder with files in it, so racing writers need no lock."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    while True:
        try:
            return partial.rename(partial.with_name(next(names)))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
