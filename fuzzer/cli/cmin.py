"""Copy the few inputs of a corpus that keep all its coverage."""

import argparse
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.cli._findings import add_inputs_argument
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify, print_json
from fuzzer.cli._target import add_target_arguments, target_from

_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer cmin -i DIR -o DIR [options] -- TARGET [ARG | @@]..."
    add_inputs_argument(parser)
    add = flag_adder(parser)
    add("-o DIR", "a new or empty folder", Path, dest="out", required=True)
    add("--edges-only", "keep every edge, but not every hit count")
    add("--json", "print JSON")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.corpus.cmin import check_destination, copy_inputs, minimize_corpus
    from fuzzer.corpus.files import list_inputs
    from fuzzer.target.coverage import open_executor
    from fuzzer.target.observers import counters_hit, hit_counts, uncounted_edges

    target = target_from(args)
    target.check()
    check_destination(args.out)
    files = list_inputs(args.inputs, notify)
    with open_executor(target, args.timeout[0]) as executor:
        result = minimize_corpus(
            executor, files, (counters_hit if args.edges_only else hit_counts, uncounted_edges)
        )
    if len(result.left_out) == len(files):
        file, problem = result.left_out[0]
        raise UsageError(f"no input runs to its end: {file.path} {problem}; `fuzzer regress` shows why")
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
        print_json(summary)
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
