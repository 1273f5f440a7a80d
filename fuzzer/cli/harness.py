"""Have an agent write a harness for a C or C++ library."""

import argparse
import dataclasses
import json
import os
import shlex
import sys
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.text import printable
from fuzzer.cli._agent import add_agent_arguments, agent_settings
from fuzzer.cli._target import whole_number


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).lower()) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--source",
        type=Path,
        action="append",
        required=True,
        metavar="DIR",
        help="the library's headers and source, for the agent to read; repeatable",
    )
    add("-o", dest="out", type=Path, required=True, metavar="OUT", help="where the harness and its seeds go")
    add(
        "--library",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.a",
        help="the library, built with fuzzer-cc; repeatable (default: compile the files in --source)",
    )
    add("-I", dest="includes", type=Path, action="append", default=[], metavar="DIR", help="more headers")
    add("--flags", type=_words, default=[], metavar="FLAGS", help="for the compiler, as in --flags='-DX -lz'")
    add("--focus", default="", metavar="TEXT", help="the function or feature to exercise")
    add("-i", dest="seeds", type=Path, metavar="IN", help="valid inputs that the harness must survive")
    add("--attempts", type=whole_number(1, 20), default=4, metavar="N", help="default: 4")
    add("--json", action="store_true", help="print the result as JSON")
    add_agent_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.agents.harness.writer import Request, write_harness
    from fuzzer.base.sandbox import Sandbox
    from fuzzer.bridge.session import Bridge

    settings = agent_settings(args)
    if settings is None:
        raise UsageError("harness needs an agent; add --agent mini, claude, codex, inbox or replay")
    request = Request(
        args.source, args.out, args.includes, args.library, args.flags, args.focus, args.seeds, args.attempts
    )
    with Bridge(settings, args.out) as bridge:
        written = write_harness(
            request,
            bridge,
            Sandbox(not args.no_sandbox),
            lambda line: print(printable(line, keep="\n"), file=sys.stderr),
        )
        spent = bridge.spent
    if args.json:
        print(json.dumps(dataclasses.asdict(written) | {"usd": spent.usd}, default=str, indent=2))
        return 0
    program = os.path.join(".", written.program)
    campaign = ["fuzzer", "-i", str(written.seeds), "-o", str(args.out / "campaign"), "--", program]
    lines = [
        f"{written.source} reaches {written.edges} edges, {len(written.functions)} functions; spent {spent}",
        f"to rebuild: {written.rebuild}",
        f"read it first, since a campaign runs it with your rights; then: {shlex.join(campaign)}",
    ]
    print("\n".join(map(printable, lines)))
    return 0
