"""Grouping failures into bugs. A campaign, triage and regress all count bugs by this."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from fuzzer.findings.bugs import LEAK, Failure, Severity
from fuzzer.findings.build import Build, short_path
from fuzzer.findings.reviews import Review, review_of
from fuzzer.target.command import ExitKind

REPLAYS = 5
_CANDIDATES = 3  # of a group's shortest inputs, tried for one that fails every time
_VAGUE_KINDS = ("segmentation-fault", "bus-error", "unknown-crash")


@dataclass(frozen=True)
class Sighting:
    """One input, failing in one way."""

    path: Path
    size: int
    build: Build
    failure: Failure
    sequence: Path | None = None  # a folder of inputs that ends with this one, if it does not fail alone
    came_back: bool = False

    @property
    def reproduce(self) -> str:
        return self.build.reproduce(self.sequence or self.path, self.failure)

    def repeated(self, times: int) -> list[Failure]:
        """The runs, out of that many, in which it shows its bug."""
        # Looking for leaks is slow, and only a leak needs it.
        build = dataclasses.replace(self.build, leaks=self.failure.report.kind == LEAK)
        data = self.path.read_bytes()
        runs = (
            build.failures_in_order(self.sequence) if self.sequence else build.failures(data)
            for _ in range(times)
        )
        return [found for run in runs if (found := next(filter(self.failure.is_same_bug, run), None))]


def _rank(sighting: Sighting) -> tuple[object, ...]:
    failure = sighting.failure
    worst = list(Severity).index(failure.severity)
    is_vague = failure.report.kind in _VAGUE_KINDS
    is_written = bool(sighting.build.target.written)
    return is_written, bool(sighting.sequence), worst, is_vague, failure.key, sighting.size, sighting.path


def group(sightings: Iterable[Sighting]) -> list[list[Sighting]]:
    """One list for each bug, which begins with the sighting that names it best."""
    sites: dict[object, dict[str, list[Sighting]]] = defaultdict(lambda: defaultdict(list))
    for sighting in sightings:
        failure = sighting.failure
        sites[failure.ending is ExitKind.EXITED, failure.site][failure.sure_access].append(sighting)
    for by_access in sites.values():
        if len(by_access) > 1 and (unsure := by_access.pop("", None)):
            by_access[max(by_access)] += unsure
    return [sorted(members, key=_rank) for by_access in sites.values() for members in by_access.values()]


def review(members: list[Sighting]) -> Review | None:
    return review_of([(one.build.target, one.failure) for one in members])


@dataclass(frozen=True)
class Bug:
    failure: Failure
    build: Build
    inputs: tuple[str, ...]  # shortest first
    smallest: str
    data: bytes
    reproduce: str
    repeats: int  # of REPLAYS runs of the smallest input
    other_kinds: tuple[str, ...] = ()
    sequence: str | None = None
    sequence_length: int = 0
    came_back: bool = False
    ran_out_of_time: bool = False  # while it was minimised
    review: Review | None = None  # if only model-written harnesses show it

    @property
    def program(self) -> str:
        return self.build.target.argv[0]

    @property
    def flaky(self) -> bool:
        return self.repeats < REPLAYS


# Given a sighting, and whether it fails every time: a smaller input, and whether the search ran out of time.
Minimiser = Callable[[Sighting, bool], tuple[Path, bool]]


def _tried(sighting: Sighting) -> tuple[int, Sighting]:
    if sighting.failure.ending in (ExitKind.HUNG, ExitKind.OUT_OF_MEMORY):  # each run would use up a limit
        return REPLAYS, sighting
    shown = sighting.repeated(REPLAYS)
    same = next((failure for failure in shown if failure.key == sighting.failure.key), sighting.failure)
    return len(shown), dataclasses.replace(sighting, failure=same)


def _describe(members: list[Sighting], minimise: Minimiser | None) -> Bug:
    repeats, best, ran_out_of_time = -1, members[0], False
    for candidate in members[:_CANDIDATES]:
        if repeats < REPLAYS and (tried := _tried(candidate))[0] > repeats:
            repeats, best = tried
    if minimise and not best.sequence:
        least, ran_out_of_time = minimise(best, repeats == REPLAYS)
        if least != best.path and (tried := _tried(dataclasses.replace(best, path=least)))[0] >= repeats:
            repeats, best = tried
    by_size = sorted(members, key=lambda sighting: sighting.size)
    return Bug(
        best.failure,
        best.build,
        tuple(dict.fromkeys(short_path(sighting.path) for sighting in by_size)),
        short_path(best.path),
        best.path.read_bytes(),
        best.reproduce,
        repeats,
        tuple(sorted({one.failure.report.kind for one in members} - {best.failure.report.kind})),
        short_path(best.sequence) if best.sequence else None,
        len(list(best.sequence.iterdir())) if best.sequence else 0,
        any(sighting.came_back for sighting in members),
        ran_out_of_time,
        review(members),
    )


def describe(sightings: Iterable[Sighting], minimise: Minimiser | None = None) -> tuple[list[Bug], list[Bug]]:
    """The bugs, worst first, and apart from them the exits. Each is replayed to see if it is flaky."""
    found = sorted(
        (_describe(members, minimise) for members in group(sightings)),
        key=lambda bug: (list(Severity).index(bug.failure.severity), bug.flaky, bug.failure.key),
    )
    exits = [bug for bug in found if bug.failure.ending is ExitKind.EXITED]
    return [bug for bug in found if bug.failure.ending is not ExitKind.EXITED], exits
