"""Asking for a harness, and keeping the one that passes."""

import dataclasses
import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.harness.library import Library, compile_archive, source_files
from fuzzer.agents.harness.validation import PLAIN_INPUTS, Reach, Rejected, Validation
from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.bridge import prompts
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.corpus.files import list_seeds

_NAMES = ("harness.c", "harness.cc")
_MOST_SEEDS, _SEED_BYTES = 200, 1 << 20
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
    for name in (*_NAMES, "harness", "library.a"):
        if os.path.lexists(request.out / name):
            raise UsageError(f"{request.out / name}: exists, and is never replaced; choose another -o")


def _library(request: Request, scratch: Path, notify: Notify) -> Library:
    sources = tuple(folder.resolve() for folder in request.sources)
    usual = [
        path for folder in sources for path in (folder, folder / "include", folder / "src") if path.is_dir()
    ]
    includes = (*(folder.resolve() for folder in request.includes), *usual)
    library = Library(
        sources, includes, tuple(path.resolve() for path in request.archives), tuple(request.flags)
    )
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
    answers = (*_NAMES, "seeds/*")
    return Task("harness", key, "Write a harness", prompt, answers, {}, readable, request.attempts)


def write_harness(request: Request, bridge: Bridge, sandbox: Sandbox, notify: Notify) -> Written:
    _check(request)
    given = [file.read(_SEED_BYTES) for file in list_seeds(request.seeds).files] if request.seeds else []
    sandbox.check()
    with tempfile.TemporaryDirectory(prefix="fuzzer-harness-") as scratch:
        library = _library(request, Path(scratch), notify)
        bridge.check(notify)
        passed: list[tuple[Validation, str, list[bytes], Reach]] = []

        def try_candidate(candidate: Candidate) -> Verdict:
            names = [name for name in _NAMES if name in candidate]
            if len(names) != 1:
                return Verdict(False, f"Write exactly one of {' and '.join(_NAMES)}; empty the other.")
            own = [data[:_SEED_BYTES] for name, data in sorted(candidate.items()) if name not in _NAMES]
            seeds = own[:_MOST_SEEDS] + given[:_MOST_SEEDS]
            validation = Validation(library, sandbox, Path(tempfile.mkdtemp(dir=scratch)))
            try:
                reach = validation.run(names[0], candidate[names[0]], seeds)
            except Rejected as rejection:
                return Verdict(False, str(rejection))
            passed.append((validation, names[0], seeds, reach))
            return Verdict(True, f"It reaches {reach.edges} edges in {len(reach.functions)} functions.")

        result = bridge.solve(_task(request, library), try_candidate, notify)
        if result.candidate is None:
            raise RunError(f"no harness was kept: {result.reason}\nthe conversation is in {result.log}")
        validation, name, seeds, reach = passed[-1]
        out = request.out
        if not request.archives:
            library = dataclasses.replace(library, archives=(Path(shutil.copy(library.archives[0], out)),))
        (out / "seeds").mkdir(exist_ok=True)
        for data in seeds or PLAIN_INPUTS[1:]:
            write_atomic(out / "seeds" / hashlib.sha256(data).hexdigest()[:16], data)
        shutil.copy(validation.program, out / "harness")
        write_atomic(out / name, result.candidate[name])
    compiler = "fuzzer-cc" if name.endswith(".c") else "fuzzer-c++"
    rebuild = shlex.join([compiler, *library.link_arguments(out / name, out / "harness")])
    return Written(
        out / name, out / "harness", out / "seeds", rebuild, reach.edges, reach.functions, result.attempts
    )
