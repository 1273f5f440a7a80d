"""Have an agent read the source and write seeds and a dictionary."""

import argparse
import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import RunError
from fuzzer.cli._agent import add_agent_arguments, required_agent
from fuzzer.cli._flags import existing_folder, flag_adder, sandbox_from, whole_number
from fuzzer.cli._output import notify_lines, print_json, print_lines
from fuzzer.engine.settings import Settings

if TYPE_CHECKING:
    from fuzzer.agents.seeds.enrich import Enriched


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("-i IN", "the seeds; never changed", Path, dest="corpus", required=True)
    add("--source DIR...", "the target's source, for the agent to read", existing_folder, required=True)
    add("-o OUT", "where the answer and its log go", Path, dest="out", default="out")
    add("--seed-enrich-dir DIR", "the enriched corpus (default: IN.enriched)", Path)
    add("-G BYTES", "largest seed", whole_number(1), dest="max_size", default=Settings.max_input)
    add("--json", "print the result as JSON")
    add("target TARGET", "after --, a command in which to count the added edges", nargs="*")
    add_agent_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.agents.seeds.enrich import enrich
    from fuzzer.bridge.session import Bridge

    settings = required_agent(args, "enrich")
    with Bridge(settings, args.out) as bridge:
        result = enrich(
            args.corpus,
            args.source,
            bridge,
            sandbox_from(args),
            args.out,
            args.seed_enrich_dir,
            args.max_size,
            target=args.target,
            check_agent=True,
            notify=notify_lines,
        )
    if args.json:
        print_json(dataclasses.asdict(result) | {"edges_added": result.edges_added})
    if result.failure:
        raise RunError(f"no seeds were added: {result.failure}\nthe conversation is in {result.log}")
    if not args.json:
        _show(result, args)
    return 0


def _show(result: "Enriched", args: argparse.Namespace) -> None:
    command = ["fuzzer", "-i", str(result.corpus), "-o", str(args.out)]
    if result.dictionary:
        command += ["-x", str(result.dictionary)]
    print_lines(result.summary())
    print_lines(f"next: {shlex.join([*command, '--', *(args.target or ['TARGET'])])}")
