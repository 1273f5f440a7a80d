"""Building another harness as the user's own was built, from the record that fuzzer-cc left in it."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fuzzer.agents.harness.build import compiler_for
from fuzzer.base.errors import UsageError
from fuzzer.compiler.arguments import TAKES_VALUE
from fuzzer.target import binary
from fuzzer.target.build_record import read_build_record
from fuzzer.target.command import Target
from fuzzer.target.sources import Sources, is_too_wide

_WRITES_A_FILE = re.compile(r"-o.*|--output.*|-M[DFJMPQT].*|-save-temps.*|-Wl,-(Map|-dependency-file)[=,].*")
_FOR_THE_COMPILER = re.compile(r"-([DUOgfm].*|pthread|stdlib=.*|Wp,.*|-?target.*|-sysroot.*)")
_SEARCH_PATH = ("-I", "-L", "-isystem", "-iquote", "-idirafter")
_LIBRARY = re.compile(r".*\.(a|so(\.\d+)*)")


def _options(words: Sequence[str]) -> Iterator[list[str]]:
    """Each option with its value, and each input file alone."""
    remaining = iter(words)
    for word in remaining:
        if word in TAKES_VALUE:
            yield [word, next(remaining, "")]
        else:
            yield [word[:2], word[2:]] if word.startswith(("-I", "-L")) else [word]


def needed_to_run(target: Target) -> tuple[str, ...]:
    """The files that another build of the target, or another command line, must see in the sandbox."""
    if target.written:
        return target.written.visible
    named = (
        os.path.join(target.cwd, word) for word in (*target.argv[1:], *(target.preload or "").split(":"))
    )
    files = (*binary.shared_libraries(target.program, target.cwd), *filter(os.path.isfile, named))
    return tuple(os.path.abspath(os.path.join(target.cwd, file)) for file in files)


class Relink:
    """The user's link command, with another harness in the place of the files that hold theirs."""

    def __init__(self, target: Target) -> None:
        self._record = record = read_build_record(target.program)
        if not record.link:
            raise UsageError(
                f"{target.argv[0]} does not say how it was linked; rebuild it, and do not strip it"
            )
        self._link, self._libraries, self._program = record.link, needed_to_run(target), target.program
        self._files: list[Path] = []
        self._replaced: list[Path] = []
        self._options = [
            option
            for one in _options(record.link.words)
            if not _WRITES_A_FILE.fullmatch(one[0]) and (option := self._absolute(one))
        ]
        searched = [Path(one[1]) for one in self._options if one[0] == "-L"]
        for name in (one[-1].removeprefix("-l") for one in self._options if one[0].startswith("-l")):
            pattern = name[1:] if name.startswith(":") else f"lib{name}.*"
            self._files += [path for folder in searched for path in folder.glob(pattern)]
        self.archives = [
            str(path) for path in self._files if path.suffix == ".a" and binary.holds(str(path), b"__ff_")
        ]

    def _absolute(self, option: list[str]) -> list[str]:
        """With its paths made absolute, and noted. Empty for a file that holds the user's harness."""

        def in_place(word: str) -> str:
            if not word or word.startswith("-") or not (path := Path(self._link.cwd, word)).is_file():
                return word
            self._files.append(path := Path(os.path.normpath(path)))
            return str(path)

        if option[0] in _SEARCH_PATH:
            return [option[0], os.path.normpath(os.path.join(self._link.cwd, option[1]))]
        if option[0].startswith("-"):
            return ["".join(map(in_place, re.split("([,=])", word))) for word in option]
        path = Path(os.path.normpath(os.path.join(self._link.cwd, option[0])))
        if not path.is_file():
            raise UsageError(f"{path}, which the target was linked from, is gone; build the target again")
        if not _LIBRARY.fullmatch(path.name) and b"LLVMFuzzerTestOneInput" in path.read_bytes():
            self._replaced.append(path)
            return []
        self._files.append(path)
        return [str(path)]

    @property
    def fingerprint(self) -> str:
        """It changes with the library, also in an archive's member that the user's harness does not link."""
        parts = [binary.content_hash(str(path)) for path in (self._program, *self._files)]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]

    @property
    def _includes(self) -> list[tuple[str, str]]:
        beside = (("-iquote", str(path.parent)) for path in self._replaced)
        return list(dict.fromkeys((*self._record.includes, *beside)))

    @property
    def readable(self) -> Sequence[Path]:
        """Never a whole home or temporary folder: what a harness includes can show in its errors."""
        folders = {Path(folder) for _, folder in self._includes} | {path.parent for path in self._files}
        folders |= {*Sources(()).folders(map(str, (*self._files, *self._replaced)))}
        headers = (path for folder in folders if is_too_wide(folder) for path in folder.glob("*.h*"))
        narrow = (folder for folder in folders if not is_too_wide(folder))
        return (*self._files, *narrow, *headers, *map(Path, self._libraries))

    def compile_flags(self, is_cxx: bool) -> list[str]:
        standard = [f"-std={self._record.cxx_standard}"] * bool(is_cxx and self._record.cxx_standard)
        linked = (word for one in self._options if _FOR_THE_COMPILER.fullmatch(one[0]) for word in one)
        includes = (word for pair in self._includes for word in pair)
        return ["-O1", "-g", *standard, *self._record.defines, *linked, *includes]

    def steps(self, source: Path, program: Path) -> list[list[str]]:
        compiler, unit = compiler_for(source), str(source.with_suffix(".o"))
        flags = self.compile_flags(compiler == "fuzzer-c++")
        # The user's program may find its libraries relative to itself.
        own = (os.path.dirname(one) for one in self._libraries if binary.holds(one, b"__ff_"))
        search = [word for folder in dict.fromkeys(own) for word in ("-Xlinker", f"-rpath={folder}")]
        linker = "fuzzer-c++" if self._link.is_cxx else "fuzzer-cc"
        words = [word for option in self._options for word in option]
        return [
            [compiler, *flags, "-Wno-macro-redefined", "-c", str(source), "-o", unit],
            [linker, unit, *words, *search, "-o", str(program)],
        ]
