"""Show how a campaign is doing, or how it ended."""

import argparse
from pathlib import Path
from typing import Any

from fuzzer.base.text import duration, printable
from fuzzer.cli._findings import add_failing_arguments, fail_on
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "a campaign's output folder", Path)
    add("--json", "print JSON")
    add_failing_arguments(parser)


def _describe(instance: dict[str, Any]) -> list[str]:
    state = f"running at {instance['executions_per_s']:,.0f}/s" if instance["running"] else "stopped"
    since_s = instance["seconds_since_find"]
    found = "no find yet" if since_s is None else f"last find {duration(since_s)} ago"

    def figures(*keys: str) -> str:
        return ", ".join(f"{key} {instance[key]:,}" for key in keys if instance[key] is not None)

    return [
        f"{instance['name']} ({instance['fuzzer']}, {instance['target']}): {state}",
        f"  {instance['executions']:,} runs in {duration(instance['seconds'])}; {found}",
        f"  {figures('edges', 'frontier', 'corpus')}",
        f"  {figures('bugs', 'crashes', 'hangs', 'ooms', 'unconfirmed', 'leaks', 'exits')}",
    ]


def run(args: argparse.Namespace) -> int:
    from fuzzer.output.afl_stats import read_status
    from fuzzer.output.layout import instances, is_ours, read_setup

    status = read_status(args.out)
    if args.json:
        print_json(status)
    else:
        print("\n".join(printable(line) for instance in status["instances"] for line in _describe(instance)))
    folders = instances(args.out)
    asked = status["leaks"] and any(read_setup(one).target.wants_leaks for one in folders if is_ours(one))
    return int(fail_on(args, leaks_count=asked).is_met(folders))
