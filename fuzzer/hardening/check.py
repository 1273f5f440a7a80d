"""Checking one source file against the matrix."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import findings, toolchains
from fuzzer.hardening.build import Build
from fuzzer.hardening.cell import Cell, enabled, evaluate, with_peers
from fuzzer.hardening.checkers import Invariant
from fuzzer.hardening.state import Finding
from fuzzer.hardening.toolchains import Toolchain
from fuzzer.hardening.verdicts import Standing, Verdict

Matrix = dict[str, dict[str, tuple[Cell, Verdict]]]  # By invariant, then by toolchain.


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
) -> Matrix:
    matrix: Matrix = {invariant.id: {} for invariant in invariants}
    for toolchain in chains:
        for cell in cells(source, toolchain, invariants, flags, sandbox, include_dirs):
            for name, verdict in evaluate(with_peers(cell, chains, sandbox), sandbox).verdicts.items():
                matrix[name][toolchain.name] = cell, verdict
    return matrix


def to_json(matrix: Matrix) -> dict[str, dict[str, dict[str, str | None]]]:
    return {
        name: {chain: verdict.to_json() for chain, (_, verdict) in row.items()}
        for name, row in matrix.items()
    }


def defects(matrix: Matrix, path: Path, sandbox: Sandbox) -> Iterator[Finding]:
    for name, row in matrix.items():
        for chain, (cell, verdict) in row.items():
            if verdict.standing is Standing.DEFECT:
                yield Finding(
                    invariant=name,
                    toolchain=chain,
                    compiler=str(toolchains.identify(cell.toolchain, sandbox)),
                    standing=verdict.label,
                    flags=cell.flags,
                    source=cell.source,
                    evidence=verdict.evidence,
                    origin=path.name,
                    program=1,
                    function=verdict.witness.function if verdict.witness else "",
                )


def export(matrix: Matrix, finding: Finding, folder: Path, sandbox: Sandbox) -> bool:
    """Writes a defect's folder, and returns whether it got a regression test."""
    cell, verdict = matrix[finding.invariant][finding.toolchain]
    if cell.include_dirs:  # The folder must stand alone, so the headers go into the source.
        with tempfile.TemporaryDirectory(prefix="hardening-") as scratch:
            build = Build(
                cell.source, cell.toolchain, cell.flags, sandbox, Path(scratch), None, cell.include_dirs
            )
            text = build.cc(*cell.flags, "-E", "-P", "program.c").stdout.decode(errors="surrogateescape")
        finding = finding.model_copy(update={"source": text})
    (folder / "original.c").unlink(missing_ok=True)  # The file may have changed since an earlier export.
    return findings.write(folder, finding, cell.source, verdict.witness, cell.toolchain, sandbox)
