"""Write a campaign's report as one HTML page."""

import argparse
from pathlib import Path

from fuzzer.base.files import write_named
from fuzzer.cli import _findings
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify, print_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _findings.add_triage_arguments(parser)
    flag_adder(parser)("-o FILE.html", "the page", Path, dest="page", required=True)


def run(args: argparse.Namespace) -> int:
    from fuzzer.report.page import render_report

    _findings.check_writable(args.page)
    sources = _findings.sources_from(args)
    write_named(args.page, render_report(args.out, sources, notify, args.builds, args.quick))
    print_lines(f"Wrote {args.page}.")
    return 0
