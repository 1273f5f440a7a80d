"""The flags and printing that `fuzzer hardening` and `fuzzer mcp` share."""

import argparse
import sys
from pathlib import Path

from fuzzer.base.text import printable


def add_toolchain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cc",
        action="append",
        default=[],
        metavar="COMPILER",
        help="a compiler's command, or a name such as clang-aarch64; repeatable "
        "(default: all of --toolchains, else gcc and clang for x86_64, aarch64 and riscv64)",
    )
    parser.add_argument("--toolchains", type=Path, metavar="FILE", help="a TOML file of more toolchains")


def notify(message: str) -> None:
    print(printable(message, keep="\n"), file=sys.stderr, flush=True)
