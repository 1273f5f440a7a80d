"""Shrink one input, keeping its bug or, if it has none, its coverage."""

import argparse
import json
import math
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable
from fuzzer.cli._findings import check_writable, notify
from fuzzer.cli._target import add_target_arguments, seconds, target_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer tmin -i FILE -o FILE [options] -- TARGET [ARG | @@]..."
    add = parser.add_argument
    add("-i", dest="input", required=True, type=Path, metavar="FILE", help="the input")
    add("-o", dest="out", required=True, type=Path, metavar="FILE", help="where the smaller one goes")
    add("-V", dest="seconds", type=seconds, default=math.inf, metavar="SECONDS", help="stop after this long")
    add("--leaks", action="store_true", help="a leak is a bug too; needs a build with ASan")
    add("--json", action="store_true", help="print JSON")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.findings.build import open_build
    from fuzzer.findings.inputs import list_inputs, read_input
    from fuzzer.findings.minimise import keep_coverage, minimize_crash

    if args.input.is_dir():
        raise UsageError(f"{args.input}: a folder; tmin takes one file, and `fuzzer cmin` a folder")
    data = read_input(list_inputs([args.input], notify)[0])
    check_writable(args.out)
    if args.out.exists() and args.out.samefile(args.input):
        raise UsageError(f"{args.out}: that is the input itself; name another file with -o")
    build = open_build(target_from(args), args.timeout[0])
    build = build.with_leaks() if args.leaks else build
    failure = next(iter(build.failures(data)), None)
    if failure:
        least = minimize_crash(build, data, failure, args.seconds)
    else:
        notify("the input does not fail, so its coverage is what is kept")
        least = keep_coverage(build, data, args.seconds)
    write_atomic(args.out, least)
    keeps = failure.title if failure else "coverage"
    if args.json:
        summary = {
            "bytes": len(data),
            "kept_bytes": len(least),
            "keeps": keeps,
            "bug": failure and failure.key,
        }
        print(json.dumps(summary, indent=2))
    else:
        print(printable(f"Kept {len(least):,} of {len(data):,} bytes, with the same {keeps}."))
    return 0
