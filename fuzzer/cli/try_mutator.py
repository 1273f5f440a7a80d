"""Test whether a mutator takes an untaken side of a campaign's frontier."""

import argparse
import dataclasses
from pathlib import Path

from fuzzer.cli._flags import flag_adder, sandbox_from
from fuzzer.cli._output import print_json, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("file FILE", "a .c, .rs or .so mutator", Path)
    add("out OUT", "a campaign's output folder", Path)
    add("--branch ID", "an id from `fuzzer branches` (default: the first five)")
    add("--keep", "if it passes, store it for the campaign to load")
    add("--no-sandbox", "run it unconfined, with all your rights")
    add("--json", "print JSON")


def run(args: argparse.Namespace) -> int:
    from fuzzer.agents.mutator.submit import try_mutator

    result = try_mutator(args.file, args.out, args.branch, sandbox_from(args), args.keep)
    if args.json:
        print_json(dataclasses.asdict(result))
    else:
        lines = [
            f"{'passed' if result.passed else 'failed'}: {result.branch} at {result.place}",
            result.evidence,
        ]
        lines += [f"kept as {args.out / 'mutators' / result.kept_as}"] if result.kept_as else []
        print_lines(*"\n".join(lines).split("\n"))
    return 0 if result.passed else 1
