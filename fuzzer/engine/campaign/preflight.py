"""Checking the seeds, the dictionaries and the target before a campaign writes anything."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.text import Notify
from fuzzer.corpus.dictionary import load_dictionary
from fuzzer.corpus.files import SeedFile, list_seeds
from fuzzer.engine.campaign.affinity import check_cores
from fuzzer.engine.campaign.writer import unread_seeds
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import Setup, saved_inputs
from fuzzer.target.command import Target
from fuzzer.target.forkserver import ForkServer

_OTHER_ENGINES = {b"ERROR: libFuzzer: ": "libFuzzer", b"__AFL_SHM_ID": "AFL++"}


def find_seeds(settings: Settings, notify: Notify) -> tuple[Path | None, list[SeedFile]]:
    """The folder of seeds to run besides the saved queue, if there is one, and its files."""
    instance, folder = settings.out / settings.name, settings.inputs
    resuming = bool(saved_inputs(instance / "queue"))
    if folder is None:
        if not resuming:
            raise UsageError(f"{instance}: nothing to resume; start with -i SEEDS")
        if not (folder := unread_seeds(instance)):
            return None, []
        if not folder.exists():
            notify(f"the last run ended before it had read all of {folder}, which is gone")
            return None, []
        notify(f"the last run ended before it had read all of {folder}: reading it again")
        return folder, list_seeds(folder, leave_out=settings.out).files
    listing = list_seeds(folder, leave_out=settings.out)
    for note in listing.notes(settings.max_input):
        notify(note)
    if resuming and not settings.in_project:
        notify(f"{instance} holds a campaign: resuming it, with the seeds added")
    elif not resuming and not listing.files and not settings.target.written:
        notify(f"{'it has' if settings.in_project else f'{folder} holds'} no seeds: starting from scratch")
    return folder, listing.files


def load_dictionaries(settings: Settings, notify: Notify) -> list[bytes]:
    dictionary = []
    for spec in settings.dictionaries:
        dictionary += (tokens := load_dictionary(spec))
        if not tokens:
            notify(f"{spec}: the dictionary holds no tokens")
    return dictionary


def _refuse_other_engines(build: Target) -> None:
    """A libFuzzer binary must not be started to find this out: it would begin a campaign of its own."""
    for sign, engine in _OTHER_ENGINES.items():
        if build.holds(sign) and not build.is_instrumented:
            raise UsageError(
                f"{build.argv[0]}: built for {engine}; rebuild it with CC=fuzzer-cc CXX=fuzzer-c++"
            )


def refuse_shared_input_file(path: str | None, workers: int) -> None:
    if path and workers > 1:
        raise UsageError("-f: workers cannot share one input file; use @@, or leave out -j")


def _check_input_file(path: str, seeds: Sequence[SeedFile]) -> None:
    if not os.path.exists(path):
        if not os.access(os.path.dirname(path) or ".", os.W_OK):
            raise UsageError(f"-f {path}: its folder is missing or cannot be written")
    elif not os.path.isfile(path) or not os.access(path, os.W_OK):
        raise UsageError(f"-f {path}: not a file that can be written")
    elif any(os.path.samefile(path, kept) for kept in (seed.path for seed in seeds)):
        raise UsageError(f"-f {path}: this is a seed, and every input would overwrite it; name another file")


def started(settings: Settings, glance: bool = False) -> "contextlib.closing[ForkServer]":
    """The target, waiting for a first input that it will not get."""
    # No input runs, so this folder is never made, and a kill cannot leave it behind.
    unused = Path(tempfile.gettempdir(), f"fuzzer-{secrets.token_hex(8)}")
    return contextlib.closing(
        ForkServer(settings.target, unused, settings.max_input, lambda _: None, glance=glance)
    )


def try_target(settings: Settings, seeds: Sequence[SeedFile]) -> Setup:
    """Start the target once, and say how it will be run."""
    check_cores(settings.workers, settings.cpu_id)
    target = settings.target
    target.check()
    for program in (*settings.other_builds.values(), *settings.sanitizer_builds):
        target.with_program(program).check()
    for program in (target.argv[0], *settings.other_builds.values()):
        _refuse_other_engines(target.with_program(program))
    refuse_shared_input_file(target.input_file, settings.workers)
    if target.input_file:
        _check_input_file(target.input_file, seeds)
    with started(settings, glance=True) as server:
        harness, modules = server.is_harness, tuple(dict.fromkeys(server.module_paths()))
    return Setup(
        target,
        harness,
        settings.timeout_ms,
        settings.max_input,
        settings.other_builds,
        settings.sanitizer_builds,
        tuple(str(folder.resolve()) for folder in settings.sources),
        modules,
    )
