"""Validating a harness: it must compile, neither crash nor leak on plain inputs, and reach the library."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.agents.harness.build import NAMES, PROGRAM, Recipe, Rejected, build
from fuzzer.agents.symbols import demangled
from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.sandbox import Sandbox, toolchain_paths
from fuzzer.bridge.task import Candidate
from fuzzer.compiler.toolchain import symbolizer
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph
from fuzzer.target.command import Target
from fuzzer.target.coverage import open_executor
from fuzzer.target.sources import is_system_file

PLAIN_INPUTS = (b"", b"a", b"0", b"hello, world\n", b"\0" * 16, bytes(range(256)))
ANSWERS = (*NAMES, "seeds/*")
MOST_SEEDS, SEED_BYTES = 200, 1 << 20
_START_S, _INPUT_TIMEOUT_MS = 15, 500
_EVIDENCE_CHARACTERS = 4000


@dataclass(frozen=True)
class Reach:
    graph: Graph
    edges: Bytes  # of the library, not of the harness

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.edges))

    @property
    def functions(self) -> list[str]:
        names = {self.graph.edge_place(edge).function for edge in np.flatnonzero(self.edges).tolist()}
        return sorted(demangled(sorted(names)))


def seeds_of(candidate: Candidate, besides: Sequence[str]) -> list[bytes]:
    """An answer's other files, within the limits."""
    seeds = [data[:SEED_BYTES] for name, data in sorted(candidate.items()) if name not in besides]
    return seeds[:MOST_SEEDS]


def split_answer(candidate: Candidate) -> tuple[str, list[bytes]]:
    """The harness's name, and the seeds."""
    if len(names := [name for name in NAMES if name in candidate]) != 1:
        raise Rejected(f"Write exactly one of {' and '.join(NAMES)}; empty the other.")
    return names[0], seeds_of(candidate, besides=NAMES)


@contextlib.contextmanager
def _naming_files_in(folder: Path) -> Iterator[None]:
    """The agent knows its files by their own names."""
    try:
        yield
    except Rejected as rejection:
        raise Rejected(str(rejection).replace(f"{folder}/", "")[:_EVIDENCE_CHARACTERS]) from None


def try_harness(
    recipe: Recipe, source: Path, seeds: Sequence[bytes], target: Target, sandbox: Sandbox
) -> None:
    """Build `target` from `source`, which is alone in its folder, and replay inputs. Raises Rejected."""
    with _naming_files_in(source.parent):
        build(recipe, source, sandbox)
        files = []
        for number, data in enumerate(dict.fromkeys((*PLAIN_INPUTS, *seeds))):
            files.append(source.with_name(f"input-{number}"))
            files[-1].write_bytes(data)
        _replay(source.with_name(PROGRAM), files, target, sandbox)


def _replay(program: Path, files: list[Path], target: Target, sandbox: Sandbox) -> None:
    leaks = int(target.wants_leaks is not False)
    environment = target.inherited() | {
        "ASAN_OPTIONS": f"detect_leaks={leaks}:handle_abort=1:allocator_may_return_null=1"
    }
    read = [program.parent, *map(Path, target.written.visible if target.written else ())]
    if tool := symbolizer():
        environment["ASAN_SYMBOLIZER_PATH"] = tool
        read += toolchain_paths(tool)
    result = sandbox.run(
        [program, *files], read, env=environment, timeout_s=_START_S + len(files) * _INPUT_TIMEOUT_MS / 1000
    )
    errors = result.stderr.decode(errors="replace")
    if "LeakSanitizer has encountered a fatal error" in errors:
        raise RunError("LeakSanitizer cannot work here; it needs ptrace, so leave any debugger or tracer")
    started = [file for file in files if f"Running: {file}\n" in errors]
    report = errors.rpartition(f"Running: {started[-1]}\n")[2] if started else errors
    if "LeakSanitizer: detected memory leaks" in errors:
        raise Rejected(f"It leaks on plain inputs:\n{report}")
    if not result.ok or (started != files and not result.truncated):
        where = f"on the input {started[-1].read_bytes()[:80]!r}" if started else "before any input"
        raise Rejected(f"It {result.ending} {where}, and must return.\n{report}")


def measure(target: Target, inputs: Iterable[bytes]) -> Reach:
    """What it reaches of the library. Raises Rejected unless that depends on the input."""
    paths, own = set(), os.path.dirname(target.program)
    try:
        with open_executor(target, _INPUT_TIMEOUT_MS) as executor:
            graph, is_harness = executor.graph, executor.server.is_harness
            executor.edges(b"")  # Code that runs only once in a process must not pass for an input's doing.
            foreign = graph.edges_in(
                lambda file: is_system_file(file) or (is_harness and os.path.dirname(file) == own)
            )
            covered = np.zeros(len(foreign), np.uint8)
            for data in inputs:
                covered |= (edges := executor.edges(data)[: len(foreign)] * ~foreign)
                paths.add(hash(edges.tobytes()))
                executor.take_events()
    except UsageError as error:
        raise Rejected(f"It does not run under the fuzzer:\n{error}") from None
    reach = Reach(graph, grown(covered, len(graph.edges)))
    if not reach.count:
        raise Rejected("It reaches no code of the library on any input, your seeds included.")
    if len(paths) < 2:
        raise Rejected(
            "The library does the same whatever the input is, so the input does not reach it. "
            f"These functions ran: {', '.join(reach.functions[:30])}"
        )
    return reach
