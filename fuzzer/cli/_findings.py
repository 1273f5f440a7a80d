"""The flags and printing that the commands about findings and corpora share."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable

if TYPE_CHECKING:
    from fuzzer.findings.triage import Triage
    from fuzzer.target.sources import Sources


def notify(text: str) -> None:
    print(printable(text), file=sys.stderr)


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


def add_inputs_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-i",
        dest="inputs",
        required=True,
        action="append",
        type=Path,
        metavar="DIR|FILE",
        help="a file, a folder of them, or a campaign's output folder; repeatable",
    )


def add_triage_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=Path, metavar="OUT", help="a campaign's output folder")
    add(
        "-w",
        dest="builds",
        action="append",
        default=[],
        metavar="BINARY",
        help="another build, as with a sanitizer, to replay the crashes and the queue on; repeatable",
    )
    add("--quick", action="store_true", help="do not minimise, or check the queue for leaks")
    add(
        "--source",
        dest="sources",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="where the source is now (default: as the campaign had it); repeatable",
    )


def sources_from(args: argparse.Namespace) -> "Sources":
    from fuzzer.output.layout import read_setup
    from fuzzer.target.sources import Sources

    for folder in args.sources:
        if not folder.is_dir():
            raise UsageError(f"{folder}: no such folder")
    return Sources(args.sources or [Path(folder) for folder in read_setup(args.out).sources])


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--sarif", type=Path, metavar="FILE", help="also write SARIF 2.1.0 to this file")


def print_triage(result: "Triage", sources: "Sources", args: argparse.Namespace) -> None:
    from fuzzer.findings.formats import as_json, as_lines, as_sarif

    if args.sarif:
        write_atomic(args.sarif, json.dumps(as_sarif(result), indent=2) + "\n")
    if args.json:
        print(json.dumps(as_json(result), indent=2))
    else:
        print("\n".join(map(printable, as_lines(result, sources))))
