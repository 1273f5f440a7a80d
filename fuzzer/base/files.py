"""Writing files whole, reading text as editors save it, and locking folders."""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import webencodings

from fuzzer.base.errors import UsageError

# Commands such as `fuzzer status` hold a folder's lock for a moment, to see whether it is in use.
_CLAIM_PATIENCE_S = 1.0


PARTIAL = ".partial-"  # starts the name of a file that is being written


def _encoded(content: bytes | str) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_atomic(path: Path, content: bytes | str) -> None:
    """Create or replace `path`; a reader sees the old file or the whole new one."""
    partial = path.with_name(f"{PARTIAL}{threading.get_native_id()}")
    try:
        partial.write_bytes(_encoded(content))
        os.replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_named(path: Path, content: bytes | str) -> None:
    """For a path that the user gave, which may be a link, a pipe or a device such as /dev/null."""
    if os.path.exists(path) and not os.path.isfile(path):
        path.write_bytes(_encoded(content))
    else:
        write_atomic(path.resolve() if path.is_symlink() else path, content)


def decode_text(data: bytes, name: object, errors: str = "strict") -> str:
    """UTF-8, or the encoding that a byte-order mark names. `name` is for the error message."""
    try:
        return str(webencodings.decode(data, webencodings.UTF8, errors)[0])
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: not UTF-8; save it as UTF-8") from None


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        return decode_text(path.read_bytes(), path, errors)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


@contextlib.contextmanager
def lock_folder(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold `flock` on the folder itself, as AFL++ does. Without `wait`, raises BlockingIOError if taken."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def claim_folder(folder: Path, refusal: str) -> contextlib.ExitStack:
    """Create and lock an output folder until the result is closed. If it is in use, fail with `refusal`."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder}: not a folder; choose another -o")
    folder.mkdir(parents=True, exist_ok=True)
    held, deadline = contextlib.ExitStack(), time.monotonic() + _CLAIM_PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            held.enter_context(lock_folder(folder, wait=False))
            return held
        time.sleep(0.05)
    raise UsageError(refusal)
