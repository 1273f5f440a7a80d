"""The flags and printing that `fuzzer hardening` and `fuzzer mcp` share."""

import argparse
from pathlib import Path

from fuzzer.cli._flags import flag_adder


def add_toolchain_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add(
        "--cc COMPILER...",
        (
            "a compiler's command, or a name such as clang-aarch64 "
            "(default: all of --toolchains, else gcc and clang for x86_64, aarch64 and riscv64)"
        ),
    )
    add("--toolchains FILE", "a TOML file of more toolchains", Path)
