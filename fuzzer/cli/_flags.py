"""Declaring flags, parsing their values, and turning them into settings."""

import argparse
import dataclasses
import decimal
import math
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fuzzer.base.sandbox import Sandbox

_Settings = TypeVar("_Settings")


def flag_adder(parser: "argparse._ActionsContainer") -> Callable[..., None]:
    """Returns `add(spec, help, type, **options)`, which takes a flag as the usage line shows it.

    `--json` is a switch, `-o,--output DIR` takes a value, `-I DIR...` may be repeated, and `out OUT` is
    positional. The help is completed with the default, so that each default is written once.
    """

    def add(spec: str, help: str, type: Callable[[str], Any] = str, **options: Any) -> None:
        names, _, value = spec.partition(" ")
        if options.get("default") not in (None, "", [], math.inf):
            help += " (default: %(default)s)"
        if value.endswith("..."):
            help, options = f"{help}; repeatable", {"action": "append", "default": [], **options}
        metavar = None if "choices" in options else value.removesuffix("...")
        kind: dict[str, Any] = {"metavar": metavar, "type": type} if value else {"action": "store_true"}
        parser.add_argument(*names.split(","), help=help, **kind | options)

    return add


def add_subcommand(
    choices: "argparse._SubParsersAction[Any]", name: str, summary: str | None
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = choices.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def from_flags(kind: type[_Settings], args: argparse.Namespace, **others: Any) -> _Settings:
    """Fills the dataclass `kind` from `others` and the flags of the same names. None leaves the default."""
    values = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(kind)} | others  # type: ignore[arg-type]
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in values.items() if v is not None})


def sandbox_from(args: argparse.Namespace) -> Sandbox:
    return Sandbox(not args.no_sandbox)


def existing_folder(text: str) -> Path:
    if not (path := Path(text)).is_dir():
        raise argparse.ArgumentTypeError(f"{text}: {'not a' if path.exists() else 'no such'} folder")
    return path


def existing_path(text: str) -> Path:
    if not (path := Path(text)).exists():
        raise argparse.ArgumentTypeError(f"{text}: no such file or folder")
    return path


def shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).lower()) from None


def _parser(description: str, accepts: Callable[[decimal.Decimal], bool], kind: type) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if math.isfinite(value := decimal.Decimal(text)) and accepts(value):
                return kind(value)
        except (ArithmeticError, ValueError):
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {description}")

    return parse


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
    return _parser(f"a whole number {bounds}", lambda n: least <= n <= (most or 2**63) and n == int(n), int)


amount: Callable[[str], float] = _parser("a number of 0 or more", lambda n: n >= 0, float)
percentage: Callable[[str], float] = _parser("a number from 0 to 100", lambda n: 0 <= n <= 100, float)
rate: Callable[[str], float] = _parser("a number above 0", lambda n: float(n) > 0, float)
seconds: Callable[[str], float] = _parser("a number of seconds over 0", lambda n: float(n) > 0, float)
