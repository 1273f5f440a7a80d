"""`fuzzer regress`: replaying any inputs on any build. Nothing is written."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzzer.base.text import Notify
from fuzzer.corpus.files import SeedFile
from fuzzer.findings.bugs import Failure
from fuzzer.findings.build import Build, short_path
from fuzzer.findings.groups import Sighting, describe
from fuzzer.findings.stacks import missing_tools
from fuzzer.findings.triage import Listed, Triage
from fuzzer.output.layout import history_folder, needs_earlier_inputs
from fuzzer.target.command import ExitKind


def _result(build: Build, sightings: Sequence[Sighting], replayed: int, notify: Notify) -> Triage:
    def listed(ending: ExitKind) -> list[Listed]:
        return [
            Listed(short_path(one.path), one.reproduce) for one in sightings if one.failure.ending is ending
        ]

    bugs, exits = describe(
        one for one in sightings if one.failure.ending in (ExitKind.CRASHED, ExitKind.EXITED)
    )
    for note in missing_tools() if bugs else ():
        notify(note)
    return Triage(bugs, exits, replayed, listed(ExitKind.HUNG), listed(ExitKind.OUT_OF_MEMORY), build.leaks)


def regress(build: Build, files: Sequence[SeedFile], workers: int, notify: Notify) -> Triage:
    """Each file in a fresh process of its own. A campaign's finding gets the earlier inputs that it needs."""

    def check(file: SeedFile) -> tuple[int, list[Failure], Path | None]:
        run, path = build.run(file.read()), Path(file.path)
        failures, sequence = build.failures_of(run), history_folder(path)
        in_order = build.harness or build.target.is_instrumented
        if not failures and in_order and needs_earlier_inputs(path) and sequence.is_dir():
            return run.code, build.failures_in_order(sequence), sequence
        return run.code, failures, None

    pool = ThreadPoolExecutor(workers)
    try:
        results = list(pool.map(check, files))
    finally:
        pool.shutdown(cancel_futures=True)
    sightings = [
        Sighting(Path(file.path), file.size, build, failure, sequence)
        for file, (_, failures, sequence) in zip(files, results, strict=True)
        for failure in failures
    ]
    if all(code > 0 and not failures for code, failures, _ in results):
        notify(
            f"the target exited with an error on every input, which is no finding; check that it reads "
            f"them: {build.reproduce(Path(files[0].path))}"
        )
    return _result(build, sightings, len(files), notify)


def regress_in_order(build: Build, folder: Path, notify: Notify) -> Triage:
    """The folder's files in one process, in the order of their names."""
    files = sorted(folder.iterdir())
    last, failures = files[-1], build.failures_in_order(folder)
    sightings = [Sighting(last, last.stat().st_size, build, failure, folder) for failure in failures]
    return _result(build, sightings, len(files), notify)
