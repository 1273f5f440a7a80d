"""Checking one source file against the matrix."""

import re
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening.cell import Cell, enabled, evaluate
from fuzzer.hardening.checkers import Invariant
from fuzzer.hardening.toolchains import Toolchain
from fuzzer.hardening.verdicts import Verdict


def read_source(path: Path) -> str:
    source = read_text(path, errors="surrogateescape")
    if "\0" in source or not source.strip():
        raise UsageError(f"{path}: not C source, since it is empty or binary; name a C file")
    return source


def header_folders(path: Path, source: str, named: Sequence[Path]) -> list[str]:
    """What the compiler may read: the named folders, and the file's own if it includes a neighbour."""
    has_neighbours = re.search(r'#\s*include\s*"(?!hardening\.h")', source)
    return [str(folder.absolute()) for folder in ([path.parent] if has_neighbours else []) + list(named)]


def cells(
    source: str,
    toolchain: Toolchain,
    invariants: Sequence[Invariant],
    flags: Sequence[str],
    sandbox: Sandbox,
    include_dirs: Sequence[str] = (),
) -> list[Cell]:
    """One cell for each mechanism, at -O2 and with the mechanism on unless `flags` say otherwise."""
    given = tuple(flags) if any(flag.startswith("-O") for flag in flags) else ("-O2", *flags)
    made = []
    for mechanism in dict.fromkeys(invariant.mechanism for invariant in invariants):
        names = tuple(invariant.id for invariant in invariants if invariant.mechanism == mechanism)
        cell = Cell(source, toolchain, given, names, include_dirs=tuple(include_dirs))
        made.append(enabled(cell, mechanism, sandbox))
    return made


def check(
    source: str,
    chains: Sequence[Toolchain],
    invariants: Sequence[Invariant],
    flags: Sequence[str],
    sandbox: Sandbox,
    include_dirs: Sequence[str] = (),
) -> dict[str, dict[str, Verdict]]:
    """The verdicts by invariant, then by toolchain."""
    matrix: dict[str, dict[str, Verdict]] = {invariant.id: {} for invariant in invariants}
    for toolchain in chains:
        for cell in cells(source, toolchain, invariants, flags, sandbox, include_dirs):
            for name, verdict in evaluate(cell, sandbox).verdicts.items():
                matrix[name][toolchain.name] = verdict
    return matrix


def to_json(matrix: dict[str, dict[str, Verdict]]) -> dict[str, dict[str, dict[str, str | None]]]:
    return {
        name: {chain: verdict.to_json() for chain, verdict in row.items()} for name, row in matrix.items()
    }
