"""Generate inputs from a grammar, or have a model write generators for a black-box parser."""

import argparse

from fuzzer.cli import _grammar_generate, _grammar_loop
from fuzzer.cli._flags import add_subcommand


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="generate|loop")
    for name, module in (("generate", _grammar_generate), ("loop", _grammar_loop)):
        action = add_subcommand(actions, name, module.__doc__)
        module.add_arguments(action)
        action.set_defaults(run=module.run)


def run(args: argparse.Namespace) -> int:
    return int(args.run(args))
