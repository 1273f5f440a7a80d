"""What a program's file says about it: its sanitizers, their built-in options, and whether it changed."""

import contextlib
import functools
import hashlib
import mmap
import os
import re
import subprocess
from collections.abc import Iterable, Iterator

UBSAN = "UndefinedBehaviorSanitizer"
Stamp = tuple[int, int, int]  # changes whenever the file does

_SANITIZER_MARKS = {
    "AddressSanitizer": b"__asan_init",
    "MemorySanitizer": b"__msan_init",
    "ThreadSanitizer": b"__tsan_init",
}
_OPTIONS = re.compile(rb"(?:[\s:,]*\w+=[^\s:,]*)+[\s:,]*")
_LONGEST_OPTIONS = 4096
_LOADED = re.compile(r"^\t(?:.+ => )?(.*/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)
# Those that every build with LeakSanitizer or ThreadSanitizer has.
_STANDARD_SUPPRESSION = re.compile(rb"leak:\*(?:tls_get_addr|pthread_exit)\*|race:\^?_M_rep")


def stamp(path: str) -> Stamp | None:
    try:
        details = os.stat(path)
    except OSError:
        return None
    return details.st_ino, details.st_size, details.st_mtime_ns


@contextlib.contextmanager
def _content(path: str) -> Iterator[bytes | mmap.mmap]:
    """Empty unless it is an ELF file or an archive."""
    with contextlib.ExitStack() as stack:
        content: bytes | mmap.mmap = b""
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            content = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        yield content if content[:4] in (b"\x7fELF", b"!<ar") else b""


@functools.lru_cache(1024)
def _holds(path: str, mark: bytes, version: Stamp | None) -> bool:
    with _content(path) as content:
        return content.find(mark) >= 0


def holds(path: str, *marks: bytes) -> bool:
    """Whether the program or library contains any of `marks`."""
    return any(_holds(path, mark, stamp(path)) for mark in marks)


def find_all(path: str, pattern: bytes) -> list[bytes]:
    with _content(path) as content:
        return re.findall(pattern, content)


def shared_libraries(path: str, cwd: str) -> list[str]:
    """Those that it loads as it starts. Only for a program of the user's, since this may run its loader."""
    listed = subprocess.run(["ldd", path], cwd=cwd, capture_output=True).stdout
    return _LOADED.findall(os.fsdecode(listed))


def sanitizers(paths: Iterable[str]) -> list[str]:
    """The sanitizers that any of these programs and libraries was built with."""
    found: list[str] = []
    for path in paths:
        names = [name for name, mark in _SANITIZER_MARKS.items() if holds(path, mark)]
        names = names or ["LeakSanitizer"] * holds(path, b"__lsan_init")
        # The other sanitizers' runtimes hold UBSan's handlers too, so our pass leaves a note of its checks.
        if holds(path, b"frontier-fuzzer: UBSan") or (not names and holds(path, b"__ubsan_handle_")):
            names.append(UBSAN)
        found += names
    return sorted(set(found))


@functools.lru_cache(1024)
def _built_in_option(path: str, name: str, version: Stamp | None) -> str | None:
    with _content(path) as content:
        at = -1
        while (at := content.find(f"{name}=".encode(), at + 1)) >= 0:
            start = content.rfind(b"\0", max(at - _LONGEST_OPTIONS, 0), at) + 1
            end = content.find(b"\0", at, at + _LONGEST_OPTIONS)
            # A sanitizer's own hints name options too, but among other words.
            if start and end > 0 and _OPTIONS.fullmatch(content[start:end]):
                return option_in(content[start:end].decode(errors="replace"), name)
    return None


def built_in_option(path: str, name: str) -> str | None:
    """The value that `__asan_default_options`, or a function like it, gives a sanitizer's option."""
    return _built_in_option(path, name, stamp(path))


@functools.lru_cache(1024)
def _has_suppressions(path: str, version: Stamp | None) -> bool:
    with _content(path) as content:
        for mark in (b"\0leak:", b"\0race:", b"\0interceptor_via_fun:"):
            at = -1
            while (at := content.find(mark, at + 1)) >= 0:
                if not _STANDARD_SUPPRESSION.match(content[at + 1 : at + 64]):
                    return True
    return False


def has_suppressions(path: str) -> bool:
    """Whether `__lsan_default_suppressions`, or a function like it, seems to return any."""
    return _has_suppressions(path, stamp(path))


def compilers(path: str) -> list[str]:
    """Those that have left their names in the file, as compilers do in its `.comment` section."""
    with _content(path) as content:
        names = re.findall(rb"(?<=\0)(?:GCC: \(|[\w ]{0,20}clang version )[ -~]{1,120}(?=\0)", content)
    return list(dict.fromkeys(name.decode() for name in names))


def option_in(options: str, name: str) -> str | None:
    """The last value of `name` in text such as ASAN_OPTIONS holds."""
    values = re.findall(rf"(?:^|[\s:,]){name}=([^\s:,]*)", options)
    return values[-1].strip("'\"") if values else None


@functools.lru_cache(1024)
def _content_hash(path: str, version: Stamp | None) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError:
        return ""


def content_hash(path: str) -> str:
    """Empty if the file cannot be read."""
    return _content_hash(path, stamp(path))
