"""The input files that a command was given."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.corpus.files import SeedFile, list_seeds
from fuzzer.engine.messages import FindingKind
from fuzzer.output.layout import instances, saved_inputs

MAX_INPUT_BYTES = 64 << 20
_CONFIRMED = (FindingKind.CRASH, FindingKind.HANG, FindingKind.OUT_OF_MEMORY)


def _findings_of(path: Path) -> list[Path]:
    try:
        folders = [instance / fault.value for instance in instances(path) for fault in _CONFIRMED]
    except UsageError:  # not a campaign's output
        return []
    return [file for folder in folders for file in saved_inputs(folder)]


def list_inputs(
    paths: Sequence[Path], notify: Callable[[str], None], with_findings: bool = False
) -> list[SeedFile]:
    """Shortest first. None at all is an error, since whatever is asked of them would hold.

    Of a campaign's output folder: its queues and, `with_findings`, its crashes, hangs and ooms."""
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


def read_input(file: SeedFile) -> bytes:
    return file.read(MAX_INPUT_BYTES)
