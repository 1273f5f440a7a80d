"""Show what a campaign has covered, and why it has not covered the rest."""

import argparse
from pathlib import Path

from fuzzer.base.files import write_named
from fuzzer.cli._findings import check_writable
from fuzzer.cli._flags import flag_adder, percentage, whole_number
from fuzzer.cli._output import notify, print_json, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "the output folder of a campaign or a project", Path)
    add(
        "-n N",
        "how many causes of uncovered code to list; 0 for all",
        whole_number(0),
        dest="most",
        default=20,
    )
    add("--functions", "list each file's functions")
    add("--json", "print JSON")
    add("--lcov FILE", "also write a trace file for genhtml and editors", Path)
    add("--fail-under PERCENT", "exit 1 if a smaller share of the lines is covered", percentage)


def run(args: argparse.Namespace) -> int:
    from fuzzer.coverage import formats
    from fuzzer.coverage.model import measure

    check_writable(args.lcov)
    coverage = measure(args.out, notify)
    if args.lcov:
        write_named(args.lcov, formats.as_lcov(coverage))
    if args.json:
        print_json(formats.as_json(coverage))
    else:
        print_lines(*formats.as_lines(coverage, args.most, args.functions))
    if args.fail_under is None:
        return 0
    if coverage.left_out:  # its lines are missing from the total too, so the share may be too high
        notify("--fail-under cannot be judged while a harness is left out")
    elif 100 * coverage.lines.covered < args.fail_under * max(coverage.lines.total, 1):
        notify(
            f"{formats.percent(coverage.lines)}% of lines are covered, which is under {args.fail_under:g}%"
        )
    else:
        return 0
    return 1
