"""Writing a finding's folder: all that a maintainer needs to see the failure without this program."""

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import textwrap
from pathlib import Path

from fuzzer.base.files import write_atomic
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import printable
from fuzzer.bridge.prompts import render
from fuzzer.hardening import catalogue, regression, script, toolchains
from fuzzer.hardening.build import RUNTIME_DIR, Build
from fuzzer.hardening.state import Finding, sha256
from fuzzer.hardening.toolchains import BuildError, Toolchain
from fuzzer.hardening.witness import Text, Witness

NO_TEST = ", with no regression test: no pattern in its assembly or its run shows the defect"
_TESTS = "regression"


def folder_name(finding: Finding) -> str:
    """Relative to the output folder. Only defects go under findings/."""
    toolchain = re.sub(r"[^\w.+-]+", "_", finding.toolchain).strip("_.")[-60:]
    if toolchain != finding.toolchain:
        toolchain += "-" + sha256(finding.toolchain)[:6]
    parent = finding.standing.replace(" ", "-") if finding.standing != "defect" else "findings"
    return f"{parent if finding.confirmed else 'unconfirmed'}/{finding.invariant}@{toolchain}"


def withdraw(out: Path, finding: Finding) -> None:
    """Makes a confirmed finding an unconfirmed one, and takes its files along."""
    before = out / folder_name(finding)
    finding.confirmed = False
    finding.folder = folder_name(finding)
    if before.is_dir():
        shutil.copytree(before, out / finding.folder, dirs_exist_ok=True)
        shutil.rmtree(before)


def _comment(finding: Finding, toolchain: Toolchain) -> str:
    """The gist of the evidence, to travel with the source. It goes last, so that line numbers stay true."""
    claim, *details = finding.evidence.splitlines()
    frame = [line for line in details if line.startswith("  CFA")]
    command = shlex.join([*toolchain.command, *finding.flags])
    lines = [f"{finding.invariant}: {command}", *textwrap.wrap(claim, 100, max_lines=3), *frame]
    # Nothing in the text may end the comment, or open another.
    inert = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", " ", printable(line)) for line in lines]
    return "\n" * (not finding.source.endswith("\n")) + "/* " + "\n * ".join(inert) + " */\n"


def _write_script(
    folder: Path,
    finding: Finding,
    statement: str,
    witness: Witness | None,
    toolchain: Toolchain,
    sandbox: Sandbox,
) -> Witness | None:
    """Returns the witness if the script shows the failure by it. One that does not is worth nothing."""
    identity = toolchains.identify(toolchain, sandbox)

    def write_with(witness: Witness | None) -> None:
        write_atomic(
            folder / script.FILE, os.fsencode(script.render(finding, statement, witness, toolchain, identity))
        )
        (folder / script.FILE).chmod(0o755)

    if witness:
        write_with(witness)
        if script.shows_failure(folder, toolchain, sandbox):
            return witness
    write_with(None)
    with tempfile.TemporaryDirectory(prefix="hardening-") as scratch, contextlib.suppress(BuildError):
        judged = Build(finding.source, toolchain, finding.flags, sandbox, Path(scratch)).assembly
        write_atomic(folder / "judged.s", judged)
    return None


def write(
    folder: Path,
    finding: Finding,
    original: str,
    witness: Witness | None,
    toolchain: Toolchain,
    sandbox: Sandbox,
) -> bool:
    """Returns whether the folder got a regression test, which only a defect can."""
    folder.mkdir(parents=True, exist_ok=True)
    identity, invariant = toolchains.identify(toolchain, sandbox), catalogue.INVARIANTS.get(finding.invariant)
    statement = invariant.statement if invariant else ""
    source = finding.source + _comment(finding, toolchain)
    write_atomic(folder / "reproducer.c", source.encode(errors="surrogateescape"))
    if not (folder / "original.c").exists():
        write_atomic(folder / "original.c", original.encode(errors="surrogateescape"))
    for name in ("hardening.h", "runtime.c"):
        if (witness and witness.text is Text.REPORT) or name in finding.source:
            write_atomic(folder / name, (RUNTIME_DIR / name).read_bytes())
    witness = _write_script(folder, finding, statement, witness, toolchain, sandbox)

    shutil.rmtree(folder / _TESTS, ignore_errors=True)
    tests = {}
    if witness and finding.standing == "defect":
        tests = regression.files(finding.kind, source, finding.flags, witness, toolchain, identity)
    for name, text in tests.items():
        (folder / _TESTS / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(folder / _TESTS / name, text.encode(errors="surrogateescape"))

    build = "\n".join(
        [
            f"Compiler: {finding.compiler}",
            f"Command:  {shlex.join([*toolchain.command, *finding.flags])} reproducer.c",
            f"Program:  {finding.origin}; reduced by {', '.join(finding.reduced_by) or 'nothing'}",
        ]
    )
    account = [
        f"{finding.invariant}: {finding.standing}",
        *([statement] if statement else []),
        *("", build, "", finding.evidence),
        *(["", "A model's opinion, which is not a verdict:", finding.advice] if finding.advice else []),
    ]
    write_atomic(folder / "evidence.txt", printable("\n".join(account), keep="\n\t") + "\n")
    test = regression.suite(identity) if tests else ""
    page = render("templates/finding", __file__, finding=finding, statement=statement, build=build, test=test)
    write_atomic(folder / "report.md", page)
    return bool(tests)
