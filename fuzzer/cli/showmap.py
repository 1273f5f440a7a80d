"""Print what an input, or a folder of them, covers."""

import argparse
import json
from pathlib import Path

from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable
from fuzzer.cli._findings import add_inputs_argument, check_writable, notify
from fuzzer.cli._target import add_target_arguments, target_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer showmap -i DIR|FILE [options] -- TARGET [ARG | @@]..."
    add_inputs_argument(parser)
    add = parser.add_argument
    add("-o", dest="out", type=Path, metavar="FILE", help="write here (default: standard output)")
    add("--lines", action="store_true", help="list FILE:LINE in place of COUNTER:BUCKET")
    add("--json", action="store_true", help="both, as JSON")
    add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from fuzzer.corpus.showmap import map_inputs
    from fuzzer.findings.inputs import list_inputs
    from fuzzer.target.coverage import open_executor

    target = target_from(args)
    target.check()
    out = None if args.out in (Path("-"), Path("/dev/stdout")) else args.out
    check_writable(out)
    files = list_inputs(args.inputs, notify)
    with open_executor(target) as executor:
        executor.set_timeout(args.timeout[0])
        found = map_inputs(executor, files, notify)
    if args.json:
        text = json.dumps(vars(found), indent=2) + "\n"
    elif args.lines:
        text = "".join(f"{printable(file)}:{line}\n" for file, lines in found.lines.items() for line in lines)
    else:
        text = "".join(f"{counter:06}:{bucket}\n" for counter, bucket in found.counters.items())
    if out:
        write_atomic(out, text)
    else:
        print(text, end="")
    notify(f"{found.edges:,} of {found.total_edges:,} edges")
    return 0
