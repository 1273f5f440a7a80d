"""Shrink one input, keeping its bug or, if it has none, its coverage."""

import argparse
import math
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_named
from fuzzer.cli._findings import check_writable
from fuzzer.cli._flags import flag_adder, seconds
from fuzzer.cli._output import notify, print_json, print_lines
from fuzzer.cli._target import add_target_arguments, target_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer tmin -i FILE -o FILE [options] -- TARGET [ARG | @@]..."
    add = flag_adder(parser)
    add("-i FILE", "the input", Path, dest="input", required=True)
    add("-o FILE", "where the smaller one goes", Path, dest="out", required=True)
    add("-V SECONDS", "stop after this long", seconds, dest="seconds", default=math.inf)
    add("--leaks", "a leak is a bug too; needs a build with ASan")
    add("--json", "print JSON")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.corpus.files import list_inputs
    from fuzzer.findings.build import open_build
    from fuzzer.findings.minimise import minimize_input

    if args.input.is_dir():
        raise UsageError(f"{args.input}: a folder; tmin takes one file, and `fuzzer cmin` a folder")
    data = list_inputs([args.input], notify)[0].read()
    check_writable(args.out)
    if args.out.exists() and args.out.samefile(args.input):
        raise UsageError(f"{args.out}: that is the input itself; name another file with -o")
    build = open_build(target_from(args), args.timeout[0])
    least, failure = minimize_input(build.with_leaks() if args.leaks else build, data, args.seconds, notify)
    write_named(args.out, least)
    keeps = failure.title if failure else "coverage"
    if args.json:
        summary = {
            "bytes": len(data),
            "kept_bytes": len(least),
            "keeps": keeps,
            "bug": failure and failure.key,
        }
        print_json(summary)
    else:
        print_lines(f"Kept {len(least):,} of {len(data):,} bytes, with the same {keeps}.")
    return 0
