"""Export a campaign's Rust mutators as a wheel for later campaigns."""

import argparse
import dataclasses
import json
import shlex
import sys
from pathlib import Path

from fuzzer.base.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("campaign", type=Path, metavar="OUT", help="a campaign's output folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="folder for the wheel"
    )
    parser.add_argument("--name", help="the NAME of --mutator pack:NAME (default: OUT's name)")
    parser.add_argument("--no-sandbox", action="store_true", help="compile the mutators without a sandbox")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from fuzzer.base.sandbox import Sandbox
    from fuzzer.mutators.pack import build_pack

    pack = build_pack(args.campaign, args.output, Sandbox(not args.no_sandbox), args.name, _warn)
    if args.json:
        print(json.dumps(dataclasses.asdict(pack), default=str, indent=2))
        return 0
    print(printable(f"packed: {', '.join(pack.mutators)}"))
    if pack.left_out:
        print(printable(f"left out, being in C: {', '.join(pack.left_out)}"))
    print(printable(f"install it: pip install {shlex.quote(str(pack.wheel))}"))
    print(f"then fuzz with: --mutator pack:{pack.name}")
    return 0


def _warn(reason: str) -> None:
    print(printable(f"skipped {reason}"), file=sys.stderr)
