"""Write a campaign's report as one HTML page."""

import argparse
from pathlib import Path

from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable
from fuzzer.cli import _findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _findings.add_triage_arguments(parser)
    parser.add_argument("-o", dest="page", required=True, type=Path, metavar="FILE.html", help="the page")


def run(args: argparse.Namespace) -> int:
    from fuzzer.report.page import render_report

    _findings.check_writable(args.page)
    sources = _findings.sources_from(args)
    write_atomic(args.page, render_report(args.out, sources, _findings.notify, args.builds, args.quick))
    print(printable(f"Wrote {args.page}."))
    return 0
