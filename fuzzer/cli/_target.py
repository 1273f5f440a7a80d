"""The flags that say how to run a target, shared by every command that runs one."""

import argparse
import dataclasses
import os
import re

from fuzzer.base.errors import UsageError
from fuzzer.cli._afl_variables import afl_value
from fuzzer.cli._flags import flag_adder, whole_number
from fuzzer.target.command import DEFAULT_TIMEOUT_MS, Target, users_sanitizer_options

_MILLISECONDS = whole_number(1, 3_600_000)


def _timeout(text: str) -> tuple[int, bool]:
    return _MILLISECONDS(text.removesuffix("+")), text.endswith("+")


def _memory(text: str) -> int:
    if text == "none":
        return 0
    if text[-1:] in ("G", "M"):
        return whole_number(0, 1 << 20)(text[:-1]) << (10 if text.endswith("G") else 0)
    return whole_number(0, 1 << 30)(text)


def add_limit_arguments(parser: "argparse._ActionsContainer") -> None:
    """`args.timeout` is (milliseconds, whether that is only a ceiling)."""
    add = flag_adder(parser)
    add(
        "-t MS[+]",
        "time for one input; with +, measured from the seeds, up to this",
        _timeout,
        dest="timeout",
        default=f"{DEFAULT_TIMEOUT_MS}+",
    )
    add(
        "-m MB",
        "limit on resident memory and on one allocation, or none",
        _memory,
        dest="limit_mb",
        default=Target.limit_mb,
    )
    add(
        "--start-timeout MS",
        "time to reach the first input "
        f"(default: $AFL_FORKSRV_INIT_TMOUT, or the longer of {Target.start_timeout_ms} and -t)",
        _MILLISECONDS,
    )


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    """The limits too. `args.command` follows `--`."""
    add_limit_arguments(group := parser.add_argument_group("target"))
    add = flag_adder(group)
    add("-f FILE", "the fixed file that the target reads", dest="input_file")
    add("-e EXT", "the extension of the file that @@ stands for", dest="extension", default="")
    add("--preload LIBS", "LD_PRELOAD for the target alone (default: $AFL_PRELOAD)")
    add("--show-output", "let the target's output through")
    add(
        "command TARGET",
        "@@ is the input's path; without it, standard input",
        nargs=argparse.REMAINDER,
        metavar="-- TARGET [ARG | @@]...",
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


def target_from(args: argparse.Namespace) -> Target:
    if "/" in args.extension:
        raise UsageError(f"-e {args.extension}: an extension cannot hold a slash")
    preload = args.preload or os.environ.get("AFL_PRELOAD")
    for library in re.split("[: ]", preload or ""):
        _check_library(library)
    argv = args.command[1:] if args.command[:1] == ["--"] else args.command
    return limited(Target(tuple(argv), 0, args.input_file, args.extension, preload, args.show_output), args)


def limited(target: Target, args: argparse.Namespace) -> Target:
    """With the limits that the flags set, and the user's options for sanitizers."""
    return dataclasses.replace(
        target,
        limit_mb=args.limit_mb,
        start_timeout_ms=args.start_timeout
        or afl_value("AFL_FORKSRV_INIT_TMOUT", _MILLISECONDS)
        or max(Target.start_timeout_ms, args.timeout[0]),
        sanitizer_options=users_sanitizer_options(),
    )
