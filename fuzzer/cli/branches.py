"""List the frontier: branches that were reached and have a side never taken."""

import argparse
import json
import os
from pathlib import Path

from fuzzer.base.text import printable
from fuzzer.cli._target import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="a campaign's output folder")
    parser.add_argument(
        "-n",
        dest="count",
        type=whole_number(0),
        metavar="N",
        help="how many; 0 for all (default: 25, or all with --json)",
    )
    parser.add_argument("--hard", action="store_true", help="only those on which the engine has stalled")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _clip(text: str) -> str:
    return text if len(text) <= 24 else text[:21] + "..."


def run(args: argparse.Namespace) -> int:
    from fuzzer.output.frontier_file import read_branches

    blockers = [blocker for blocker in read_branches(args.out) if blocker.hard or not args.hard]
    shown = blockers[: (args.count if args.count is not None else 0 if args.json else 25) or None]
    if args.json:
        print(json.dumps([blocker.public() for blocker in shown], indent=2))
        return 0
    rows = [("id", "where", "behind", "state", "distance", "wanted, with the closest operands")]
    for b in shown:
        wanted = " ".join(part for part in (_clip(b.left or ""), b.wanted, _clip(b.right or "")) if part)
        distance = "" if b.distance is None else f"{b.distance:.6g}"
        rows.append(
            (
                b.id,
                f"{os.path.basename(b.file)}:{b.line}",
                str(b.behind),
                "hard" if b.hard else "",
                distance,
                wanted,
            )
        )
    rows = [tuple(map(printable, row)) for row in rows]  # type: ignore[misc]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    print(f"{len(shown)} of {len(blockers)} untaken sides, by the uncovered instructions behind them.")
    return 0
