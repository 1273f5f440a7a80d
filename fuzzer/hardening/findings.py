"""Writing a finding's folder: all that a maintainer needs to see the failure without this program."""

import re
import shlex
import textwrap
from pathlib import Path

from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable
from fuzzer.hardening import catalogue, toolchains
from fuzzer.hardening.build import COMPILE_FLAGS, RUNTIME_DIR, RUNTIME_FLAGS, link_flags
from fuzzer.hardening.checkers import Method
from fuzzer.hardening.state import Finding, sha256
from fuzzer.hardening.toolchains import Identity, Toolchain


def folder_name(finding: Finding) -> str:
    """Relative to the output folder. Only defects go under findings/."""
    toolchain = re.sub(r"[^\w.+-]+", "_", finding.toolchain).strip("_.")[-60:]
    if toolchain != finding.toolchain:
        toolchain += "-" + sha256(finding.toolchain)[:6]
    parent = finding.standing.replace(" ", "-") if finding.standing != "defect" else "findings"
    return f"{parent if finding.confirmed else 'unconfirmed'}/{finding.invariant}@{toolchain}"


def _script(finding: Finding, toolchain: Toolchain, identity: Identity, runs: bool) -> str:
    cc = list(toolchain.command)
    commands = [[*cc, *finding.flags, *COMPILE_FLAGS, "-S", "reproducer.c"]]
    if runs:
        commands += [
            [*cc, *finding.flags, *COMPILE_FLAGS, "-c", "reproducer.c"],
            [*cc, *RUNTIME_FLAGS, "-c", "runtime.c"],
            [*cc, "reproducer.o", "runtime.o", *link_flags(toolchain, finding.flags, identity.is_clang)],
            [*toolchains.runner(toolchain, identity.isa), "./a.out"],
        ]
    head = '#!/bin/sh\n# Builds reproducer.c with no sandbox: read it first.\nset -e\ncd "$(dirname "$0")"\n'
    return head + "".join(shlex.join(command) + "\n" for command in commands)


def _comment(finding: Finding, toolchain: Toolchain) -> str:
    """The gist of the evidence, to travel with the source. It goes last, so that line numbers stay true."""
    claim, *details = finding.evidence.splitlines()
    frame = [line for line in details if line.startswith("  CFA")]
    command = shlex.join([*toolchain.command, *finding.flags])
    lines = [f"{finding.invariant}: {command}", *textwrap.wrap(claim, 100, max_lines=3), *frame]
    # Nothing in the text may end the comment, or open another.
    inert = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", printable(line)) for line in lines]
    return "\n" * (not finding.source.endswith("\n")) + "/* " + "\n * ".join(inert) + " */\n"


def write(out: Path, finding: Finding, original: str, toolchain: Toolchain, identity: Identity) -> None:
    folder = out / finding.folder
    folder.mkdir(parents=True, exist_ok=True)
    invariant = catalogue.INVARIANTS.get(finding.invariant)
    runs = invariant is not None and invariant.method is Method.RUN
    account = [
        f"{finding.invariant}: {finding.standing}",
        *([invariant.statement] if invariant else []),
        "",
        f"Compiler: {finding.compiler}",
        f"Command:  {shlex.join([*toolchain.command, *finding.flags])} reproducer.c",
        f"Program:  {finding.origin}; reduced by {', '.join(finding.reduced_by) or 'nothing'}",
        "",
        finding.evidence,
        *(["", "A model's opinion, which is not a verdict:", finding.advice] if finding.advice else []),
    ]
    write_atomic(folder / "reproducer.c", finding.source + _comment(finding, toolchain))
    if not (folder / "original.c").exists():
        write_atomic(folder / "original.c", original)
    write_atomic(folder / "evidence.txt", printable("\n".join(account), keep="\n\t") + "\n")
    write_atomic(folder / "reproduce.sh", _script(finding, toolchain, identity, runs))
    for name in ("hardening.h", "runtime.c"):
        if runs or name in finding.source:
            write_atomic(folder / name, (RUNTIME_DIR / name).read_bytes())
