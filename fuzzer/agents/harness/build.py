"""Compiling a model's harness in the sandbox."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from fuzzer.base.sandbox import Sandbox, toolchain_paths
from fuzzer.compiler.additions import for_clang
from fuzzer.compiler.arguments import Command
from fuzzer.compiler.toolchain import find_clang, pass_file, runtime_dir

NAMES, PROGRAM = ("harness.c", "harness.cc"), "harness"
CXX_SUFFIXES = (".cc", ".cpp", ".cxx")
_TIMEOUT_S, _MEMORY_MB, _FILE_MB = 600, 8192, 4096  # the link may compile the whole library


class Rejected(Exception):
    """Its text is the evidence for the agent."""


class Recipe(Protocol):
    """How to build a harness against the user's library. All paths are absolute."""

    @property
    def readable(self) -> Sequence[Path]: ...

    def steps(self, source: Path, program: Path) -> list[list[str]]:
        """Command lines that begin with fuzzer-cc or fuzzer-c++."""
        ...


def compiler_for(source: Path) -> str:
    return "fuzzer-c++" if source.suffix in CXX_SUFFIXES else "fuzzer-cc"


def compiler_command(step: Sequence[str]) -> tuple[list[str], list[Path]]:
    """What the wrapper would run, and our files that it needs: the sandbox cannot build or find those."""
    is_cxx = step[0] == "fuzzer-c++"
    clang, command = find_clang(), Command(list(step[1:]), is_cxx)
    plugin, runtime = pass_file(clang), runtime_dir(clang)
    words = for_clang(
        command, plugin if command.is_instrumented else None, runtime if command.needs_runtime else None
    )
    return [clang, *(["--driver-mode=g++"] if is_cxx else []), *words], [Path(plugin), Path(runtime)]


def build(recipe: Recipe, source: Path, sandbox: Sandbox) -> str:
    """Make the program `harness` beside `source`. Returns a shell command that does the same."""
    steps = recipe.steps(source.absolute(), source.absolute().with_name(PROGRAM))
    for step in steps:
        command, ours = compiler_command(step)
        read = [*ours, *toolchain_paths(command[0]), *filter(Path.exists, recipe.readable)]
        result = sandbox.run(
            command, read, [source.parent], None, None, _MEMORY_MB, _FILE_MB, timeout_s=_TIMEOUT_S
        )
        if not result.ok:
            raise Rejected(f"It does not compile:\n{result.output or result.ending}")
    return " && ".join(map(shlex.join, steps))
