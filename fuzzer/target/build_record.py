"""How a program was built, as fuzzer-cc recorded it in the program's file. Stripping removes the link."""

import os
from dataclasses import dataclass

from fuzzer.compiler.additions import LINK_RECORD, UNIT_RECORD
from fuzzer.target import binary


@dataclass(frozen=True)
class Link:
    cwd: str
    is_cxx: bool
    words: tuple[str, ...]  # as the user gave them


@dataclass(frozen=True)
class BuildRecord:
    folders: tuple[str, ...]  # in which the compiler ran
    defines: tuple[str, ...]  # -D options of any unit; of those for one name, the first
    includes: tuple[tuple[str, str], ...]  # -I and its like, each with an absolute path
    cxx_standard: str
    link: Link | None


def _records(paths: list[str], mark: str) -> list[list[str]]:
    found = (one for path in paths for one in binary.find_all(path, mark.encode() + rb"((?:[0-9a-f]{2})+)\0"))
    return [os.fsdecode(bytes.fromhex(one.decode())).split("\0") for one in dict.fromkeys(found)]


def read_build_record(program: str, *libraries: str) -> BuildRecord:
    units = _records([program, *libraries], UNIT_RECORD)
    defines: dict[str, str] = {}
    includes, standard = [], ""
    for cwd, *pairs in units:
        for option, value in zip(pairs[::2], pairs[1::2], strict=False):
            if option == "-D":
                defines.setdefault(value.partition("=")[0], f"-D{value}")
            elif option == "-std":
                standard = standard or value * ("++" in value)
            elif option not in ("-U", "-include"):
                includes.append((option, os.path.normpath(os.path.join(cwd, value))))
    links = [Link(one[0], one[1] == "c++", tuple(one[2:])) for one in _records([program], LINK_RECORD)]
    return BuildRecord(
        tuple(dict.fromkeys(one[0] for one in units)),
        tuple(defines.values()),
        tuple(dict.fromkeys(includes)),
        standard,
        links[0] if links else None,
    )
