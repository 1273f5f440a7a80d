"""The user's library as instrumented archives, and compiling against it."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.harness.build import CXX_SUFFIXES, compiler_command, compiler_for
from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.text import Notify
from fuzzer.target import binary

FLAGS = ("-O1", "-g", "-fsanitize=address", "-fno-omit-frame-pointer")
_NOT_LIBRARY = re.compile(
    r"\..*|(test|example|sample|demo|bench(mark)?|fuzz(er|ing)?|doc|contrib|CMakeFile)s?"
)
_MOST_FILES = 400


@dataclass(frozen=True)
class Library:
    sources: tuple[Path, ...]  # folders that the agent may read; all paths here are absolute
    includes: tuple[Path, ...]
    archives: tuple[Path, ...]
    flags: tuple[str, ...]  # the user's, for compiling and for linking

    @property
    def compile_flags(self) -> list[str]:
        return [*FLAGS, *(f"-I{folder}" for folder in self.includes)]

    @property
    def readable(self) -> Sequence[Path]:
        named = (Path(flag.removeprefix("-L").removeprefix("-I")) for flag in self.flags)
        return (*self.sources, *self.includes, *self.archives, *filter(Path.is_absolute, named))

    def steps(self, source: Path, program: Path) -> list[list[str]]:
        # The library may be C++ where the harness is C.
        archives = ["-Wl,--start-group", *map(str, self.archives), "-Wl,--end-group"]
        rest = [*archives, *self.flags, "-lstdc++", "-lm", "-o", str(program)]
        return [[compiler_for(source), *self.compile_flags, "-fsanitize=fuzzer", str(source), *rest]]


def _files_under(folders: Sequence[Path], skipped: re.Pattern[str]) -> Iterator[Path]:
    """Less what we have written there ourselves, such as an archive of the library as it once was."""
    for folder in folders:
        for parent, children, names in os.walk(folder):
            is_ours = "campaign.json" in names or "conversation_logs" in children
            children[:] = (
                [] if is_ours else sorted(child for child in children if not skipped.fullmatch(child))
            )
            yield from () if is_ours else (Path(parent, name) for name in sorted(names))


def built_archives(folders: Sequence[Path]) -> list[Path]:
    """The static libraries that fuzzer-cc has built there. Of those with one name, the first."""
    found: dict[str, Path] = {}
    for path in _files_under(folders, re.compile(r"\.git")):
        if path.suffix == ".a" and binary.holds(str(path), b"__ff_"):
            found.setdefault(path.name, path)
    return list(found.values())


def source_files(folders: Sequence[Path]) -> list[Path]:
    found = [path for path in _files_under(folders, _NOT_LIBRARY) if path.suffix in (".c", *CXX_SUFFIXES)]
    if len(found) > _MOST_FILES:
        raise UsageError(
            f"{folders[0]}: {len(found)} source files are too many to compile blind; "
            "build the library with CC=fuzzer-cc, and name its archive with --library"
        )
    return sorted(set(found))


def compile_archive(library: Library, files: Sequence[Path], archive: Path, notify: Notify) -> None:
    """Files that do not compile are left out: projects hold programs and ports beside their library."""

    def compile_one(number: int) -> str | None:
        # A program's `main` must not be taken in place of the fuzzer's.
        arguments = [
            *library.compile_flags,
            *library.flags,
            "-w",
            "-Dmain=main_of_library",
            "-c",
            str(files[number]),
        ]
        command, _ = compiler_command([compiler_for(files[number]), *arguments, "-o", objects[number]])
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        lines = [line for line in done.stderr.splitlines() if "error" in line]
        return (lines or ["the compiler failed"])[0] if done.returncode else None

    objects = [str(archive.with_name(f"{number}.o")) for number in range(len(files))]
    notify(f"compiling {len(files)} files of the library")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        errors = list(pool.map(compile_one, range(len(files))))
    if files and all(errors):
        raise UsageError(
            f"no file of the library compiles ({errors[0]}); add -I or --flags, or use --library"
        )
    for file, error in zip(files, errors, strict=True):
        if error:
            notify(f"left out {file}: {error}")
    made = [name for name, error in zip(objects, errors, strict=True) if not error]
    if subprocess.run(["ar", "rcs", archive, *made]).returncode:
        raise RunError(f"{archive}: ar could not write it")
