"""Finding things in an output folder, for the commands that read one."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.target.command import Target

FORMAT = 1


def read_json(path: Path) -> dict[str, Any]:
    """One of our own files, with its format number checked."""
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path}: not JSON ({error})") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise UsageError(
            f"{path}: not in format {FORMAT}; if a later release wrote it, upgrade frontier-fuzzer"
        )
    return stored


def instances(out: Path) -> list[Path]:
    """Our instances and AFL++'s under `out`, `default` first; or `out` itself if it is one."""
    if not out.is_dir():
        raise UsageError(f"{out}: no such folder")
    if (out / "fuzzer_setup").is_file():
        return [out]
    found = [path for path in out.iterdir() if os.path.isfile(path / "fuzzer_setup")]
    if not found:
        raise UsageError(f"{out}: not a campaign's output folder; give the folder that -o named")
    return sorted(found, key=lambda path: (path.name != "default", path.name))


def find_instance(out: Path) -> Path:
    """The first instance that frontier-fuzzer wrote."""
    for instance in instances(out):
        if (instance / "target.json").is_file():
            return instance
    raise UsageError(f"{out}: holds no campaign of frontier-fuzzer")


def saved_inputs(folder: Path) -> list[Path]:
    """The `id:` files of a queue or of a folder of findings, in order."""
    if not folder.is_dir():
        return []
    return [folder / name for name in sorted(os.listdir(folder)) if name.startswith("id:")]


@dataclass(frozen=True)
class Setup:
    """How an instance ran its target: OUT/NAME/target.json."""

    target: Target
    harness: bool
    timeout_ms: int
    max_input: int
    other_builds: dict[str, str]
    sanitizer_builds: tuple[str, ...]
    sources: tuple[str, ...]

    def write(self, instance: Path) -> None:
        write_atomic(
            instance / "target.json", json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=2)
        )


def read_setup(out: Path) -> Setup:
    path = find_instance(out) / "target.json"
    stored = read_json(path)
    try:
        target = Target(**{**stored["target"], "argv": tuple(stored["target"]["argv"]), "show_output": False})
        builds, sources = tuple(stored["sanitizer_builds"]), tuple(stored["sources"])
        return Setup(
            target,
            stored["harness"],
            stored["timeout_ms"],
            stored["max_input"],
            stored["other_builds"],
            builds,
            sources,
        )
    except (KeyError, TypeError):
        raise UsageError(f"{path}: damaged; resume the campaign to have it written again") from None
