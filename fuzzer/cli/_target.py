"""The flags that say how to run a target, shared by every command that runs one."""

import argparse
import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError

if TYPE_CHECKING:
    from fuzzer.target.command import Target


def whole_number(least: int, most: int = 2**63) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,19}", text) or not least <= int(text) <= most:
            bounds = f"of {least} or more" if most == 2**63 else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(text)

    return parse


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds over 0")


def _timeout(text: str) -> tuple[int, bool]:
    return whole_number(1, 3_600_000)(text.removesuffix("+")), text.endswith("+")


def _memory(text: str) -> int:
    if text == "none":
        return 0
    if text[-1:] in ("G", "M"):
        return whole_number(0, 1 << 20)(text[:-1]) << (10 if text.endswith("G") else 0)
    return whole_number(0, 1 << 30)(text)


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    """`args.timeout` is (milliseconds, whether that is only a ceiling); `args.command` follows `--`."""
    add = parser.add_argument_group("target").add_argument
    add(
        "-t",
        dest="timeout",
        type=_timeout,
        default=(1000, True),
        metavar="MS[+]",
        help="time for one input; with +, measured from the seeds, up to this (default: 1000+)",
    )
    add(
        "-m",
        dest="limit_mb",
        type=_memory,
        default=2048,
        metavar="MB",
        help="limit on resident memory and on one allocation, or none (default: 2048)",
    )
    add("-f", dest="input_file", metavar="FILE", help="the fixed file that the target reads")
    add(
        "-e", dest="extension", default="", metavar="EXT", help="the extension of the file that @@ stands for"
    )
    add("--preload", metavar="LIBS", help="LD_PRELOAD for the target alone (default: $AFL_PRELOAD)")
    add("--show-output", action="store_true", help="let the target's output through")
    add(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- TARGET [ARG | @@]...",
        help="@@ is the input's path; without it, standard input",
    )


def _check_library(library: str) -> None:
    """The loader only warns of a library that it cannot preload, and the target's output is not shown."""
    if "/" not in library:
        if library and os.path.isfile(library):
            raise UsageError(f"{library}: the loader does not look in this folder; preload ./{library}")
        return
    try:
        with open(library, "rb") as file:
            if file.read(4) != b"\x7fELF":
                raise UsageError(f"{library}: not a shared library, so it cannot be preloaded")
    except OSError as error:
        raise UsageError(f"{library}: cannot preload it: {error.strerror}") from None


def target_from(args: argparse.Namespace) -> "Target":
    from fuzzer.target.command import Target

    if "/" in args.extension:
        raise UsageError(f"-e {args.extension}: an extension cannot hold a slash")
    preload = args.preload or os.environ.get("AFL_PRELOAD")
    for library in re.split("[: ]", preload or ""):
        _check_library(library)
    argv = args.command[1:] if args.command[:1] == ["--"] else args.command
    return Target(tuple(argv), args.limit_mb, args.input_file, args.extension, preload, args.show_output)
