"""Writing one instance's folder, in AFL++'s layout. A saved input is never changed or deleted."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import claim_folder, write_atomic
from fuzzer.base.records import read_record, write_record
from fuzzer.engine.messages import Finding, NewCoverage, Origin, digest
from fuzzer.engine.settings import Settings
from fuzzer.mutators.batch import unpack
from fuzzer.output.afl_setup import write_command_line
from fuzzer.output.layout import FindingKind, Setup, history_folder, input_number, saved_inputs

_UNREAD = ".unread_seeds"


def _safe(text: str) -> str:
    return re.sub(r"[^\w.,:+-]", "_", text, flags=re.ASCII)[:120]


class InputDirectory:
    """A folder of numbered inputs. Numbers are contiguous, because peers sync by the last that they saw."""

    def __init__(self, folder: Path, durable: bool = False) -> None:
        self.folder, self._durable = folder, durable
        self.paths = saved_inputs(folder)
        self.numbers: dict[bytes, int] = {}
        self._next = 0
        for path in self.paths:
            if (number := input_number(path.name)) is not None:
                self.numbers[digest(path.read_bytes())] = number
                self._next = max(self._next, number + 1)

    def save(self, data: bytes, description: str, again: bool = False) -> Path | None:
        """None if the same bytes are here already, unless they are wanted `again`."""
        key = digest(data)
        if key in self.numbers and not again:
            return None
        path = self.folder / f"id:{self._next:06},{description}"
        self.folder.mkdir(exist_ok=True)
        # Written outside the folder, where a peer that syncs from it cannot meet half a file.
        staged = self.folder.with_name(".scratch") / "staged"
        try:
            with open(staged, "wb") as file:
                file.write(data)
                file.flush()
                if self._durable:
                    os.fsync(file.fileno())
            staged.rename(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.folder)) from None
        self.numbers[key] = self._next
        self._next += 1
        self.paths.append(path)
        return path


def unread_seeds(instance: Path) -> Path | None:
    """The folder of seeds that the last run did not live to copy into its queue."""
    try:
        return Path(os.fsdecode((instance / _UNREAD).read_bytes()))
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def rescue(data: bytes) -> Iterator[None]:
    """If the output folder cannot take a failing input, the temporary folder may, and the error says so."""
    try:
        yield
    except OSError as error:
        try:
            with tempfile.NamedTemporaryFile(prefix="fuzzer-finding-", delete=False) as file:
                file.write(data)
        except OSError:
            raise error from None
        cause = f"{error.strerror}, so an input on which the target failed went to {file.name}"
        raise OSError(error.errno, cause, error.filename) from None


class OutputWriter:
    def __init__(self, settings: Settings) -> None:
        self.folder = settings.out / settings.name
        self.scratch = self.folder / ".scratch"
        self._pending = self.folder / ".pending"
        marker = settings.out / "campaign.json"
        if marker.exists():
            read_record(marker, dict, "delete it, and it is written again")
        try:
            refusal = f"{self.folder}: another fuzzer is running here; join it with -S NAME, or stop it"
            self._lock = claim_folder(self.folder, refusal)
            self._clear_leftovers()
            for name in (".scratch", ".pending", "queue", "crashes", "hangs"):
                (self.folder / name).mkdir(exist_ok=True)
            if not marker.exists():
                # By way of the scratch folder, so that a kill leaves nothing among the other instances.
                write_record(self.scratch / marker.name, {}, indent=None)
                shutil.move(self.scratch / marker.name, marker)
        except OSError as error:
            raise UsageError(f"{settings.out}: cannot write the output folder: {error.strerror}") from None
        self.queue = InputDirectory(self.folder / "queue")
        self.findings = {kind: InputDirectory(self.folder / kind.value, durable=True) for kind in FindingKind}
        self._is_main = settings.is_main

    def _clear_leftovers(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        for partial in (*self.folder.glob(".partial-*"), *self._pending.glob(".partial-*")):
            partial.unlink()
        (self.folder / "is_main_node").unlink(missing_ok=True)

    def describe(self, setup: Setup) -> None:
        setup.write(self.folder)
        write_atomic(
            self.folder / "cmdline", b"".join(os.fsencode(word) + b"\n" for word in setup.target.argv)
        )
        write_command_line(self.folder)
        if self._is_main:
            (self.folder / "is_main_node").touch()

    def note_unread_seeds(self, folder: Path | None) -> None:
        if folder:
            write_atomic(self.folder / _UNREAD, os.fsencode(folder.absolute()))
        else:
            (self.folder / _UNREAD).unlink(missing_ok=True)

    def close(self) -> None:
        self._clear_leftovers()
        self._lock.close()

    def _provenance(self, origin: Origin, stamp: str) -> str:
        if origin.is_seed:
            return f"{stamp},orig:{_safe(origin.label.rpartition('orig:')[2])}"
        if origin.label:
            return _safe(origin.label)
        parent = self.queue.numbers.get(origin.parent)
        return ("" if parent is None else f"src:{parent:06},") + f"{stamp},op:{_safe(origin.stage)}"

    def save_find(self, find: NewCoverage, stamp: str) -> Path | None:
        gained = ",+cov" if find.new_edges and not find.origin.is_seed else ""
        return self.queue.save(find.data, self._provenance(find.origin, stamp) + gained)

    def pending_crashes(self) -> list[Path]:
        return sorted(self._pending.iterdir())

    def save_pending_crash(self, data: bytes) -> None:
        write_atomic(self._pending / digest(data).hex(), data)

    def save_finding(self, finding: Finding, stamp: str) -> Path | None:
        path = None
        if finding.kind:
            saved = self.findings[finding.kind]
            how = f"sig:{finding.signal:02}," * bool(finding.signal)
            how += f"after:{finding.earlier_inputs}," * bool(finding.earlier_inputs)
            # The same last input may come again, with a better sequence.
            path = saved.save(
                finding.data, how + self._provenance(finding.origin, stamp), bool(finding.sequence)
            )
        if path and finding.sequence:
            staged = self.scratch / "sequence"
            staged.mkdir()
            for number, data in enumerate(unpack(finding.sequence)):
                (staged / f"{number:05}").write_bytes(data)
            # One may be there from an input of the same number that the user has since removed.
            shutil.rmtree(history_folder(path), ignore_errors=True)
            staged.rename(history_folder(path))
        if finding.pending:
            (self._pending / finding.pending.hex()).unlink(missing_ok=True)
        return path
