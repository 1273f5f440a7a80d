"""Shrinking a program and its flags while one verdict stays the same: by lines first, then with cvise."""

import contextlib
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.base.process import kill_group
from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import c_source, catalogue, toolchains
from fuzzer.hardening.build import RUNTIME_DIR, OutOfTime
from fuzzer.hardening.cell import Cell, evaluate

# A reducer drifts towards programs that are not C, whose failures would prove nothing.
STRICT_FLAGS = (
    "-Werror=implicit",
    "-Werror=return-type",
    "-Werror=int-conversion",
    "-Werror=incompatible-pointer-types",
    "-Werror=uninitialized",
    "-Werror=strict-prototypes",
    "-Werror=unused-value",
    "-include",
    "hardening.h",
)
# Text passes only: cvise's others would parse the program outside the sandbox.
_CVISE_PASSES = {
    "first": [{"pass": "balanced", "arg": "parens-to-zero"}],
    "main": [{"pass": "clex", "arg": f"rm-toks-{count}"} for count in (2, 1, 3)],
    "last": [{"pass": "blank"}],
}
_PRUNE_S = 5.0  # Past the deadline, if need be: an uncalled function would only mislead a reader.


@dataclass(frozen=True)
class Target:
    """What must stay true: the cell's one invariant gets this label."""

    cell: Cell
    label: str
    sandbox: Sandbox
    strict: bool = True

    def holds(self, cell: Cell, limit_s: float | None = None) -> bool:
        flags = (*cell.flags, *STRICT_FLAGS) if self.strict else cell.flags
        judgement = evaluate(replace(cell, flags=flags, with_coverage=False), self.sandbox, limit_s)
        return all(verdict.label == self.label for verdict in judgement.verdicts.values())


@dataclass(frozen=True)
class Reduction:
    cell: Cell
    tools: tuple[str, ...]  # Those that made it smaller.


def without_uncalled(target: Target, cell: Cell, limit_s: float = _PRUNE_S) -> Cell:
    """The cell less each function that nothing calls, unless the failure is in it or needs it."""
    deadline = time.monotonic() + limit_s

    def keeping(*roots: str) -> Cell:
        gone = c_source.uncalled(cell.source, {"main", *roots})
        return replace(cell, source=c_source.without(cell.source, gone))

    with contextlib.suppress(OutOfTime):
        if (smaller := keeping()) == cell or target.holds(smaller, deadline - time.monotonic()):
            return smaller
        (verdict,) = evaluate(cell, target.sandbox, deadline - time.monotonic()).verdicts.values()
        culprit = verdict.witness.function.partition(".")[0] if verdict.witness else ""
        if (smaller := keeping(culprit)) == cell or target.holds(smaller, deadline - time.monotonic()):
            return smaller
        # Some uncalled function sways the compiler, as a second caller does the inliner. Try each in turn.
        needed = c_source.uncalled(cell.source, {"main", culprit})
        for name in sorted(needed):
            smaller = keeping(culprit, *(needed - {name}))
            if smaller == cell or target.holds(smaller, deadline - time.monotonic()):
                cell, needed = smaller, needed - {name}
    return cell


def _cuts(lines: list[str]) -> Iterator[set[int]]:
    """Sets of lines to try without, from the end, since a use must go before its declaration."""
    for last in reversed(range(len(lines))):
        if lines[last].strip() == "}":
            depth = 0
            for first in reversed(range(last + 1)):
                depth += lines[first].count("}") - lines[first].count("{")
                if depth == 0:
                    attribute = first > 0 and lines[first - 1].startswith("__attribute__")
                    yield set(range(first - attribute, last + 1))
                    yield {first, last}
                    break
        elif lines[last].count("{") == lines[last].count("}"):
            name = re.search(r"(\w+)(\[.*\])?( = .*)?;$", lines[last])
            users = {i for i, line in enumerate(lines) if name and re.search(rf"\b{name[1]}\b", line)}
            if len(users) > 1 and min(users) == last:
                yield users
            yield {last}


def _shrink(target: Target, deadline: float) -> Iterator[Cell]:
    """Each smaller cell as it is found. Raises OutOfTime at the deadline."""
    cell = target.cell
    # A flag that turns a mechanism on or sets the optimisation level is part of the claim.
    essential = ("-O", *(prefix for m in catalogue.MECHANISMS.values() for prefix in m.prefixes))
    for flag in cell.flags:
        smaller = replace(cell, flags=tuple(other for other in cell.flags if other != flag))
        optional = flag.startswith(("-f", "-m")) and not flag.startswith(essential)
        if optional and target.holds(smaller, deadline - time.monotonic()):
            yield (cell := smaller)
    # Optimised code is shorter to read, and what most users ship.
    usual = replace(cell, flags=tuple("-O2" if flag.startswith("-O") else flag for flag in cell.flags))
    if usual != cell and target.holds(usual, deadline - time.monotonic()):
        yield (cell := usual)
    lines = cell.source.splitlines()
    present = set(range(len(lines)))
    before = None
    while before != present:
        before = set(present)
        numbers = sorted(present)
        for cut in _cuts([lines[number] for number in numbers]):
            gone = {numbers[index] for index in cut} & present
            # The prototypes stay: the reproducer must compile without our forced header.
            if not gone or any(re.match(r'void sink|#include "hard', lines[number]) for number in gone):
                continue
            smaller = replace(cell, source="".join(f"{lines[n]}\n" for n in sorted(present - gone)))
            if target.holds(smaller, deadline - time.monotonic()):
                present -= gone
                yield (cell := smaller)


def _syntax_check(target: Target) -> str:
    """A shell command that turns away most of cvise's attempts sooner than Python can start."""
    cell = target.cell
    folders = [RUNTIME_DIR, *map(Path, cell.include_dirs)]
    argv = [*toolchains.command_line(cell.toolchain), *cell.flags, *(STRICT_FLAGS if target.strict else ())]
    argv += [*(f"-I{folder}" for folder in folders), "-fsyntax-only", "-x", "c", "-"]
    return shlex.join(target.sandbox.command(argv, read=[*cell.toolchain.readable(), *folders]))


def _cvise(target: Target, limit_s: float) -> str:
    """The smallest source that cvise reached in the time. It saves each step, so it can be stopped."""
    with tempfile.TemporaryDirectory(prefix="hardening-") as scratch:
        folder = Path(scratch)
        (folder / "program.c").write_text(target.cell.source, errors="surrogateescape")
        (folder / "target.pickle").write_bytes(pickle.dumps(target))
        (folder / "passes.json").write_text(json.dumps(_CVISE_PASSES))
        test = folder / "test.sh"
        command = shlex.join([sys.executable, "-P", "-m", __name__, str(folder / "target.pickle")])
        test.write_text(f"#!/bin/sh\n{_syntax_check(target)} < program.c && exec {command}\n")
        test.chmod(0o700)
        argv = ["setpriv", "--pdeathsig=KILL", "cvise", "--n", "1", "--tidy", "--skip-key-off"]
        argv += ["--pass-group-file", "passes.json", str(test), "program.c"]
        with subprocess.Popen(
            argv,
            cwd=folder,
            env={**os.environ, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as child:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(limit_s)
            finally:
                kill_group(child)
        return (folder / "program.c").read_text(errors="surrogateescape")


def _stands_alone(target: Target, source: str, limit_s: float | None = None) -> bool:
    """Whether the source shows the failure, and keeps the prototypes that it needs without our header."""
    cell = replace(target.cell, source=source)
    prototypes = re.findall(r"^void sink.*;$", target.cell.source, re.MULTILINE)
    return all(line in source for line in prototypes) and target.holds(cell, limit_s)


def reduce(cell: Cell, label: str, sandbox: Sandbox, limit_s: float) -> Reduction:
    """The smallest cell found within `limit_s` whose one invariant still gets `label`."""
    deadline = time.monotonic() + limit_s
    target = Target(cell, label, sandbox)
    tools: list[str] = []
    with contextlib.suppress(OutOfTime):
        if not target.holds(cell, limit_s):
            target = replace(target, strict=False)  # A user's file may need what the strict flags forbid.
        if (pruned := without_uncalled(target, cell, deadline - time.monotonic())) != cell:
            cell, tools = pruned, ["lines"]
        for smaller in _shrink(replace(target, cell=cell), deadline):
            cell, tools = smaller, ["lines"]
        target = replace(target, cell=cell)
        # cvise starts slowly, and its result needs time to be checked.
        if shutil.which("cvise") and (left_s := min(limit_s / 2, 0.8 * (deadline - time.monotonic()))) > 3:
            source = _cvise(target, left_s)
            if source != cell.source and _stands_alone(target, source, deadline - time.monotonic()):
                cell = replace(cell, source=source)
                tools.append("cvise")
    return Reduction(without_uncalled(target, cell) if tools else cell, tuple(tools))


if __name__ == "__main__":
    # cvise's test of interest. The pickle is ours, in a folder that no sandboxed program can see.
    _source = Path("program.c").read_text(errors="surrogateescape")
    sys.exit(0 if _stands_alone(pickle.loads(Path(sys.argv[1]).read_bytes()), _source) else 1)
