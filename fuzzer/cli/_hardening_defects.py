"""Handing `fuzzer hardening`'s defects to the shared findings layer: its JSON, its SARIF and --export."""

import argparse
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fuzzer.base.sandbox import Sandbox
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify

if TYPE_CHECKING:
    from fuzzer.findings.groups import Bug
    from fuzzer.hardening.check import Matrix
    from fuzzer.hardening.state import State


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("--sarif FILE", "also write the defects as SARIF 2.1.0 to this file", Path)
    add("--export DIR", "write a folder for each defect: a report, the source, a script and a test", Path)


def _publish(args: argparse.Namespace, found: Sequence["Bug"]) -> list[dict[str, Any]]:
    from fuzzer.findings.formats import as_json, sarif_results, write_sarif
    from fuzzer.hardening.bugs import as_triage

    if args.sarif:
        write_sarif(args.sarif, sarif_results(as_triage(found)))
    return list(as_json(as_triage(found))["bugs"])


def deliver(args: argparse.Namespace, runs: Sequence[tuple[Path, "State"]]) -> list[dict[str, Any]]:
    """Each defect once, from the run that reduced it furthest. Returns the shared JSON's records."""
    from fuzzer.findings.build import short_path
    from fuzzer.hardening import bugs, script

    every = [(out / finding.folder, finding) for out, state in runs for finding in state.defects()]
    every.sort(key=lambda pair: -len(pair[1].source))
    found = []
    for folder, finding in {finding.key: (folder, finding) for folder, finding in every}.values():
        if args.export:
            folder = shutil.copytree(folder, args.export / bugs.export_name(finding), dirs_exist_ok=True)
            notify(f"wrote {folder}")
        command = shlex.join(["sh", short_path(folder / script.FILE)])
        found.append(bugs.as_bug(finding, folder / "reproducer.c", command))
    return _publish(args, found)


def deliver_checked(args: argparse.Namespace, matrix: "Matrix", sandbox: Sandbox) -> None:
    """For `check`, whose defects lie in the user's own file."""
    if not (args.export or args.sarif):
        return
    from fuzzer.hardening import bugs, check, findings

    found = []
    for finding in check.defects(matrix, args.file, sandbox):
        if args.export:
            has_test = check.export(
                matrix, finding, folder := args.export / bugs.export_name(finding), sandbox
            )
            notify(f"wrote {folder}" + ("" if has_test else findings.NO_TEST))
        words = ["fuzzer", "hardening", "check", str(args.file), "--cc", finding.toolchain]
        words += ["--mechanism", finding.invariant, f"--flags={shlex.join(finding.flags)}"]
        words += [f"-I{folder}" for folder in args.includes]
        words += ["--toolchains", str(args.toolchains)] if args.toolchains else []
        found.append(bugs.as_bug(finding, args.file, shlex.join(words)))
    _publish(args, found)
