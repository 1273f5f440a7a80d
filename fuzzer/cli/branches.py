"""List the frontier: branches that were reached and have a side never taken."""

import argparse
import os
from pathlib import Path

from fuzzer.base.text import table_lines
from fuzzer.cli._flags import flag_adder, whole_number
from fuzzer.cli._output import notify, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "a campaign's output folder", Path)
    add("-n N", "how many; 0 for all (default: 25, or all with --json)", whole_number(0), dest="count")
    add("--hard", "only those on which the engine has stalled")
    add("--json", "print JSON")


def _clip(text: str) -> str:
    return text if len(text) <= 24 else text[:21] + "..."


def run(args: argparse.Namespace) -> int:
    from fuzzer.output.frontier_file import missing_graphs, read_branches

    blockers = [blocker for blocker in read_branches(args.out) if blocker.hard or not args.hard]
    shown = blockers[: (args.count if args.count is not None else 0 if args.json else 25) or None]
    if note := missing_graphs(args.out):
        notify(note)
    if args.json:
        print_json([blocker.public() for blocker in shown])
        return 0
    rows = [("id", "where", "behind", "state", "distance", "wanted, with the closest operands")]
    for b in shown:
        wanted = " ".join(part for part in (_clip(b.left or ""), b.wanted, _clip(b.right or "")) if part)
        distance = "" if b.distance is None else f"{b.distance:.6g}"
        where = f"{os.path.basename(b.file)}:{b.line}"
        rows.append((b.id, where, str(b.behind), "hard" if b.hard else "", distance, wanted))
    print("\n".join(table_lines(rows)))
    print(f"{len(shown)} of {len(blockers)} untaken sides, by the uncovered instructions behind them.")
    return 0
