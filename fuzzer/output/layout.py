"""Where things are in an output folder. The layout is AFL++'s, with some files of our own."""

import contextlib
import dataclasses
import enum
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.records import read_record, write_record
from fuzzer.target.command import Target

REWRITE = "resume the campaign to have it written again"
ENRICHMENT_FOLDER, ENRICHMENT_DICTIONARY = "seed_enrichment", "dictionary.dict"
RESERVED_NAMES = (
    "mutators",
    "inbox",
    "conversation_logs",
    ENRICHMENT_FOLDER,
    "campaign.json",
)  # no instance's


class FindingKind(enum.Enum):
    """The ways in which an input can fail. Each value is the name of the folder for such inputs."""

    CRASH = "crashes"
    HANG = "hangs"
    OUT_OF_MEMORY = "ooms"
    UNCONFIRMED = "unconfirmed"  # a crash that a fresh process did not repeat on this input alone
    LEAK = "leaks"
    EXIT = "exits"  # a harness called exit, or the program's own handler hid a fault


def instances(out: Path) -> list[Path]:
    """Our instances and AFL++'s under `out`, `default` first; or `out` itself if it is one."""
    if not out.is_dir():
        raise UsageError(f"{out}: no such folder")
    if (out / "fuzzer_setup").is_file():
        return [out]
    found = [path for path in out.iterdir() if os.path.isfile(path / "fuzzer_setup")]
    if not found and _holds_rest_logs(out):
        raise UsageError(
            f"{out}: holds results of `fuzzer rest run`; use `fuzzer rest analyze --logs-dir "
            f"{shlex.quote(str(out))}`, with --output report.html, --export DIR or --sarif FILE"
        )
    if not found:
        raise UsageError(f"{out}: not a campaign's output folder; give the folder that -o named")
    return sorted(found, key=lambda path: (path.name != "default", path.name))


def _holds_rest_logs(out: Path) -> bool:
    """Whether `out` is the folder of one REST campaign, or the --log-dir of several."""
    for folder in (out, *out.iterdir()):
        if os.path.isfile(log := folder / "log.jsonl"):
            with contextlib.suppress(OSError), log.open("rb") as file:
                if file.read(64).startswith(b'{"type": "settings"'):
                    return True
    return False


def is_ours(instance: Path) -> bool:
    return (instance / "target.json").is_file()


def find_instance(out: Path) -> Path:
    """The first instance that frontier-fuzzer wrote."""
    for instance in instances(out):
        if is_ours(instance):
            return instance
    raise UsageError(f"{out}: holds no campaign of frontier-fuzzer")


def saved_inputs(folder: Path) -> list[Path]:
    """The `id:` files of a queue or of a folder of findings, in order."""
    if not folder.is_dir():
        return []
    return [folder / name for name in sorted(os.listdir(folder)) if name.startswith("id:")]


def saved_findings(instance: Path, kind: FindingKind) -> list[Path]:
    """Also those in folders such as crashes.2026-01-02-03:04:05, where AFL++ moves them when it resumes."""
    folders = (*sorted(instance.glob(f"{kind.value}.[0-9]*")), instance / kind.value)
    return [path for folder in folders for path in saved_inputs(folder)]


def kind_of(finding: Path) -> FindingKind:
    return FindingKind(finding.parent.name.partition(".")[0])


def needs_earlier_inputs(finding: Path) -> bool:
    """Whether it failed only after other inputs had run in the same process."""
    return bool(re.match(r"id:\d+,(?:sig:\d+,)?after:", finding.name))


@dataclass(frozen=True)
class FailOn:
    """What makes a command exit 1."""

    findings: bool = False  # crashes, also those that need earlier inputs; hangs; running out of memory
    leaks: bool = False
    exits: bool = False

    def includes(self, finding: Path) -> bool:
        if (kind := kind_of(finding)) is FindingKind.UNCONFIRMED:
            return self.findings and needs_earlier_inputs(finding)
        return {FindingKind.LEAK: self.leaks, FindingKind.EXIT: self.exits}.get(kind, self.findings)

    def is_met(self, folders: Iterable[Path]) -> bool:
        """Whether any of these instances holds such a finding."""
        return any(
            self.includes(path)
            for one in folders
            for kind in FindingKind
            for path in saved_findings(one, kind)
        )


def input_number(name: str) -> int | None:
    """The number in a file name such as `id:000012,src:000003`."""
    numbered = re.match(r"id:(\d+)", name)
    return int(numbered[1]) if numbered else None


def history_folder(finding: Path) -> Path:
    """Where the inputs that ran before a finding are kept, with itself last, if it does not fail alone."""
    return finding.with_name(f"before-{input_number(finding.name) or 0:06}")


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
    modules: tuple[str, ...] = ()  # the instrumented files that the target loads as it starts

    def write(self, instance: Path) -> None:
        write_record(instance / "target.json", dataclasses.asdict(self))


def read_setup(out: Path) -> Setup:
    setup = read_record(find_instance(out) / "target.json", Setup, REWRITE)
    return dataclasses.replace(setup, target=dataclasses.replace(setup.target, show_output=False))


def by_target(out: Path) -> list[list[Path]]:
    """The instances, grouped by the command that they fuzz. One of ours leads each group.

    Those of AFL++ go with the first, since they share their finds with it.
    """
    find_instance(out)
    groups: dict[tuple[str, ...], list[Path]] = {}
    for instance in filter(is_ours, instances(out)):
        target = read_setup(instance).target
        groups.setdefault((target.program, *target.argv[1:]), []).append(instance)
    first, *others = groups.values()
    return [first + [instance for instance in instances(out) if not is_ours(instance)], *others]
