"""Copy the few inputs of a corpus that keep all its coverage."""

import argparse
import json
from pathlib import Path

from fuzzer.cli._findings import add_inputs_argument, notify
from fuzzer.cli._target import add_target_arguments, target_from

_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer cmin -i DIR -o DIR [options] -- TARGET [ARG | @@]..."
    add_inputs_argument(parser)
    add = parser.add_argument
    add("-o", dest="out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--edges-only", action="store_true", help="keep every edge, but not every hit count")
    add("--json", action="store_true", help="print JSON")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.corpus.cmin import check_destination, copy_inputs, minimize_corpus
    from fuzzer.findings.inputs import list_inputs
    from fuzzer.target.coverage import open_executor

    target = target_from(args)
    target.check()
    check_destination(args.out)
    files = list_inputs(args.inputs, notify)
    with open_executor(target) as executor:
        executor.set_timeout(args.timeout[0])
        result = minimize_corpus(executor, files, args.edges_only)
    copy_inputs(result.kept, args.out)
    size, kept_size = sum(file.size for file in files), sum(file.size for file in result.kept)
    if args.json:
        summary = {
            "inputs": len(files),
            "bytes": size,
            "kept": len(result.kept),
            "kept_bytes": kept_size,
            "edges": result.edges,
            "left_out": [{"file": file.path, "reason": reason} for file, reason in result.left_out],
        }
        print(json.dumps(summary, indent=2))
        return 0
    for file, reason in result.left_out[:_LISTED]:
        notify(f"left out {file.path}: it {reason}")
    if len(result.left_out) > _LISTED:
        notify(f"left out {len(result.left_out) - _LISTED:,} more, which --json lists")
    print(
        f"Kept {len(result.kept):,} of {len(files):,} inputs and {kept_size:,} of {size:,} bytes, "
        f"with all {result.edges:,} edges."
    )
    return 0
