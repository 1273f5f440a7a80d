"""Checking the target and its flags before a campaign writes anything."""

import contextlib
import dataclasses
import mmap
import os
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import Setup
from fuzzer.target.forkserver import ForkServer

_OUR_NOTE = b"FFuzzer\0"
_OTHER_ENGINES = {b"ERROR: libFuzzer: ": "libFuzzer", b"__AFL_SHM_ID": "AFL++"}


def _refuse_other_engines(program: str) -> None:
    """A libFuzzer binary must not be started to find this out: it would begin a campaign of its own."""
    with (
        contextlib.suppress(OSError, ValueError),
        open(shutil.which(program) or program, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
    ):
        if content[:4] != b"\x7fELF" or content.find(_OUR_NOTE) >= 0:
            return
        for sign, engine in _OTHER_ENGINES.items():
            if content.find(sign) >= 0:
                raise UsageError(
                    f"{program}: built for {engine}; rebuild it with CC=fuzzer-cc CXX=fuzzer-c++"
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


def started(settings: Settings) -> "contextlib.closing[ForkServer]":
    """The target, waiting for a first input that it will not get."""
    # No input runs, so this folder is never made, and a kill cannot leave it behind.
    unused = Path(tempfile.gettempdir(), f"fuzzer-{secrets.token_hex(8)}")
    return contextlib.closing(ForkServer(settings.target, unused, settings.max_input, lambda _: None))


def try_target(settings: Settings, seeds: Sequence[SeedFile]) -> Setup:
    """Start the target once, and say how it will be run."""
    target = settings.target
    target.check()
    for program in (*settings.other_builds.values(), *settings.sanitizer_builds):
        dataclasses.replace(target, argv=(program,)).check()
    for program in (target.argv[0], *settings.other_builds.values()):
        _refuse_other_engines(program)
    refuse_shared_input_file(target.input_file, settings.workers)
    if target.input_file:
        _check_input_file(target.input_file, seeds)
    with started(settings) as server:
        harness = server.is_harness
    return Setup(
        target,
        harness,
        settings.timeout_ms,
        settings.max_input,
        settings.other_builds,
        settings.sanitizer_builds,
        tuple(str(folder.resolve()) for folder in settings.sources),
    )
