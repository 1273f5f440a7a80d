"""Replay inputs on any build, and exit 1 if one crashes, hangs or runs out of memory."""

import argparse
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.cli import _findings
from fuzzer.cli._cluster import worker_count
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify
from fuzzer.cli._target import add_target_arguments, target_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer regress -i DIR|FILE [options] -- TARGET [ARG | @@]..."
    _findings.add_inputs_argument(parser)
    add = flag_adder(parser)
    add("-j N", "at once", worker_count, dest="workers", default=1)
    add("--leaks", "a leak is a finding too; needs a build with ASan")
    add("--in-order", "run one folder's files in one process, for a bug that needs earlier inputs")
    _findings.add_failing_arguments(parser, findings=False)
    _findings.add_format_arguments(parser)
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.corpus.files import list_inputs
    from fuzzer.findings.build import open_build
    from fuzzer.findings.regress import regress, regress_in_order
    from fuzzer.output.layout import FailOn
    from fuzzer.target.sources import Sources

    if args.input_file and args.workers > 1:
        raise UsageError("-f: workers cannot share one input file; use @@, or leave out -j")
    _findings.check_writable(args.sarif)
    files = list_inputs(args.inputs, notify, with_findings=True)
    build = open_build(target_from(args), args.timeout[0])
    build = build.with_leaks() if args.leaks else build
    if not args.in_order:
        result = regress(build, files, args.workers, notify)
    elif len(args.inputs) == 1 and all(Path(file.path).parent == args.inputs[0] for file in files):
        result = regress_in_order(build, args.inputs[0], notify)
    else:
        raise UsageError("--in-order: give one folder of files to -i")
    _findings.print_triage(result, Sources(()), args)
    return int(result.fails(FailOn(findings=True, leaks=True, exits=args.fail_on_exit)))
