"""The flags and printing that the commands about findings and corpora share."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.cli._flags import existing_folder, flag_adder
from fuzzer.cli._output import print_json, print_lines

if TYPE_CHECKING:
    from fuzzer.findings.triage import Triage
    from fuzzer.output.layout import FailOn
    from fuzzer.target.sources import Sources


def check_writable(path: Path | None) -> None:
    """Call it before the work. Files are written by replacing them, which a device or link must not be."""
    if path is None:
        return
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise UsageError(f"{path}: not a regular file; name a file to write")
    if not path.parent.is_dir():
        raise UsageError(f"{path.parent}: no such folder")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"{path.parent}: no permission to write there")


def check_destinations(args: argparse.Namespace) -> None:
    """Those of --sarif and --export. Call it before the work."""
    check_writable(args.sarif)
    if args.export:
        from fuzzer.findings.export import check_folder

        check_folder(args.export)


def add_inputs_argument(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("-i DIR|FILE...", "inputs, or a campaign's output folder", Path, dest="inputs", required=True)


def add_failing_arguments(parser: "argparse._ActionsContainer", findings: bool = True) -> None:
    add = flag_adder(parser)
    if findings:
        add("--fail-on-finding", "exit 1 if there is a crash, hang or out-of-memory")
        add("--fail-on-leak", "exit 1 if there is a leak")
    add("--fail-on-exit", "exit 1 if a harness exited, or the target's own handler hid a fault")


def fail_on(args: argparse.Namespace, leaks_count: bool = False) -> "FailOn":
    """With `leaks_count`, a leak is a finding too."""
    from fuzzer.output.layout import FailOn

    leaks = args.fail_on_leak or (args.fail_on_finding and leaks_count)
    return FailOn(args.fail_on_finding, leaks, args.fail_on_exit)


def add_triage_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "a campaign's output folder", Path)
    add("-w BINARY...", "another build, as with a sanitizer, to replay crashes and queue on", dest="builds")
    add("--quick", "do not minimise, or check the queue for leaks")
    add("--source DIR...", "where the source is now, if it has moved", existing_folder, dest="sources")


def sources_from(args: argparse.Namespace) -> "Sources":
    from fuzzer.findings.triage import setups
    from fuzzer.target.sources import Sources

    return Sources(
        args.sources or [Path(one) for setup in setups(args.out).values() for one in setup.sources]
    )


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("--json", "print JSON")
    add("--sarif FILE", "also write SARIF 2.1.0 to this file", Path)


def print_triage(result: "Triage", sources: "Sources", args: argparse.Namespace) -> None:
    from fuzzer.findings.formats import as_json, as_lines, sarif_results, write_sarif

    if args.sarif:
        write_sarif(args.sarif, sarif_results(result))
    if args.json:
        print_json(as_json(result))
    else:
        print_lines(*as_lines(result, sources))
