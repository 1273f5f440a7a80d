"""Listing the inputs in a corpus folder."""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import PARTIAL
from fuzzer.base.text import Notify
from fuzzer.output.layout import FindingKind, instances, saved_findings

MAX_INPUT_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class SeedFile:
    path: str
    size: int

    def read(self, limit: int = MAX_INPUT_BYTES) -> bytes:
        with open(self.path, "rb") as file:
            return file.read(min(limit, self.size + 1))


@dataclass
class Listing:
    files: list[SeedFile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # each a path, and why

    def notes(self, max_size: int) -> list[str]:
        """What the user should know was skipped or will be cut."""
        long = [f"{file.path} ({file.size} bytes)" for file in self.files if file.size > max_size]
        groups = (("skipped", self.skipped), (f"cut to {max_size} bytes (raise it with -G):", long))
        return [
            f"{what} {', '.join(items[:3])}" + (f" and {len(items) - 3} more" if len(items) > 3 else "")
            for what, items in groups
            if items
        ]


def queues_in(folder: Path) -> list[Path]:
    """The queues of a fuzzer's output folder, or of an instance in one. Its other files are not inputs."""
    return [
        path / "queue"
        for path in (folder, *sorted(folder.iterdir()))
        if any(os.path.isfile(path / name) for name in ("fuzzer_setup", "fuzzer_stats"))
        and os.path.isdir(path / "queue")
    ]


def _identity(details: os.stat_result) -> tuple[int, int]:
    return details.st_dev, details.st_ino


def _walk(
    root: str, listing: Listing, visited: set[tuple[int, int]], on_hidden: Callable[[str], bool]
) -> None:
    """`on_hidden` says whether to pass over a path whose name starts with a dot."""
    paths = [root]
    while paths:
        path = paths.pop()
        try:
            if path != root and os.path.basename(path).startswith(".") and on_hidden(path):
                continue
            if stat.S_ISDIR((details := os.stat(path)).st_mode):
                if path == root or _identity(details) not in visited:
                    visited.add(_identity(details))
                    paths += [os.path.join(path, name) for name in sorted(os.listdir(path), reverse=True)]
            elif not stat.S_ISREG(details.st_mode):
                listing.skipped.append(f"{path} (not a regular file)")
            elif not os.access(path, os.R_OK):
                listing.skipped.append(f"{path} (no permission to read it)")
            else:
                listing.files.append(SeedFile(path, details.st_size))
        except OSError as error:
            dangling = os.path.islink(path) and not os.path.exists(path)
            listing.skipped.append(f"{path} ({'a dangling link' if dangling else error.strerror})")


def list_seeds(folder: Path, leave_out: Path | None = None) -> Listing:
    """Every input under `folder` and not under `leave_out`, shortest first. A single file will do too."""
    listing = Listing()
    visited = {_identity(leave_out.stat())} if leave_out and os.path.exists(leave_out) else set()
    try:
        queues = [] if folder.is_file() else queues_in(folder)
    except OSError as error:
        raise UsageError(f"{folder}: cannot read the inputs: {error.strerror}") from None

    def skip(path: str) -> bool:
        listing.skipped += [] if queues else [f"{path} (hidden)"]
        return True

    for root in queues or [folder]:
        _walk(str(root), listing, visited, skip)
    listing.files.sort(key=lambda file: file.size)
    return listing


def list_as_libfuzzer(folder: Path) -> Listing:
    """Every file but those in hidden folders, and those that another job is still writing."""
    listing = Listing()
    _walk(str(folder), listing, set(), lambda path: os.path.isdir(path) or f"/{PARTIAL}" in path)
    return listing


def _findings_of(path: Path) -> list[Path]:
    try:
        found = instances(path)
    except UsageError:  # not a campaign's output
        return []
    return [file for instance in found for kind in FindingKind for file in saved_findings(instance, kind)]


def list_inputs(paths: Sequence[Path], notify: Notify, with_findings: bool = False) -> list[SeedFile]:
    """A command's inputs, shortest first. Having none is an error, because any check would pass on none.

    Of a campaign's output folder: its queues and, `with_findings`, the inputs that failed."""
    files: dict[str, SeedFile] = {}
    findings = [file for path in paths for file in _findings_of(path)] if with_findings else []
    for path in (*paths, *findings):
        listing = list_seeds(path)
        for skipped in listing.skipped:
            notify(f"skipped {skipped}")
        for file in listing.files:
            if file.size > MAX_INPUT_BYTES:
                raise UsageError(f"{file.path}: over the limit of 64 MiB for an input; move it away")
            files[file.path] = file
    if not files:
        raise UsageError(f"{', '.join(map(str, paths))}: holds no inputs")
    return sorted(files.values(), key=lambda file: file.size)
