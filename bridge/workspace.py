"""The folder in which an agent finds a request and leaves its answer."""

import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from fuzzer.base.files import write_atomic
from fuzzer.bridge.task import Candidate, Task

REQUEST = "request.md"
IMPOSSIBLE = "impossible.txt"
VERDICT = "verdict.md"
STATUS = "status.json"
HOLD = "hold"

MAX_FILE_BYTES = 16 << 20
MAX_ANSWER_BYTES = 64 << 20
MAX_FILES = 5000
_MAX_DEPTH = 16


class BadAnswer(Exception):
    """An answer that no caller may see. The message goes back to the agent."""


def folder_name(kind: str, key: str) -> str:
    """KIND-KEY, made safe as a file name without letting two keys meet."""
    name = f"{kind}-{key}"
    safe = re.sub(r"[^A-Za-z0-9_.+-]|^[.-]", "_", name)[:100]
    if safe == name:
        return name
    return f"{safe}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:8]}"


def is_plain_name(name: str) -> bool:
    """Whether `name` is a relative path that stays inside its folder."""
    parts = name.split("/")
    return (
        name.isprintable()
        and len(parts) <= _MAX_DEPTH
        and all(part not in ("", ".", "..") and len(part.encode()) <= 255 for part in parts)
    )


def is_answer(task: Task, name: str) -> bool:
    """Whether a file of this name is part of an answer. Hidden files and unfinished copies are not."""
    parts = name.split("/")
    if parts[0] in (REQUEST, VERDICT, STATUS, HOLD) or name in task.attachments:
        return False
    if any(part.startswith(".") for part in parts) or name.endswith(("~", ".partial", ".crdownload")):
        return False
    return name == IMPOSSIBLE or any(_matches(parts, pattern.split("/")) for pattern in task.answers)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return (
            _matches(parts, pattern[1:]) or _matches(parts[1:], pattern[1:]) or _matches(parts[1:], pattern)
        )
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def check_answer(task: Task, files: Candidate) -> None:
    """Raise BadAnswer unless `files` are safe to hand to a caller, wherever they came from."""
    for name, content in files.items():
        if not is_plain_name(name) or not is_answer(task, name):
            raise BadAnswer(f"{name!r} is not a name for an answer; use {' or '.join(task.answers)}")
        if any(str(parent) in files for parent in Path(name).parents):
            raise BadAnswer(f"{name} lies inside another file of the answer")
        _check_size(name, len(content))
    _check_total(len(files), sum(map(len, files.values())))


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadAnswer(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB")


def _check_total(count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_ANSWER_BYTES:
        raise BadAnswer(f"an answer is at most {MAX_FILES} files and {MAX_ANSWER_BYTES >> 20} MiB")


def write_inside(root: Path, name: str, content: bytes | str) -> Path:
    """Write root/name without following a link that an agent may have left on the way."""
    if not is_plain_name(name):
        raise ValueError(f"{name!r} is not a relative name inside the workspace")
    folder = root
    for part in name.split("/")[:-1]:
        folder /= part
        if folder.is_symlink():
            folder.unlink()
        folder.mkdir(exist_ok=True)
    write_atomic(root / name, content)
    return root / name


def lay_out(root: Path, task: Task, request: str) -> None:
    """request.md comes last, so that whoever sees it finds the attachments too."""
    root.mkdir(parents=True, exist_ok=True)
    for name, content in task.attachments.items():
        write_inside(root, name, content).chmod(0o444)
    write_inside(root, REQUEST, request).chmod(0o444)


def answer_files(root: Path, task: Task) -> dict[str, os.stat_result]:
    """The files under `root` that belong to an answer. An empty file counts as absent."""
    return {
        name: status
        for name, status in sorted(_walk(root, ""))
        if is_answer(task, name) and (status.st_size or not stat.S_ISREG(status.st_mode))
    }


def stray_files(root: Path, task: Task) -> list[str]:
    """What someone has put under `root` that is no part of an answer, perhaps by a slip in its name."""
    ours = {REQUEST, VERDICT, STATUS, *task.attachments}
    names = (name for name, _ in _walk(root, "") if name not in ours and not name.startswith("."))
    return sorted(name for name in names if name.isprintable() and not is_answer(task, name))


def _walk(folder: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        try:
            status = entry.stat(follow_symlinks=False)
        except FileNotFoundError:
            continue
        name = prefix + entry.name
        if not stat.S_ISDIR(status.st_mode):
            yield name, status
        elif name.count("/") < _MAX_DEPTH:
            yield from _walk(Path(entry.path), name + "/")


def read_answer(root: Path, task: Task) -> dict[str, bytes]:
    """The answer that lies under `root`, which may be empty, or BadAnswer."""
    found = answer_files(root, task)
    for name, status in found.items():
        _check_size(name, status.st_size)
    _check_total(len(found), sum(status.st_size for status in found.values()))
    return {name: _read_plain(root, name) for name in found}


def _read_plain(root: Path, name: str) -> bytes:
    """Opens one level at a time, so that a link swapped in after the listing is not followed either."""
    opened = [os.open(root, os.O_RDONLY | os.O_DIRECTORY)]
    try:
        for part in name.split("/"):
            opened.append(os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened[-1]))
        status = os.fstat(opened[-1])
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise BadAnswer(f"{name} is a link or a special file; an answer is made of plain files")
        with open(opened[-1], "rb", closefd=False) as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        cause = "is a link" if (root / name).is_symlink() else f"cannot be read ({error.strerror})"
        raise BadAnswer(f"{name} {cause}; an answer is made of plain files") from None
    finally:
        for descriptor in opened:
            os.close(descriptor)
