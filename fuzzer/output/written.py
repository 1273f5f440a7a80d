"""Where an instance keeps the generators and harnesses that an agent wrote for it, a numbered folder each."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.records import read_record, write_record
from fuzzer.output.layout import ENRICHMENT_FOLDER, is_ours

GENERATORS, HARNESSES = "generators", "harnesses"
_RECORD = "harness.json"


def numbered(parent: Path) -> list[Path]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(
            (one for one in parent.iterdir() if one.name.isdecimal()), key=lambda one: int(one.name)
        )
    return []


def next_folder(parent: Path) -> Path:
    return parent / str(max((int(one.name) for one in numbered(parent)), default=0) + 1)


def generator_stage(round_name: str) -> str:
    """The stage that a round's finds are put down to."""
    return f"generator-{round_name}"


def generator_scripts(instance: Path) -> dict[Path, str]:
    """Each with the name of its stage. One of a later round replaces its namesake; enrichment is round 0."""
    rounds = {instance.parent / ENRICHMENT_FOLDER / GENERATORS: "0"}
    rounds |= {folder: folder.name for folder in numbered(instance / GENERATORS)}
    latest = {script.name: script for folder in rounds for script in sorted(folder.glob("[!_.]*.py"))}
    return {script.absolute(): generator_stage(rounds[script.parent]) for script in latest.values()}


@dataclass(frozen=True)
class WrittenHarness:
    """harness.json. It is written last, so a folder without it is not run."""

    source: str = ""  # its file's name, if it is a harness; the program is beside it
    arguments: tuple[tuple[str, ...], ...] = ((),)  # for a plain program, each of its command lines
    built_for: str = ""  # a hash of the user's program and of the files that it was linked from
    rebuild: str = ""  # a shell command

    def write(self, folder: Path) -> None:
        write_record(folder / _RECORD, dataclasses.asdict(self))


def first_harness_folder(instance: Path) -> Path:
    """Of a campaign that began with no target."""
    return instance / HARNESSES / "0"


def instance_that_wrote(program: str) -> Path | None:
    """The instance whose agent wrote this program, if one did."""
    folder = Path(program).resolve().parent.parent
    return folder.parent if folder.name == HARNESSES and is_ours(folder.parent) else None


def harness_folders(instance: Path) -> list[Path]:
    return [folder for folder in numbered(instance / HARNESSES) if (folder / _RECORD).exists()]


def read_harness(folder: Path) -> WrittenHarness:
    return read_record(folder / _RECORD, WrittenHarness, "delete it, and that harness is left out")
