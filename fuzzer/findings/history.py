"""A finding's history: the command and the build that showed it, which bug it was, and whether that is fixed.

Each saved input has one record, in OUT/NAME/shown_by/.
"""

import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.records import read_record, write_record
from fuzzer.output.layout import Setup, kind_of
from fuzzer.target import binary
from fuzzer.target.command import Target


@dataclass(frozen=True)
class History:
    targets: tuple[Target, ...]  # the one that showed it; or, if that is not known, each that may have
    harness: bool
    timeout_ms: int
    # The content hash of each of that build's files, and its sanitizers. Empty if the build is not known.
    files: dict[str, str] = field(default_factory=dict)
    sanitizers: tuple[str, ...] = ()
    signature: str = ""  # by which the campaign tells that a finding is like this one

    bug: str = ""  # the ID, once a fresh process has shown it
    title: str = ""
    place: str = ""
    flaky: bool = False
    fixed: bool = False
    came_back: bool = False

    @classmethod
    def of_setup(cls, setup: Setup) -> "History":
        """For a finding that has no record: any of the instance's builds may have shown it."""
        programs = (*setup.sanitizer_builds, setup.target.argv[0])
        return cls(tuple(map(setup.target.with_program, programs)), setup.harness, setup.timeout_ms)

    def shown_by(self, target: Target, modules: Iterable[str] = ()) -> "History":
        """With that build as it is on disk now."""
        paths = list(dict.fromkeys((target.program, *modules)))
        files = {path: binary.content_hash(path) for path in paths}
        target = dataclasses.replace(target, show_output=False)
        return dataclasses.replace(
            self, targets=(target,), files=files, sanitizers=tuple(binary.sanitizers(paths))
        )

    @property
    def rebuilt(self) -> bool:
        return any(binary.content_hash(path) != known for path, known in self.files.items())


def _record_path(finding: Path) -> Path:
    # By content, since AFL++ moves its files and a number may be used again.
    name = f"{kind_of(finding).value}-{hashlib.sha256(finding.read_bytes()).hexdigest()[:24]}.json"
    return finding.parent.with_name("shown_by") / name


def read_history(finding: Path) -> History | None:
    path = _record_path(finding)
    return read_record(path, History, "delete it, and triage writes it again") if path.exists() else None


def write_history(finding: Path, history: History) -> None:
    path = _record_path(finding)
    path.parent.mkdir(exist_ok=True)
    write_record(path, dataclasses.asdict(history))
