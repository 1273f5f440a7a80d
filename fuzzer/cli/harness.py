"""Have an agent write a harness for a C or C++ library."""

import argparse
import dataclasses
import os
import shlex
from pathlib import Path

from fuzzer.cli._agent import add_agent_arguments, required_agent
from fuzzer.cli._flags import existing_folder, flag_adder, from_flags, sandbox_from, shell_words, whole_number
from fuzzer.cli._output import notify_lines, print_json, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("--source DIR...", "the library's headers and source", existing_folder, dest="sources", required=True)
    add("-o OUT", "where the harness and its seeds go", Path, dest="out", required=True)
    add("--library FILE.a...", "built with fuzzer-cc (default: compile --source)", Path, dest="archives")
    add("-I DIR...", "more headers", existing_folder, dest="includes")
    add("--flags FLAGS", "for the compiler, as in --flags='-DX -lz'", shell_words, default=[])
    add("--focus TEXT", "the function or feature to exercise", default="")
    add("-i IN", "valid inputs that the harness must survive", Path, dest="seeds")
    add("--attempts N", "answers that the agent may give", whole_number(1, 20), default=4)
    add("--json", "print the result as JSON")
    add_agent_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.agents.harness.writer import Request, write_harness
    from fuzzer.bridge.session import Bridge

    settings = required_agent(args, "harness")
    request = from_flags(Request, args)
    with Bridge(settings, args.out) as bridge:
        written = write_harness(request, bridge, sandbox_from(args), notify_lines)
        spent = bridge.spent
    if args.json:
        print_json(dataclasses.asdict(written) | {"usd": spent.usd})
        return 0
    program = os.path.join(".", written.program)
    campaign = ["fuzzer", "-i", str(written.seeds), "-o", str(args.out / "campaign"), "--", program]
    lines = [
        f"{written.source} reaches {written.edges} edges, {len(written.functions)} functions; spent {spent}",
        f"to rebuild: {written.rebuild}",
        f"read it first, since a campaign runs it with your rights; then: {shlex.join(campaign)}",
    ]
    print_lines(*lines)
    return 0
