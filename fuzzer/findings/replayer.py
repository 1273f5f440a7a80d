"""Replaying a campaign's saved findings, to say of each whether it still fails or has been fixed."""

import dataclasses
import enum
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.text import Notify, counted
from fuzzer.findings.bugs import Failure
from fuzzer.findings.build import Build, LeakCheckError, open_build, short_path
from fuzzer.findings.groups import REPLAYS, Sighting
from fuzzer.findings.history import History, read_history, write_history
from fuzzer.output.layout import FindingKind, Setup, history_folder, kind_of
from fuzzer.target import binary
from fuzzer.target.command import ExitKind, Target

_LIMITS = {FindingKind.HANG: ExitKind.HUNG, FindingKind.OUT_OF_MEMORY: ExitKind.OUT_OF_MEMORY}
_ENDINGS = {**_LIMITS, FindingKind.EXIT: ExitKind.EXITED}
_LIMIT_TITLES = {FindingKind.HANG: "hang", FindingKind.OUT_OF_MEMORY: "out-of-memory"}


class State(enum.Enum):
    FAILS = enum.auto()
    FIXED = enum.auto()  # it failed on an earlier build, and passes on one that could show it
    NOT_REPRODUCED = enum.auto()  # it passes, and no rebuild explains why
    UNCHECKED = enum.auto()  # no build that could show it is left


@dataclass(frozen=True)
class Verdict:
    path: Path
    state: State
    history: History
    sightings: list[Sighting] = field(default_factory=list)  # none for a hang or an out-of-memory
    why: str = ""  # it is UNCHECKED

    @property
    def reproduce(self) -> str:
        history = self.history
        build = Build(history.targets[-1].alone(history.harness), history.timeout_ms, history.harness)
        sequence = history_folder(self.path)
        ending = _ENDINGS.get(kind_of(self.path), ExitKind.CRASHED)
        return build.reproduce(sequence if sequence.is_dir() else self.path, ending=ending)


@dataclass(frozen=True)
class Fixed:
    id: str | None
    title: str
    place: str
    inputs: tuple[str, ...]

    def __str__(self) -> str:
        where, bug = f" at {self.place}" * bool(self.place), f"bug {self.id}, " * bool(self.id)
        return f"{self.title}{where}  ({bug}{counted(len(self.inputs), 'input')})"


def fixed_bugs(verdicts: Iterable[Verdict]) -> list[Fixed]:
    """A bug is fixed only if none of its inputs fails any more."""
    by_bug: dict[tuple[str, str], list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        untitled = _LIMIT_TITLES.get(kind_of(verdict.path), "a failure that was never grouped")
        by_bug[verdict.history.bug, verdict.history.title or untitled].append(verdict)
    return [
        Fixed(bug or None, title, fixed[0].history.place, tuple(short_path(one.path) for one in fixed))
        for (bug, title), members in by_bug.items()
        if (fixed := [one for one in members if one.state is State.FIXED])
        and not (bug and any(one.state is State.FAILS for one in members))
    ]


class Replayer:
    """`added` are programs to try before those that the campaign knew."""

    def __init__(self, notify: Notify, added: Sequence[str] = ()) -> None:
        self._notify, self._added = notify, added
        self._opened: dict[tuple[object, ...], Build | str] = {}  # a build, or why it does not run
        self._can_write = True

    def _open(self, target: Target, history: History) -> Build | str:
        key = (target, history.timeout_ms, history.harness, binary.stamp(target.program))
        if key not in self._opened:
            try:
                self._opened[key] = open_build(target, history.timeout_ms, history.harness)
            except UsageError as error:
                self._opened[key] = f"{error} (the campaign ran in {target.cwd})"
        return self._opened[key]

    def builds(self, setup: Setup, history: History | None = None) -> tuple[list[Build], list[str]]:
        """The builds to try, in order; and for those that do not run, why.

        A sanitizer names the cause, where a plain build shows only a later effect. So those go first.
        """
        current = History.of_setup(setup)
        history = history or current
        wanted = {
            **{history.targets[-1].with_program(program): history for program in self._added},
            **dict.fromkeys(current.targets[:-1], current),
            **dict.fromkeys(history.targets, history),
        }
        opened = [
            self._open(target, known)
            for target, known in ({**wanted, setup.target: current} | wanted).items()
        ]
        return [one for one in opened if isinstance(one, Build)], [
            one for one in opened if isinstance(one, str)
        ]

    def judge(self, path: Path, setup: Setup) -> Verdict:
        """Replay one saved finding of the instance with that setup, and update its history."""
        history, kind = read_history(path) or History.of_setup(setup), kind_of(path)
        if kind in _LIMITS and not history.rebuilt:  # a replay would only use up the limit again
            return self._noted(path, history, State.FAILS)
        builds, errors = self.builds(setup, history)
        if kind is FindingKind.LEAK:
            builds = [build.with_leaks() for build in builds if build.can_find_leaks]
        if kind in _LIMITS:  # a sanitizer's build is slower and larger, so only the plainest counts
            builds = builds[-1:]
        try:
            found = _first_failure(builds, path, 1 if kind in _LIMITS else REPLAYS)
        except LeakCheckError as error:
            return Verdict(path, State.UNCHECKED, history, why=str(error))
        if not found:
            return self._passed(path, history, builds, errors)
        build, failures, sequence = found
        if kind in _LIMITS and failures[0].ending in _LIMITS.values():
            return self._noted(path, history, State.FAILS, shown_by=build)
        came_back, size = history.fixed or history.came_back, path.stat().st_size
        sightings = [Sighting(path, size, build, failure, sequence, came_back) for failure in failures]
        return self._noted(path, history, State.FAILS, sightings, build)

    def _passed(
        self, path: Path, history: History, builds: Sequence[Build], errors: Sequence[str]
    ) -> Verdict:
        def sanitizers(build: Build) -> set[str]:
            # Behind a script, the sanitizer shows only in the files that the script starts.
            return set(
                binary.sanitizers(
                    history.files if build.target.program in history.files else [build.target.program]
                )
            )

        if not any(sanitizers(build).issuperset(history.sanitizers) for build in builds):
            lacking = f"it was shown by a build with {' and '.join(history.sanitizers)}"
            why = "; ".join([*errors[-1:], *[lacking] * bool(history.sanitizers)])
            return Verdict(path, State.UNCHECKED, history, why=f"{why}; name such a build with -w")
        was_shown = history.bug or kind_of(path) is not FindingKind.UNCONFIRMED
        is_fixed = history.rebuilt and was_shown and not history.flaky
        return self._noted(path, history, State.FIXED if is_fixed else State.NOT_REPRODUCED)

    def _noted(
        self,
        path: Path,
        history: History,
        state: State,
        sightings: Sequence[Sighting] = (),
        shown_by: Build | None = None,
    ) -> Verdict:
        """The verdict, once what it adds to the finding's history has been written."""
        known = history
        if state is State.FAILS:
            history = dataclasses.replace(history, fixed=False, came_back=history.came_back or history.fixed)
        elif state is State.FIXED:
            history = dataclasses.replace(history, fixed=True)
        elif state is State.NOT_REPRODUCED:  # so its passing on a later build will prove nothing
            history = dataclasses.replace(history, flaky=True)
        if failure := sightings[0].failure if sightings else None:
            history = dataclasses.replace(history, bug=failure.key, title=failure.title, place=failure.place)
        # The build that first showed it stays on record for as long as it is there.
        if shown_by and (history.rebuilt or not history.files):
            same_program = shown_by.target.program in history.files
            modules = (
                {frame.module for frame in failure.frames if os.path.isabs(frame.module)} if failure else ()
            )
            history = history.shown_by(shown_by.target, [*(history.files if same_program else ()), *modules])
        if history != known:
            self.record(path, history)
        return Verdict(path, state, history, list(sightings))

    def record(self, path: Path, history: History) -> None:
        try:
            write_history(path, history)
        except OSError as error:
            if self._can_write:
                self._notify(f"{error.filename}: {error.strerror}, so fixes cannot be tracked")
            self._can_write = False


def _first_failure(
    builds: Sequence[Build], path: Path, tries: int
) -> tuple[Build, list[Failure], Path | None] | None:
    """The first build that crashes on it, or else that fails in any way; and the sequence, if needed."""
    data, sequence, other = path.read_bytes(), history_folder(path), None
    for _ in range(tries):
        for build in builds:
            failures, folder = build.failures(data), None
            if not failures and sequence.is_dir() and (build.harness or build.target.is_instrumented):
                failures, folder = build.failures_in_order(sequence), sequence
            if failures and failures[0].ending is ExitKind.CRASHED:
                return build, failures, folder
            other = other or ((build, failures, folder) if failures else None)
        if other:
            return other
    return None
