"""Group a campaign's crashes into bugs, and look for leaks."""

import argparse

from fuzzer.cli import _findings
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _findings.add_triage_arguments(parser)
    _findings.add_format_arguments(parser)
    flag_adder(parser)("--fail-on-finding", "exit 1 if there is a bug, hang or out-of-memory")


def run(args: argparse.Namespace) -> int:
    from fuzzer.findings.triage import triage

    _findings.check_writable(args.sarif)
    sources = _findings.sources_from(args)
    result = triage(args.out, notify, args.builds, args.quick)
    _findings.print_triage(result, sources, args)
    return int(args.fail_on_finding and result.has_findings)
