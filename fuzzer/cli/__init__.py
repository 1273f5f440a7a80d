"""The command line. Private.

Each module here whose name has no leading underscore is one command: its docstring's first line is the
summary, and it defines `add_arguments(parser)` and `run(args) -> int`. `fuzz` is the default command.
"""

import argparse
import difflib
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.interpreter import tune_interpreter
from fuzzer.base.version import __version__
from fuzzer.cli._other_fuzzers import refuse_their_flags
from fuzzer.cli._output import notify_lines


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def commands() -> list[str]:
    return [m.name.replace("_", "-") for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_")]


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{command.replace('-', '_')}")


def _first_line(command: str) -> str:
    return (_module(command).__doc__ or "").partition("\n")[0]


def parser_for(command: str) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fuzzer" if command == "fuzz" else f"fuzzer {command}",
        description=_first_line(command),
        allow_abbrev=False,
    )
    _module(command).add_arguments(parser)
    return parser


def _dispatch(argv: list[str]) -> int:
    if argv == ["--version"]:
        print(f"frontier-fuzzer {__version__}")
        return 0
    if argv in ([], ["-h"], ["--help"]):
        print(parser_for("fuzz").format_help() + "\nother commands:")
        for name in commands():
            if name != "fuzz":
                print(f"  {name:<14}{_first_line(name)}")
        return 0 if argv else 2
    command, rest = ("fuzz", argv) if argv[0].startswith("-") else (argv[0], argv[1:])
    if command not in commands():
        if os.path.exists(command):
            raise UsageError(f"{command}: no such command; to fuzz, write fuzzer -i SEEDS -o OUT -- TARGET")
        near = difflib.get_close_matches(command, commands(), 1)
        raise UsageError(
            f"{command}: no such command; " + (f"try {near[0]}" if near else "see fuzzer --help")
        )
    parser = parser_for(command)
    if command == "fuzz":
        refuse_their_flags(parser, rest)
    return int(_module(command).run(parser.parse_args(rest)))


def main(argv: Sequence[str] | None = None) -> int:
    tune_interpreter()
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except RunError as error:
        message, code = str(error), error.exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        message, code = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    except KeyboardInterrupt:
        message, code = "interrupted", 130
    notify_lines(f"fuzzer: {message}")
    return code
