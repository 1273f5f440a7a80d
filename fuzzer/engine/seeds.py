"""Listing the inputs in a corpus folder."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from mutators.errors import UsageError


@dataclass(frozen=True, slots=True)
class SeedFile:
    path: str
    size: int

    def read(self, limit: int) -> bytes:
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


def _queues(folder: Path) -> list[Path]:
    """The queues in a fuzzer's output folder, whose other files are not inputs."""
    instances = [folder, *sorted(folder.iterdir())]
    return [
        path / "queue"
        for path in instances
        if os.path.isfile(path / "fuzzer_setup") and (path / "queue").is_dir()
    ]


def _walk(path: str, listing: Listing, visited: set[tuple[int, int]]) -> None:
    try:
        details = os.stat(path)
        if stat.S_ISDIR(details.st_mode):
            if (details.st_dev, details.st_ino) not in visited:
                visited.add((details.st_dev, details.st_ino))
                for name in sorted(os.listdir(path)):
                    if not name.startswith("."):
                        _walk(os.path.join(path, name), listing, visited)
        elif not stat.S_ISREG(details.st_mode):
            listing.skipped.append(f"{path} (not a regular file)")
        elif not os.access(path, os.R_OK):
            listing.skipped.append(f"{path} (no permission to read it)")
        else:
            listing.files.append(SeedFile(path, details.st_size))
    except OSError as error:
        listing.skipped.append(f"{path} ({'a dangling link' if os.path.islink(path) else error.strerror})")


def list_seeds(folder: Path) -> Listing:
    """Every input under `folder`, shortest first. Hidden files are not inputs. A single file will do too."""
    listing = Listing()
    try:
        roots = [folder] if folder.is_file() else _queues(folder) or [folder]
    except OSError as error:
        raise UsageError(f"{folder}: cannot read the inputs: {error.strerror}") from None
    for root in roots:
        _walk(str(root), listing, set())
    listing.files.sort(key=lambda file: file.size)
    return listing
