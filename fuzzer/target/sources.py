"""Finding the target's source from the paths in its ELF file, and quoting a function from it."""

import itertools
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

# A #line directive can name any file, so only what looks like source is ever read.
_SUFFIXES = frozenset(
    ".c .cc .cpp .cxx .c++ .h .hh .hpp .hxx .inc .inl .ipp .tcc .def .y .l .re .rl .rs".split()  # noqa: SIM905
)
_MAX_FILE_BYTES = 64 << 20
_MAX_LINE = 200
_HEADERS, _MOST_HEADERS = (".h", ".hh", ".hpp", ".hxx"), 1000
_CLOSES_FUNCTION = re.compile(r"\}[;\s]*(/[/*].*)?")


def is_system_file(path: str) -> bool:
    """Whether it is a header of the system's or the compiler's."""
    return (
        path.startswith(("/usr/include/", "/usr/lib/", "/rustc/"))
        or "/include/c++/" in path
        or "/lib/clang/" in path
    )


def is_too_wide(folder: Path) -> bool:
    """Whether a folder is likely to hold much besides one project."""
    broad = (Path.home(), Path(tempfile.gettempdir()), Path("/usr/src"))
    return len(folder.parts) <= 1 or any(path.is_relative_to(folder) for path in broad)


def headers_in(folders: Iterable[Path]) -> dict[Path, str]:
    """Their texts, those nearest the top first, up to a limit."""
    paths = (path for folder in folders for path in folder.rglob("*.h*") if path.suffix in _HEADERS)
    nearest = sorted(set(filter(Path.is_file, paths)), key=lambda path: (len(path.parts), path))[
        :_MOST_HEADERS
    ]
    return {path: path.read_text(errors="replace") for path in nearest if path.stat().st_size < 1 << 20}


def shared_ending(one: Path, other: Path) -> int:
    pairs = zip(reversed(one.parts), reversed(other.parts), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


class Sources:
    """With `roots` (--source), nothing outside them is read. `built_in` are the compiler's folders."""

    def __init__(self, roots: Sequence[Path], built_in: Sequence[str] = ()) -> None:
        self._roots, self._built_in = [root.resolve() for root in roots], list(map(Path, built_in))
        self._by_name: dict[str, list[Path]] | None = None

    def find(self, recorded: str) -> Path | None:
        path = Path(recorded)
        found = (
            candidate.resolve() for candidate in itertools.chain(self._unmapped(path), self._namesakes(path))
        )
        return next(filter(self._readable, found), None)

    def _unmapped(self, path: Path) -> Iterator[Path]:
        """-ffile-prefix-map replaces the start of a path, which was the build's folder or one above it."""
        if path.is_absolute():
            yield path
        folders = dict.fromkeys(one for folder in self._built_in for one in (folder, *folder.parents[:3]))
        for skipped in range(path.is_absolute(), len(path.parts)):
            yield from (
                one.joinpath(*path.parts[skipped:]) for one in folders if not skipped or not is_too_wide(one)
            )
        yield path

    def _readable(self, path: Path) -> bool:
        allowed = not self._roots or any(path.is_relative_to(root) for root in self._roots)
        return (
            allowed and path.suffix.lower() in _SUFFIXES and os.path.isfile(path) and os.access(path, os.R_OK)
        )

    def _namesakes(self, path: Path) -> list[Path]:
        """Files of the same name under the roots; first those whose folders agree longest."""
        if self._by_name is None:
            self._by_name = {}
            for root in self._roots:
                for folder, _, names in os.walk(root):
                    for name in names:
                        self._by_name.setdefault(name, []).append(Path(folder, name))
        return sorted(self._by_name.get(path.name, ()), key=lambda found: -shared_ending(found, path))

    def folders(self, recorded: Iterable[str]) -> tuple[Path, ...]:
        """What an agent may read: the roots, or else the folders that the target was built from."""
        if self._roots:
            return tuple(self._roots)
        files = (self.find(name) for name in recorded)
        parents = {file.parent for file in files if file and not is_system_file(str(file))}
        if (
            parents
            and not is_too_wide(common := Path(os.path.commonpath(list(parents))))
            and len(common.parts) > 3
        ):
            return (common,)
        narrow = [folder for folder in sorted(parents) if not is_too_wide(folder)]
        return tuple(folder for folder in narrow if not any(other in folder.parents for other in narrow))

    def quote(
        self, recorded: str, line: int, before: int, after: int, marked: Collection[int] = ()
    ) -> str | None:
        """Numbered lines around `line`, within its function; `>>` marks it, and `!` those in `marked`."""
        path = self.find(recorded)
        if not path or not line or path.stat().st_size > _MAX_FILE_BYTES:
            return None
        lines = [text.decode(errors="replace") for text in path.read_bytes().splitlines()]
        if line > len(lines):
            return None
        first = last = line
        while first > max(line - before, 1) and not _CLOSES_FUNCTION.fullmatch(lines[first - 2]):
            first -= 1
        while last < min(line + after, len(lines)) and not _CLOSES_FUNCTION.fullmatch(lines[last - 1]):
            last += 1
        marks = dict.fromkeys(marked, " !") | {line: ">>"}
        return "\n".join(
            f"{marks.get(number, '  ')}{number:6} {lines[number - 1][:_MAX_LINE]}"
            for number in range(first, last + 1)
            if lines[number - 1].strip()
        )
