"""On the driver: gathering what a target needs into a bundle for the nodes."""

import dataclasses
import io
import os
import re
import secrets
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import ray
from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from fuzzer.cluster.bundle import Bundle, File
from fuzzer.cluster.release import release
from fuzzer.target.binary import shared_libraries
from fuzzer.target.command import Target

_CHUNK_BYTES = 16 << 20
# These belong with the node's own loader.
_GLIBC = re.compile(r"(?:ld-linux.*|lib(?:c|m|mvec|dl|rt|pthread|resolv|util|anl|nss_\w+))\.so")


def _libraries_of(path: str, cwd: str) -> list[str]:
    return [found for found in shared_libraries(path, cwd) if not _GLIBC.match(Path(found).name)]


def _without_fixed_paths(content: bytes) -> bytes:
    """A library with no soname is needed by its whole path. Point each such entry at the path's last part."""
    changed = bytearray(content)
    try:
        elf = ELFFile(io.BytesIO(content))
        word = "<Q" if elf.elfclass == 64 else "<I"
        for segment in elf.iter_segments():
            for index, tag in enumerate(segment.iter_tags() if isinstance(segment, DynamicSegment) else ()):
                if tag["d_tag"] == "DT_NEEDED" and (needed := vars(tag)["needed"]).startswith("/"):
                    at = segment["p_offset"] + (2 * index + 1) * struct.calcsize(word)
                    struct.pack_into(word, changed, at, tag["d_val"] + needed.encode().rindex(b"/") + 1)
    except ELFError:
        return content
    return bytes(changed)


def _files_under(path: Path) -> list[Path]:
    below = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return [file for file in (path, *below) if file.is_file()]


class Bundler:
    """Each `add` returns the name by which a node knows the thing, once `Unpacked.path` has completed it."""

    def __init__(self, target: Target, shipped: Sequence[Path]) -> None:
        self._name, self._cwd = secrets.token_hex(12), target.cwd
        self._files: dict[str, bool] = {}  # and whether each may be loaded as code
        self._folders = {self._cwd: None}
        self._library_folders: dict[str, None] = {}
        for path in shipped:
            for file in _files_under(path):
                self.add_code(str(file))
            if path.is_dir():
                self._folders[self._absolute(path)] = None

    def _absolute(self, path: str | Path) -> str:
        return os.path.normpath(os.path.join(self._cwd, path))

    def add(self, path: str | Path) -> str:
        self._files.setdefault(self._absolute(path), False)
        return self._name + self._absolute(path)

    def add_code(self, path: str) -> str:
        """A file that may be a program or a library, with the libraries that it needs."""
        absolute = self._absolute(path)
        if not self._files.get(absolute):
            self._files[absolute] = True
            with open(absolute, "rb") as file:
                is_elf = file.read(4) == b"\x7fELF"
            for library in _libraries_of(absolute, self._cwd) if is_elf else ():
                self.add_library(library)
        return self._name + absolute

    def add_library(self, path: str) -> None:
        self._files[self._absolute(path)] = True
        self._library_folders[os.path.dirname(self._absolute(path))] = None

    def add_program(self, name: str) -> str:
        return self.add_code(name if os.sep in name else os.path.abspath(shutil.which(name) or name))

    def _argument(self, word: str, input_file: str | None) -> str:
        """An argument that names a file, alone or after `=`, brings it along."""
        for path in (word, word.partition("=")[2]):
            absolute = self._absolute(path)
            if not path or absolute.startswith(("/dev/", "/proc/", "/sys/")):
                continue
            if input_file and absolute == self._absolute(input_file):
                return word
            if os.path.isfile(absolute):
                self.add_code(path)
            elif absolute not in self._folders:
                continue
            # The working folder is mirrored, so a plain relative path holds as it is.
            return (
                word.removesuffix(path) + self._name + absolute
                if os.path.isabs(path) or ".." in path
                else word
            )
        return word

    def add_target(self, target: Target) -> Target:
        if target.input_file:
            self._folders[os.path.dirname(self._absolute(target.input_file))] = None
        arguments = (self._argument(word, target.input_file) for word in target.argv[1:])
        preloads = [self.add_code(n) if os.sep in n else n for n in re.split("[: ]", target.preload or "")]
        return dataclasses.replace(
            target, argv=(self.add_program(target.argv[0]), *arguments), preload=":".join(preloads) or None
        )

    def _read(self) -> Iterator[File]:
        for path, is_code in self._files.items():
            try:
                content = Path(path).read_bytes()
            except FileNotFoundError:  # a seed; the worker says that it is skipped
                continue
            if is_code and content.startswith(b"\x7fELF"):
                content = _without_fixed_paths(content)
            yield File(path, content, is_code and os.access(path, os.X_OK))

    def close(self) -> Bundle:
        """Put it all into Ray's object store, from which each node fetches it once."""
        return Bundle(
            self._name,
            release(),
            self._cwd,
            tuple(self._folders),
            tuple(self._library_folders),
            {name: text for name, text in os.environ.items() if name.endswith("SAN_OPTIONS")},
            tuple(ray.put(chunk) for chunk in _chunks(self._read())),
        )


def _chunks(files: Iterable[File]) -> Iterator[list[File]]:
    chunk: list[File] = []
    size = 0
    for file in files:
        chunk.append(file)
        if (size := size + len(file.content)) >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk
