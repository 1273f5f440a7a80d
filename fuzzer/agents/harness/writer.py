"""Asking for a library's first harness, and keeping the one that passes."""

import dataclasses
import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.harness import validation
from fuzzer.agents.harness.build import NAMES, PROGRAM, Rejected, build
from fuzzer.agents.harness.library import Library, compile_archive, source_files
from fuzzer.agents.harness.stored import save_seeds, written_target
from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.bridge import prompts
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.corpus.files import list_seeds
from fuzzer.target import binary
from fuzzer.target.build_record import read_build_record
from fuzzer.target.command import Target
from fuzzer.target.sources import is_too_wide

_HEADERS_LISTED = 60


@dataclass(frozen=True)
class Request:
    sources: Sequence[Path]
    out: Path
    includes: Sequence[Path]
    archives: Sequence[Path]  # with none, the sources are compiled
    flags: Sequence[str]
    focus: str
    attempts: int
    seeds: Path | None = None


@dataclass(frozen=True)
class Written:
    source: Path
    program: Path
    seeds: Path
    rebuild: str  # a shell command
    edges: int
    functions: list[str]
    attempts: int


def _check(request: Request) -> None:
    for archive in request.archives:
        if not archive.is_file() or archive.suffix not in (".a", ".o"):
            raise UsageError(
                f"--library {archive}: not a .a or .o file; build a static one with CC=fuzzer-cc"
            )
    if request.archives and not any(b"__ff_" in archive.read_bytes() for archive in request.archives):
        raise UsageError(f"--library {request.archives[0]}: not instrumented; build it with CC=fuzzer-cc")
    if request.out.exists() and not request.out.is_dir():
        raise UsageError(f"{request.out}: not a folder; choose another -o")
    for name in (*NAMES, PROGRAM, "library.a"):
        if os.path.lexists(request.out / name):
            raise UsageError(f"{request.out / name}: exists, and is never replaced; choose another -o")


def _library(request: Request, scratch: Path, notify: Notify) -> Library:
    sources = tuple(folder.resolve() for folder in request.sources)
    usual = [
        path for folder in sources for path in (folder, folder / "include", folder / "src") if path.is_dir()
    ]
    archives = tuple(path.resolve() for path in request.archives)
    record = read_build_record("", *map(str, archives))
    recorded = (Path(folder) for _, folder in record.includes if not is_too_wide(Path(folder)))
    includes = dict.fromkeys((*(folder.resolve() for folder in request.includes), *usual, *recorded))
    library = Library(sources, tuple(includes), archives, (*record.defines, *request.flags))
    for archive in archives:
        if not binary.holds(str(archive), b"__asan_"):
            notify(f"warning: {archive} was built without ASan, so most of its memory errors pass unseen")
    if library.archives:
        return library
    files = source_files(sources)
    if not files and not _headers(library):
        raise UsageError(f"--source {request.sources[0]}: holds no C or C++ file")
    compile_archive(library, files, scratch / "library.a", notify)
    return dataclasses.replace(library, archives=(scratch / "library.a",))


def _headers(library: Library) -> list[str]:
    paths = (path for folder in library.includes for path in (*folder.glob("*"), *folder.glob("*/*")))
    return sorted({str(path) for path in paths if path.suffix in (".h", ".hh", ".hpp", ".hxx")})


def _task(request: Request, library: Library) -> Task:
    prompt = prompts.render(
        "prompt",
        __file__,
        headers=_headers(library)[:_HEADERS_LISTED],
        flags=shlex.join([*library.compile_flags, *library.flags]),
        focus=request.focus,
    )
    # No path is in the key, so that a recording serves in any checkout.
    key = hashlib.sha256(os.fsencode(request.focus)).hexdigest()[:8] if request.focus else "library"
    readable = tuple(dict.fromkeys((*library.sources, *(folder.resolve() for folder in request.includes))))
    return Task("harness", key, "Write a harness", prompt, validation.ANSWERS, {}, readable, request.attempts)


def write_harness(request: Request, bridge: Bridge, sandbox: Sandbox, notify: Notify) -> Written:
    _check(request)
    files = list_seeds(request.seeds).files[: validation.MOST_SEEDS] if request.seeds else []
    given = [file.read(validation.SEED_BYTES) for file in files]
    sandbox.check()
    with tempfile.TemporaryDirectory(prefix="fuzzer-harness-") as scratch:
        library = _library(request, Path(scratch), notify)
        bridge.check(notify)
        passed: list[tuple[str, list[bytes], validation.Reach]] = []

        def try_candidate(candidate: Candidate) -> Verdict:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            target = written_target(Target(()), folder, sandbox.enabled)
            try:
                name, seeds = validation.split_answer(candidate)
                (folder / name).write_bytes(candidate[name])
                validation.try_harness(library, folder / name, seeds + given, target, sandbox)
                reach = validation.measure(target, (*validation.PLAIN_INPUTS, *seeds, *given))
            except Rejected as rejection:
                return Verdict(False, str(rejection))
            passed.append((name, seeds + given, reach))
            return Verdict(True, f"It reaches {reach.count} edges in {len(reach.functions)} functions.")

        result = bridge.solve(_task(request, library), try_candidate, notify)
        if result.candidate is None:
            raise RunError(f"no harness was kept: {result.reason}\nthe conversation is in {result.log}")
        (name, seeds, reach), out = passed[-1], request.out
        save_seeds(out, seeds or validation.PLAIN_INPUTS[1:])
        write_atomic(out / name, result.candidate[name])
        rebuild = _build_in_place(request, library, out / name, sandbox)
    return Written(
        out / name, out / PROGRAM, out / "seeds", rebuild, reach.count, reach.functions, result.attempts
    )


def _build_in_place(request: Request, library: Library, source: Path, sandbox: Sandbox) -> str:
    """Where it is kept, so that its stacks name that file."""
    if not request.archives:
        archive = Path(shutil.copy(library.archives[0], source.parent)).absolute()
        library = dataclasses.replace(library, archives=(archive,))
    try:
        return build(library, source, sandbox)
    except Rejected as error:
        raise RunError(f"{source}: {error}") from None


def rebuild_harness(request: Request, source: Path, sandbox: Sandbox, notify: Notify) -> str:
    with tempfile.TemporaryDirectory(prefix="fuzzer-harness-") as scratch:
        return _build_in_place(request, _library(request, Path(scratch), notify), source, sandbox)
