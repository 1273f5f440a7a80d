"""The frontier as a campaign last saw it: OUT/NAME/frontier.json."""

import base64
import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.output.layout import find_instance, read_json

FILE = "frontier.json"


@dataclass(frozen=True, slots=True)
class Blocker:
    """One untaken side of a branch that has been reached."""

    id: str
    file: str
    line: int
    column: int
    function: str
    wanted: str  # how the operands must relate, a switch's case, or true or false
    leads_to: str  # file:line where the side begins
    left: str | None  # the operands when they were closest; None if no traced comparison decides it
    right: str | None
    distance: float | None
    behind: int  # uncovered instructions behind it
    share: float  # the same, with code that several sides lead to divided among them
    stalled_s: float
    hard: bool
    copies: tuple[int, ...]  # which of the sides with this id are untaken
    input: bytes  # the closest

    @property
    def branch(self) -> tuple[str, int, int]:
        return self.file, self.line, self.column

    def public(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _FIELDS if name not in ("copies", "input")}


_FIELDS = [field.name for field in dataclasses.fields(Blocker)]


def write_branches(instance: Path, blockers: list[Blocker]) -> None:
    numbers: dict[bytes, int] = {}
    rows = [
        {**b.public(), "copies": b.copies, "input": numbers.setdefault(b.input, len(numbers))}
        for b in blockers
    ]
    inputs = [base64.b64encode(data).decode() for data in numbers]
    write_atomic(instance / FILE, json.dumps({"format": 1, "branches": rows, "inputs": inputs}))


def read_branches(out: Path) -> list[Blocker]:
    """Ranked: the most uncovered code first."""
    path = find_instance(out) / FILE
    if not path.exists():
        raise UsageError(
            f"{path}: not written yet; a campaign writes it a few seconds after its seeds have run"
        )
    stored = read_json(path)
    try:
        inputs = [base64.b64decode(text) for text in stored["inputs"]]
        return [
            Blocker(**{**row, "copies": tuple(row["copies"]), "input": inputs[row["input"]]})
            for row in stored["branches"]
        ]
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"{path}: damaged; resume the campaign to have it written again") from None
