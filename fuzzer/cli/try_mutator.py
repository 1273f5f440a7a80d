"""Test whether a mutator takes an untaken side of a campaign's frontier."""

import argparse
import dataclasses
import json
from pathlib import Path

from fuzzer.base.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .c, .rs or .so mutator")
    parser.add_argument("out", type=Path, metavar="OUT", help="a campaign's output folder")
    parser.add_argument(
        "--branch", metavar="ID", help="an id from `fuzzer branches` (default: the first five)"
    )
    parser.add_argument("--keep", action="store_true", help="if it passes, store it for the campaign to load")
    parser.add_argument("--no-sandbox", action="store_true", help="run it unconfined, with all your rights")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from fuzzer.agents.mutator.submit import try_mutator
    from fuzzer.base.sandbox import Sandbox

    result = try_mutator(args.file, args.out, args.branch, Sandbox(not args.no_sandbox), args.keep)
    if args.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        lines = [
            f"{'passed' if result.passed else 'failed'}: {result.branch} at {result.place}",
            result.evidence,
        ]
        lines += [f"kept as {args.out / 'mutators' / result.kept_as}"] if result.kept_as else []
        print(printable("\n".join(lines), keep="\n"))
    return 0 if result.passed else 1
