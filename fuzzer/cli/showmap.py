"""Print what an input, or a folder of them, covers."""

import argparse
import json
from pathlib import Path

from fuzzer.base.files import write_named
from fuzzer.base.text import printable
from fuzzer.cli._findings import add_inputs_argument, check_writable
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import notify
from fuzzer.cli._target import add_target_arguments, target_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer showmap -i DIR|FILE [options] -- TARGET [ARG | @@]..."
    add_inputs_argument(parser)
    add = flag_adder(parser)
    add("-o FILE", "write here (default: standard output)", Path, dest="out")
    add("--lines", "list FILE:LINE in place of COUNTER:BUCKET")
    add("--json", "both, as JSON")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.corpus.files import list_inputs
    from fuzzer.corpus.showmap import map_inputs
    from fuzzer.target.coverage import open_executor

    target = target_from(args)
    target.check()
    out = None if args.out in (Path("-"), Path("/dev/stdout")) else args.out
    check_writable(out)
    files = list_inputs(args.inputs, notify)
    with open_executor(target, args.timeout[0], with_lines=args.lines or args.json) as executor:
        found = map_inputs(executor, files, notify)
    if args.json:
        text = json.dumps(vars(found), indent=2) + "\n"
    elif args.lines:
        text = "".join(f"{printable(file)}:{line}\n" for file, lines in found.lines.items() for line in lines)
    else:
        text = "".join(f"{counter:06}:{bucket}\n" for counter, bucket in found.counters.items())
    if out:
        write_named(out, text)
    else:
        print(text, end="")
    notify(f"{found.edges:,} of {found.total_edges:,} edges")
    return 0
