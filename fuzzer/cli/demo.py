"""Fuzz libpng until it stalls, then go on without and with an agent's recorded answers. Needs no key."""

import argparse
import shlex
from pathlib import Path

from fuzzer.cli._flags import flag_adder, seconds
from fuzzer.cli._output import notify_lines, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("-o DIR", "where the build and the results go", Path, dest="folder", default=Path("fuzzer-demo"))
    add("-V SECONDS", "for each of the three campaigns", seconds, dest="seconds", default=30)
    add("--no-sandbox", "run the recorded answers unconfined")


def run(args: argparse.Namespace) -> int:
    from fuzzer import demo
    from fuzzer.cli._run import run_campaign
    from fuzzer.cli._summary import print_summary
    from fuzzer.cli._view import open_view

    edges = []
    for step in demo.steps(args.folder, args.seconds, not args.no_sandbox):
        notify_lines(f"\n{step.introduction}")
        result, was_stopped = run_campaign(step.settings, step.agent, open_view(step.agent))
        edges.append(result.edges_in_all or result.coverage.edges)
        if was_stopped:
            break
    print()
    print_summary(result, step.settings.out, step.agent)
    if not step.agent or was_stopped:
        return 0
    print(
        f"Edges: {edges[0]:,} at first; after {args.seconds:g} s more, {edges[1]:,} without the agent "
        f"and {edges[2]:,} with it. That is one run of each, so part of any difference is chance."
    )
    if any(request.kept for request in step.agent.requests()):
        print_lines(
            f"`fuzzer transcript {shlex.quote(str(step.settings.out))}` shows each request and answer."
        )
    else:
        print("No recorded answer was used: the campaign did not stall in this run. Try a longer -V.")
    return 0
