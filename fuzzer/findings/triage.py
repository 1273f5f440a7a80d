"""From failing inputs to bugs: one group for each cause, with the least input that shows it."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import Notify
from fuzzer.corpus.files import SeedFile
from fuzzer.findings.bugs import LEAK, Failure, Severity, failures_in
from fuzzer.findings.build import Build, LeakCheckError, open_build, short_path
from fuzzer.findings.minimise import minimize_crash
from fuzzer.findings.stacks import missing_tools
from fuzzer.output.layout import (
    FindingKind,
    Setup,
    find_instance,
    history_folder,
    instances,
    read_setup,
    saved_inputs,
)
from fuzzer.target.command import ExitKind

REPLAYS = 5
_CANDIDATES = 3  # of a group's shortest inputs, tried for one that fails every time
_MINIMISE_S = 10
_BATCH = 64


@dataclass(frozen=True)
class Bug:
    failure: Failure
    program: str
    inputs: tuple[str, ...]  # shortest first
    smallest: str
    data: bytes
    reproduce: str
    repeats: int  # of REPLAYS runs of the smallest input

    @property
    def flaky(self) -> bool:
        return self.repeats < REPLAYS


@dataclass(frozen=True)
class Listed:
    """A saved input that is in no group."""

    file: str
    reproduce: str


@dataclass(frozen=True)
class Triage:
    bugs: list[Bug]  # worst first
    replayed: int
    hangs: list[Listed] = field(default_factory=list)
    ooms: list[Listed] = field(default_factory=list)
    not_reproduced: list[Listed] = field(default_factory=list)
    leaks_checked: bool = False

    @property
    def has_findings(self) -> bool:
        return bool(self.bugs or self.hangs or self.ooms)


@dataclass
class _Group:
    failure: Failure
    build: Build
    paths: list[Path] = field(default_factory=list)


class _Groups:
    def __init__(self) -> None:
        self.by_key: dict[str, _Group] = {}

    def add(self, path: Path, build: Build, failures: Sequence[Failure]) -> None:
        for failure in failures:
            # Looking for leaks is slow, and only a leak needs it.
            needed = dataclasses.replace(build, leaks=failure.report.kind == LEAK)
            group = self.by_key.setdefault(failure.key, _Group(failure, needed))
            group.paths += [] if path in group.paths else [path]

    def bugs(self, keep: Callable[[_Group, Path, bool], Path] | None = None) -> list[Bug]:
        """`keep` may put a better file in place of a group's shortest, and is told whether that is steady."""
        bugs = [_describe(group, keep) for group in self.by_key.values()]
        return sorted(
            bugs, key=lambda bug: (list(Severity).index(bug.failure.severity), bug.flaky, bug.failure.key)
        )


def _repeats(group: _Group, path: Path) -> tuple[int, Failure]:
    if group.failure.ending is not ExitKind.CRASHED:  # each replay would use up a limit
        return REPLAYS, group.failure
    data = path.read_bytes()
    shown = [failure for _ in range(REPLAYS) if (failure := group.build.shows(group.failure.key, data))]
    return len(shown), shown[0] if shown else group.failure


def _describe(group: _Group, keep: Callable[[_Group, Path, bool], Path] | None) -> Bug:
    paths = sorted(group.paths, key=lambda path: path.stat().st_size)
    smallest, repeats, failure = paths[0], -1, group.failure
    for path in paths[:_CANDIDATES]:
        count, shown = _repeats(group, path)
        if count > repeats:
            smallest, repeats, failure = path, count, shown
        if count == REPLAYS:
            break
    if keep and (better := keep(group, smallest, repeats == REPLAYS)) != smallest:
        count, shown = _repeats(group, better)
        if count >= repeats:
            smallest, repeats, failure = better, count, shown
    return Bug(
        failure,
        group.build.target.argv[0],
        tuple(map(short_path, paths)),
        short_path(smallest),
        smallest.read_bytes(),
        group.build.reproduce(smallest, failure),
        repeats,
    )


def _open_builds(setup: Setup, programs: Sequence[str], notify: Notify) -> list[Build]:
    """Those that still run. A campaign's sanitizer builds are worth using even if its target is gone."""
    builds, errors = [], []
    for program in dict.fromkeys(programs):
        target = setup.target.with_program(program)
        try:
            builds.append(open_build(target, setup.timeout_ms, setup.harness))
        except UsageError as error:
            errors.append(f"{error} (the campaign ran in {target.cwd})")
    if not builds:
        raise UsageError(f"{errors[-1]}; build it again, or name another build with -w")
    for text in errors:
        notify(text)
    return builds


def _first_crash(builds: Sequence[Build], data: bytes) -> tuple[Build, list[Failure]] | None:
    other = None
    for _ in range(REPLAYS):
        for build in builds:
            if failures := build.failures(data):
                if failures[0].ending is ExitKind.CRASHED:
                    return build, failures
                other = other or (build, failures)
        if other:
            break
    return other


def _suspects(build: Build, paths: Sequence[Path], groups: _Groups) -> Iterator[Path]:
    """Those of `paths` that may show something new. A harness clears many in one process."""
    for start in range(0, len(paths), _BATCH):
        batch = paths[start : start + _BATCH]
        if build.harness and not build.target.input_file:
            target = dataclasses.replace(
                build.target, argv=(*build.target.argv, *map(os.path.abspath, batch))
            )
            run = dataclasses.replace(build, target=target).run(b"")
            # A crash or an exit hides the inputs after it.
            leaks = failures_in(run, target.cwd)
            known = all(leak.report.kind == LEAK and leak.key in groups.by_key for leak in leaks)
            if known and (leaks or not run.code):
                continue
        yield from batch


def _search_queue(build: Build, queue: Sequence[Path], groups: _Groups) -> None:
    for path in _suspects(build, queue, groups):
        # A sanitizer's build is slower and larger, so its running out of time or memory says little.
        groups.add(
            path, build, [f for f in build.failures(path.read_bytes()) if f.ending is ExitKind.CRASHED]
        )


def _keeper(folder: Path, minimise: bool, notify: Notify) -> Callable[[_Group, Path, bool], Path]:
    def keep(group: _Group, shortest: Path, steady: bool) -> Path:
        build, failure, data = group.build, group.failure, shortest.read_bytes()
        extension = build.target.extension.lstrip(".")
        path = folder / (f"{failure.key}.{extension}" if extension else failure.key)
        if (
            path.is_file()
            and path.stat().st_size <= len(data)
            and build.shows(failure.key, path.read_bytes())
        ):
            return path
        if not (minimise and steady and failure.ending is ExitKind.CRASHED):
            return shortest
        notify(f"minimising {failure.title}")
        least = minimize_crash(build, data, failure, _MINIMISE_S)
        try:
            folder.mkdir(exist_ok=True)
            write_atomic(path, least)
        except OSError as error:
            notify(f"{folder}: cannot save the minimised input: {error.strerror}")
            return shortest
        return path

    return keep


def _not_reproduced(build: Build, path: Path) -> Listed:
    before = history_folder(path)
    if build.harness and before.is_dir() and not build.target.input_file:
        # The inputs that ran before it in the same process, and then itself.
        command = build.reproduce(before / "ALL")
        start, _, end = command.rpartition("/ALL")
        quote = "'" if end.startswith("'") else ""
        return Listed(short_path(path), f"{start}/{quote}*{end.removeprefix(quote)}")
    return Listed(short_path(path), build.reproduce(path))


def triage(out: Path, notify: Notify, more_builds: Sequence[str] = (), quick: bool = False) -> Triage:
    """Every instance's findings. `quick` neither minimises nor searches the queue."""
    setup = read_setup(out)
    added = [os.path.abspath(program) for program in more_builds]
    for program in added:
        setup.target.with_program(program).check()
    # A sanitizer names the cause, where a plain build shows only a later effect; so those go first.
    builds = _open_builds(setup, [*added, *setup.sanitizer_builds, setup.target.argv[0]], notify)
    for note in missing_tools():
        notify(note)

    def saved(*folders: str) -> list[Path]:
        paths = (path for i in instances(out) for folder in folders for path in saved_inputs(i / folder))
        return sorted(paths, key=lambda path: path.stat().st_size)

    groups, not_reproduced = _Groups(), []
    crashes = saved(FindingKind.CRASH.value, FindingKind.UNCONFIRMED.value)
    if crashes:
        notify(f"replaying the saved crashes: {len(crashes):,}")
    for path in crashes:
        if found := _first_crash(builds, path.read_bytes()):
            groups.add(path, *found)
        else:
            not_reproduced.append(_not_reproduced(builds[-1], path))

    leaks_checked = False
    for build in () if quick else builds:
        finds_leaks, program = build.can_find_leaks, build.target.argv[0]
        if finds_leaks or program in added:
            queue = saved("queue")
            notify(f"checking {len(queue):,} queue inputs with {program}" + " for leaks" * finds_leaks)
            try:
                _search_queue(dataclasses.replace(build, leaks=finds_leaks), queue, groups)
                leaks_checked |= finds_leaks
            except LeakCheckError as error:
                notify(str(error))

    def listed(fault: FindingKind, ending: ExitKind) -> list[Listed]:
        return [Listed(short_path(p), builds[-1].reproduce(p, ending=ending)) for p in saved(fault.value)]

    return Triage(
        groups.bugs(_keeper(find_instance(out) / "bugs", not quick, notify)),
        len(crashes),
        listed(FindingKind.HANG, ExitKind.HUNG),
        listed(FindingKind.OUT_OF_MEMORY, ExitKind.OUT_OF_MEMORY),
        not_reproduced,
        leaks_checked,
    )


def regress(build: Build, files: Sequence[SeedFile], workers: int, notify: Notify) -> Triage:
    """Each file in a fresh process of its own. Nothing is written."""

    def check(file: SeedFile) -> tuple[int, list[Failure]]:
        run = build.run(file.read())
        return run.code, failures_in(run, build.target.cwd)

    pool = ThreadPoolExecutor(workers)
    try:
        results = list(pool.map(check, files))
    finally:
        pool.shutdown(cancel_futures=True)
    groups, hangs, ooms = _Groups(), [], []
    for file, (_, failures) in zip(files, results, strict=True):
        path, ending = Path(file.path), failures[0].ending if failures else ExitKind.EXITED
        if ending is ExitKind.HUNG:
            hangs.append(Listed(short_path(path), build.reproduce(path)))
        elif ending is ExitKind.OUT_OF_MEMORY:
            ooms.append(Listed(short_path(path), build.reproduce(path, ending=ending)))
        else:
            groups.add(path, build, failures)
    if all(code > 0 and not failures for code, failures in results):
        notify(
            f"the target exited with an error on every input, which is no finding; check that it reads "
            f"them: {build.reproduce(Path(files[0].path))}"
        )
    for note in missing_tools() if groups.by_key else ():
        notify(note)
    return Triage(groups.bugs(), len(files), hangs, ooms, leaks_checked=build.leaks)
