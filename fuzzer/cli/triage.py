"""Group a campaign's crashes into bugs, and look for leaks."""

import argparse

from fuzzer.cli import _findings
from fuzzer.cli._output import notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _findings.add_triage_arguments(parser)
    _findings.add_format_arguments(parser)
    _findings.add_failing_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.findings.triage import setups, triage

    _findings.check_writable(args.sarif)
    sources = _findings.sources_from(args)
    result = triage(args.out, notify, args.builds, args.quick)
    _findings.print_triage(result, sources, args)
    asked = any(setup.target.wants_leaks for setup in setups(args.out).values())
    return int(result.fails(_findings.fail_on(args, leaks_count=asked or not args.quick)))
