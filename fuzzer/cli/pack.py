"""Export a campaign's Rust mutators as a wheel for later campaigns."""

import argparse
import dataclasses
import shlex
from pathlib import Path

from fuzzer.cli._flags import flag_adder, sandbox_from
from fuzzer.cli._output import notify, print_json, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("campaign OUT", "a campaign's output folder", Path)
    add("-o,--output DIR", "folder for the wheel", Path, required=True)
    add("--name NAME", "the NAME of --mutator pack:NAME (default: OUT's name)")
    add("--no-sandbox", "compile the mutators without a sandbox")
    add("--json", "print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from fuzzer.mutators.pack import build_pack

    pack = build_pack(
        args.campaign, args.output, sandbox_from(args), args.name, lambda why: notify(f"skipped {why}")
    )
    if args.json:
        print_json(dataclasses.asdict(pack))
        return 0
    print_lines(f"packed: {', '.join(pack.mutators)}")
    if pack.left_out:
        print_lines(f"left out, being in C: {', '.join(pack.left_out)}")
    print_lines(f"install it: pip install {shlex.quote(str(pack.wheel))}")
    print(f"then fuzz with: --mutator pack:{pack.name}")
    return 0
