"""Fuzz libpng until it stalls, then go on with a recorded answer from an agent. Needs no key."""

import argparse
import itertools
import shlex
import sys
from pathlib import Path

from fuzzer.cli._target import seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        dest="folder",
        type=Path,
        default=Path("fuzzer-demo"),
        metavar="DIR",
        help="where the build and the results go (default: fuzzer-demo)",
    )
    parser.add_argument(
        "-V", dest="seconds", type=seconds, default=30, metavar="SECONDS", help="for each half (default: 30)"
    )
    parser.add_argument("--no-sandbox", action="store_true", help="run the recorded mutator unconfined")


def run(args: argparse.Namespace) -> int:
    from fuzzer import demo
    from fuzzer.base.sandbox import Sandbox
    from fuzzer.cli._summary import print_summary
    from fuzzer.cli._view import open_view
    from fuzzer.engine.campaign.supervisor import Campaign

    Sandbox(not args.no_sandbox).check()
    harness = demo.build_target(args.folder.absolute() / demo.LIBRARY)
    # An earlier demo's results are kept, and would hide the stall.
    out = next(path for n in itertools.count(1) if not (path := args.folder / f"out-{n}").exists())
    introductions = (
        f"1. Fuzzing {demo.LIBRARY}, checksums on, with no agent.",
        "2. Going on with an agent. Its answer is a recording, model-written earlier: no model is called.\n"
        "   The stall, the compiling and the trial are live.",
    )
    edges = []
    for introduction, settings in zip(
        introductions, demo.campaigns(harness, out, args.seconds, not args.no_sandbox), strict=True
    ):
        print(f"\n{introduction}", file=sys.stderr)
        with open_view() as view:
            campaign = Campaign(settings, view)
            campaign.run()
        edges.append(campaign.stats.best_worker.edges)
        if campaign.stop_reason.startswith("stopped by"):
            break
    print()
    print_summary(campaign, as_json=False)
    if campaign.consultant and any(request.mutator for request in campaign.consultant.requests.all()):
        print(f"Edges: {edges[0]:,} after the first half, {edges[1]:,} after the second.")
        print(f"`fuzzer transcript {shlex.quote(str(out))}` shows the request, the answer and its trial.")
    elif campaign.consultant:
        print("No recorded answer was used: its branch did not stall in this run. Try a longer -V.")
    return 0
