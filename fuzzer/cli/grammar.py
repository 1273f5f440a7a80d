"""Generate inputs from a grammar, or have a model write generators for a black-box parser."""

import argparse

from fuzzer.cli import _grammar_generate, _grammar_loop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="generate|loop")
    for name, module in (("generate", _grammar_generate), ("loop", _grammar_loop)):
        action = actions.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(action)
        action.add_argument("--json", action="store_true", help="print the result as JSON")
        action.set_defaults(run=module.run)


def run(args: argparse.Namespace) -> int:
    return int(args.run(args))
