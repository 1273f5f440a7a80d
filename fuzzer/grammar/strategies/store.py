"""The loop's output folder. An iteration appears whole or not at all, and nothing is ever deleted."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.files import claim_folder, read_text, write_atomic
from fuzzer.base.records import read_record
from fuzzer.bridge import prompts
from fuzzer.grammar.strategies.checks import Drawn
from fuzzer.grammar.strategies.strategy_runner import FILE
from fuzzer.grammar.strategies.summary import ACCEPTANCE_AIM, Summary
from fuzzer.grammar.strategies.verdicts import Run, Status


class Entry(pydantic.BaseModel):
    """One contender in one iteration."""

    model: str = ""
    prompt_set: str = ""
    score: float = 0  # on the screening sample; 0 if it gave no strategy
    attempts: int = 0
    failure: str = ""


class Iteration(pydantic.BaseModel):
    format: Literal[1] = 1
    number: int
    origin: str  # who wrote the strategy
    asked_inputs: int
    allowed_attempts: int
    entries: list[Entry]  # the best first
    summary: Summary
    seconds: float = 0
    other_failures: dict[
        str, str
    ] = {}  # titles, by bug, of those that only the probe or a losing strategy met
    strategy: str = pydantic.Field("", exclude=True)  # kept in a file of its own; the baseline's is empty


def describe(summary: Summary) -> str:
    return prompts.render("summary", __file__, summary=summary, aim=ACCEPTANCE_AIM)


def _name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Store:
    def __init__(self, out: Path) -> None:
        self.out, self._iterations = out, out / "iterations"
        if out.exists() and not out.is_dir():
            raise UsageError(f"{out}: not a folder; choose another -o")
        refusal = f"{out}: another loop is running here; stop it, or choose another -o"
        self._lock = claim_folder(self._iterations, refusal)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def folder(self, number: int) -> Path:
        return self._iterations / f"{number:03}"

    def history(self) -> list[Iteration]:
        found: list[Iteration] = []
        for folder in itertools.takewhile(Path.is_dir, map(self.folder, itertools.count(1))):
            remedy = f"run it again with --from {len(found) + 1}"
            found.append(read_record(folder / "summary.json", Iteration, remedy))
            found[-1].strategy = read_text(folder / FILE, errors="replace")
        return found

    def rewind(self, number: int) -> None:
        """Move iteration `number` and all after it to superseded/."""
        if number > 1 and not self.folder(number - 1).is_dir():
            raise UsageError(f"--from {number}: {self.out} has no iteration {number - 1} to go on from")
        later = [f for f in self._iterations.iterdir() if f.name.isdecimal() and int(f.name) >= number]
        shelf = next(p for n in itertools.count(1) if not (p := self.out / "superseded" / str(n)).exists())
        for folder in sorted(later, reverse=True):
            shelf.mkdir(parents=True, exist_ok=True)
            folder.rename(shelf / folder.name)

    def keep(self, data: bytes, run: Run) -> Path:
        """Failures stay out of inputs/, which must be able to seed a campaign."""
        shelf = {Status.CRASH: f"crashes/{run.bug}", Status.HANG: "hangs"}.get(run.status, "inputs")
        path = self.out / shelf / _name(data)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, data)
        return path

    def save(self, iteration: Iteration, drawn: Sequence[Drawn], runs: Sequence[Run]) -> None:
        lines = []
        for one, run in zip(drawn, runs, strict=True):
            path = self.keep(one.data, run)
            for bug, _ in run.leaks:
                (self.out / "leaks" / bug).mkdir(parents=True, exist_ok=True)
                write_atomic(self.out / "leaks" / bug / path.name, one.data)
            row = {
                "file": str(path.relative_to(self.out)),
                "kind": one.kind,
                "status": run.status,
                "message": run.message,
                "leaks": [bug for bug, _ in run.leaks],
            }
            lines.append(json.dumps(row) + "\n")
        partial = self._iterations / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        write_atomic(partial / FILE, iteration.strategy)
        write_atomic(partial / "results.jsonl", "".join(lines))
        write_atomic(partial / "summary.md", describe(iteration.summary))
        write_atomic(partial / "summary.json", iteration.model_dump_json(indent=2))
        partial.rename(self.folder(iteration.number))
