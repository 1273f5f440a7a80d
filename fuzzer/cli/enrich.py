"""Have an agent read the source and write seeds and a dictionary."""

import argparse
import dataclasses
import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.text import printable
from fuzzer.cli._agent import add_agent_arguments, agent_settings

if TYPE_CHECKING:
    from fuzzer.agents.seeds.enrich import Enriched


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", dest="corpus", type=Path, required=True, metavar="IN", help="the seeds; never changed")
    add(
        "--source",
        type=Path,
        action="append",
        required=True,
        metavar="DIR",
        help="the target's source, for the agent to read; repeatable",
    )
    add("-o", dest="out", type=Path, default="out", help="where the answer and its log go (default: out)")
    add("--seed-enrich-dir", type=Path, metavar="DIR", help="the enriched corpus (default: IN.enriched)")
    add(
        "-G",
        dest="max_size",
        type=int,
        default=1 << 20,
        metavar="BYTES",
        help="largest seed (default: 1 MiB)",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("target", nargs="*", metavar="TARGET", help="after --, a command in which to count the added edges")
    add_agent_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.agents.seeds.enrich import enrich
    from fuzzer.base.sandbox import Sandbox
    from fuzzer.bridge.session import Bridge

    settings = agent_settings(args)
    if settings is None:
        raise UsageError("enrich needs an agent; add --agent mini, claude, codex, inbox or replay")
    with Bridge(settings, args.out) as bridge:
        result = enrich(
            args.corpus,
            args.source,
            bridge,
            Sandbox(not args.no_sandbox),
            args.out,
            args.seed_enrich_dir,
            args.max_size,
            target=args.target,
            check_agent=True,
            notify=lambda line: print(printable(line, keep="\n"), file=sys.stderr),
        )
    if args.json:
        fields = dataclasses.asdict(result) | {"edges_added": result.edges_added}
        print(json.dumps(fields, default=str, indent=2))
    if result.failure:
        raise RunError(f"no seeds were added: {result.failure}\nthe conversation is in {result.log}")
    if not args.json:
        _show(result, args)
    return 0


def _show(result: "Enriched", args: argparse.Namespace) -> None:
    command = ["fuzzer", "-i", str(result.corpus), "-o", str(args.out)]
    if result.dictionary:
        command += ["-x", str(result.dictionary)]
    print(printable(result.summary()))
    print(printable(f"next: {shlex.join([*command, '--', *(args.target or ['TARGET'])])}"))
