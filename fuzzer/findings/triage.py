"""`fuzzer triage`: from a campaign's saved inputs to its bugs, each with the least input that shows it."""

import dataclasses
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import Notify
from fuzzer.findings.bugs import LEAK
from fuzzer.findings.build import Build, LeakCheckError, short_path
from fuzzer.findings.groups import Bug, Minimiser, Sighting, describe
from fuzzer.findings.minimise import minimize_crash
from fuzzer.findings.replayer import Fixed, Replayer, State, Verdict, fixed_bugs
from fuzzer.findings.reviews import is_dismissed, is_suspect
from fuzzer.findings.stacks import missing_tools
from fuzzer.output.afl_setup import read_afl_setup
from fuzzer.output.layout import (
    FailOn,
    FindingKind,
    Setup,
    instances,
    is_ours,
    kind_of,
    read_setup,
    saved_findings,
    saved_inputs,
)
from fuzzer.target import binary
from fuzzer.target.command import ExitKind

_MINIMISE_S = 10
_BATCH = 64


@dataclass(frozen=True)
class Listed:
    """A saved input that is in no group."""

    file: str
    reproduce: str
    why: str = ""

    def __str__(self) -> str:
        return f"{self.file}: {self.why}" if self.why else self.reproduce


@dataclass(frozen=True)
class Triage:
    bugs: list[Bug]  # worst first
    exits: list[Bug]
    replayed: int
    hangs: list[Listed] = field(default_factory=list)
    ooms: list[Listed] = field(default_factory=list)
    leaks_checked: bool = False
    not_reproduced: list[Listed] = field(default_factory=list)
    unchecked: list[Listed] = field(default_factory=list)
    fixed: list[Fixed] = field(default_factory=list)
    suspects: list[Bug] = field(default_factory=list)

    def fails(self, on: FailOn) -> bool:
        """What could not be checked counts as if it still failed."""
        bugs = [bug for bug in (*self.bugs, *self.suspects) if not is_dismissed(bug.review)]
        leaks = [bug for bug in bugs if bug.failure.report.kind == LEAK]
        return bool(
            (on.findings and (len(bugs) > len(leaks) or self.hangs or self.ooms))
            or (on.leaks and leaks)
            or (on.exits and self.exits)
            or any(on.includes(Path(entry.file)) for entry in self.unchecked)
        )


def setups(out: Path) -> dict[Path, Setup]:
    """For each instance, ours first. One of AFL++'s shares that of ours beside it, if there is one."""
    ours = {instance: read_setup(instance) for instance in instances(out) if is_ours(instance)}
    shared = next(iter(ours.values()), None)
    return ours | {one: shared or read_afl_setup(one) for one in instances(out) if one not in ours}


def _suspects(build: Build, paths: Sequence[Path], known: set[str]) -> Iterator[Path]:
    """Those of `paths` that may show something new. A harness clears many in one process."""
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        if build.harness:
            # A crash or an exit hides the inputs after it.
            failures = build.failures_of(run := build.run_files(batch, len(batch)))
            only_old_leaks = all(one.report.kind == LEAK and one.key in known for one in failures)
            if only_old_leaks and (failures or not run.code):
                continue
        yield from batch


def _search_queue(build: Build, queue: Sequence[Path], sightings: list[Sighting]) -> None:
    known = {sighting.failure.key for sighting in sightings}
    for path in _suspects(build, queue, known):
        for failure in build.failures(data := path.read_bytes()):
            # A sanitizer's build is slower and larger, so its running out of time or memory says little.
            if failure.ending in (ExitKind.CRASHED, ExitKind.EXITED):
                known.add(failure.key)
                sightings.append(Sighting(path, len(data), build, failure))


def _minimiser(folder: Path, search: bool, notify: Notify) -> Minimiser:
    """It keeps its results in `folder`. Without `search`, it only uses those that are there."""

    def minimise(sighting: Sighting, steady: bool) -> tuple[Path, bool]:
        failure, data = sighting.failure, sighting.path.read_bytes()
        build = dataclasses.replace(sighting.build, leaks=failure.report.kind == LEAK)
        extension = build.target.extension.lstrip(".")
        path = folder / (f"{failure.key}.{extension}" if extension else failure.key)
        unfinished = folder / f".{failure.key}.unfinished"
        if (
            path.is_file()
            and path.stat().st_size <= len(data)
            and build.shows(failure.key, path.read_bytes())
        ):
            if not (search and unfinished.exists()):
                return path, unfinished.exists()
            data = path.read_bytes()
        if not (search and steady and failure.ending in (ExitKind.CRASHED, ExitKind.EXITED)):
            return sighting.path, False
        notify(f"minimising {failure.title}")
        began = time.monotonic()
        least = minimize_crash(build, data, failure, _MINIMISE_S)
        ran_out_of_time = time.monotonic() - began >= _MINIMISE_S
        try:
            folder.mkdir(exist_ok=True)
            write_atomic(path, least)
            unfinished.touch() if ran_out_of_time else unfinished.unlink(missing_ok=True)
        except OSError as error:
            notify(f"{folder}: cannot save the minimised input: {error.strerror}")
            return sighting.path, False
        return path, ran_out_of_time

    return minimise


def _open_all(replayer: Replayer, by_instance: dict[Path, Setup], notify: Notify) -> dict[Build, list[Path]]:
    """Each build that still runs, with its instances. A -w build is of use even if the target is gone."""
    users: dict[Build, list[Path]] = {}
    errors: list[str] = []
    for instance, setup in by_instance.items():
        builds, failed = replayer.builds(setup)
        errors += failed
        for build in builds:
            users.setdefault(build, []).append(instance)
    if not users:
        raise UsageError(f"{errors[-1]}; build it again, or name another build with -w")
    for text in (*dict.fromkeys(errors), *missing_tools()):
        notify(text)
    return users


def _listed(verdicts: Sequence[Verdict], state: State, kind: FindingKind | None = None) -> list[Listed]:
    return [
        Listed(short_path(one.path), one.reproduce, one.why)
        for one in verdicts
        if one.state is state and not one.sightings and kind in (None, kind_of(one.path))
    ]


def triage(out: Path, notify: Notify, more_builds: Sequence[str] = (), quick: bool = False) -> Triage:
    """Every instance's findings. `quick` neither minimises nor searches the queue."""
    by_instance, added = setups(out), [os.path.abspath(program) for program in more_builds]
    first = next(iter(by_instance))
    for program in added:
        by_instance[first].target.with_program(program).check()
    replayer = Replayer(notify, added)
    builds = _open_all(replayer, by_instance, notify)

    saved = [(path, one) for one in by_instance for kind in FindingKind for path in saved_findings(one, kind)]
    saved.sort(key=lambda pair: pair[0].stat().st_size)
    limits = (FindingKind.HANG, FindingKind.OUT_OF_MEMORY)
    if replayed := sum(kind_of(path) not in limits for path, _ in saved):
        notify(f"replaying the saved crashes: {replayed:,}")
    verdicts = [replayer.judge(path, by_instance[instance]) for path, instance in saved]
    sightings = [sighting for verdict in verdicts for sighting in verdict.sightings]

    leaks_checked = False
    for build, users in () if quick else builds.items():
        program = build.target.argv[0]
        forbidden = binary.built_in_option(build.target.program, "detect_leaks") in ("0", "false", "no")
        if (finds_leaks := build.can_find_leaks and not forbidden) or program in added:
            queue = [path for instance in users for path in saved_inputs(instance / "queue")]
            queue.sort(key=lambda path: path.stat().st_size)
            notify(f"checking {len(queue):,} queue inputs with {program}" + " for leaks" * finds_leaks)
            try:
                _search_queue(dataclasses.replace(build, leaks=finds_leaks), queue, sightings)
                leaks_checked |= finds_leaks
            except LeakCheckError as error:
                notify(str(error))

    bugs, exits = describe(sightings, _minimiser(first / "bugs", not quick, notify))
    flaky = {name for bug in (*bugs, *exits) if bug.flaky for name in bug.inputs}
    for verdict in verdicts:
        if verdict.sightings and verdict.history.flaky != (short_path(verdict.path) in flaky):
            replayer.record(
                verdict.path, dataclasses.replace(verdict.history, flaky=not verdict.history.flaky)
            )
    return Triage(
        [bug for bug in bugs if not is_suspect(bug.review)],
        exits,
        replayed,
        _listed(verdicts, State.FAILS, FindingKind.HANG),
        _listed(verdicts, State.FAILS, FindingKind.OUT_OF_MEMORY),
        leaks_checked,
        _listed(verdicts, State.NOT_REPRODUCED),
        _listed(verdicts, State.UNCHECKED),
        fixed_bugs(verdicts),
        [bug for bug in bugs if is_suspect(bug.review)],
    )
