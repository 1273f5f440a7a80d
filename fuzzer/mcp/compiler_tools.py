"""The tools for testing compilers. Their docstrings are what a client's model reads."""

import functools
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import catalogue, check, coverage, reduce, retrieval
from fuzzer.hardening.build import RUNTIME_DIR, Build
from fuzzer.hardening.call_graph import CallGraph, Node
from fuzzer.hardening.cell import Cell, evaluate, with_peers
from fuzzer.hardening.toolchains import Toolchain
from fuzzer.hardening.verdicts import Outcome

Source = Annotated[str, Field(description="The text of a C file.", min_length=1, max_length=200_000)]
Compiler = Annotated[
    str | None, Field(description="A toolchain that query_invariants lists; default: the first.")
]
Flags = Annotated[tuple[str, ...], Field(description="Compiler flags, one a string.")]

_TEXT_CHARS = 8000
_LISTED_CALLS = 100


class CompilerTools:
    def __init__(self, toolchains: Sequence[Toolchain], sources: Sequence[Path], sandbox: Sandbox) -> None:
        self._toolchains = {toolchain.name: toolchain for toolchain in toolchains}
        self._sources, self._sandbox = sources, sandbox
        self._searching = threading.Lock()

    def tools(self) -> list[Callable[..., object]]:
        return [
            self.search_source,
            self.query_invariants,
            self.coverage_diff,
            self.compile_and_run,
            self.reduce,
        ]

    def _toolchain(self, name: str | None) -> Toolchain:
        # A client chooses among the user's toolchains; it never names a program.
        if name is not None and name not in self._toolchains:
            raise UsageError(f"{name}: not one of this server's toolchains: {', '.join(self._toolchains)}")
        return self._toolchains[name or next(iter(self._toolchains))]

    def _cell(self, source: str, toolchain: Toolchain, name: str, flags: Sequence[str]) -> Cell:
        (cell,) = check.cells(source, toolchain, catalogue.select([name]), flags, self._sandbox)
        return with_peers(cell, list(self._toolchains.values()), self._sandbox)

    @functools.cached_property
    def _index(self) -> retrieval.Index:
        return retrieval.Index(retrieval.functions(self._sources))

    @functools.cached_property
    def _graph(self) -> CallGraph:
        return CallGraph(self._index.passages, self._sources)

    def search_source(
        self,
        query: str,
        limit: Annotated[int, Field(ge=1, le=50)] = 5,
        depth: Annotated[int, Field(ge=1, le=10, description="How many calls away to look.")] = 1,
    ) -> dict[str, Any]:
        """Find C and C++ functions in the source that the server was given, by words or names, best first.

        Each comes with its callers and callees in the call graph, nearest first, and how many there are.
        """
        if not self._sources:
            raise UsageError("there is no source to search; start the server with --source DIR")
        with self._searching:
            found, graph = self._index.search(query, limit), self._graph
        functions = []
        for p in found:
            entry = {"name": p.function, "path": p.path, "line": p.line, "text": p.text[:_TEXT_CHARS]}
            for role, walk in (("caller", graph.callers), ("callee", graph.callees)):
                nodes = walk(Node(p.function, p.path), depth)
                entry |= {f"{role}s": list(map(asdict, nodes[:_LISTED_CALLS])), f"{role}_count": len(nodes)}
            functions.append(entry)
        return {"functions": functions}

    def query_invariants(
        self, mechanism: str | None = None, isa: str | None = None, text: str = ""
    ) -> dict[str, Any]:
        """List the hardening invariants that match, the toolchains, and the header for test programs.

        The mechanisms are canary, ibt, fortify, cfi, shadow-stack, bti, pac and differential. `text` is
        sought in ids and statements.
        """
        invariants = [
            catalogue.describe(invariant)
            for invariant in catalogue.select([mechanism] if mechanism else [])
            if (not isa or not invariant.isas or isa in invariant.isas)
            and text.lower() in f"{invariant.id} {invariant.statement}".lower()
        ]
        header = (RUNTIME_DIR / "hardening.h").read_text()
        return {"invariants": invariants, "toolchains": list(self._toolchains), "hardening.h": header}

    def coverage_diff(
        self, before: Source, after: Source, cc: Compiler = None, flags: Flags = ("-O2",)
    ) -> dict[str, Any]:
        """Compile two programs, and say what each exercises that the other does not.

        An instrumented compiler gives probes and lines of its own source; any other, pairs of instructions.
        """
        features = []
        for source in (before, after):
            judgement = evaluate(
                Cell(source, self._toolchain(cc), flags, (), with_coverage=True), self._sandbox
            )
            if judgement.build_error:
                raise RunError(judgement.build_error)
            features.append(judgement.features)
        gained, lost = features[1] - features[0], features[0] - features[1]
        return {
            "gained": len(gained),
            "lost": len(lost),
            "shared": len(features[0] & features[1]),
            "gained_in": coverage.summarise(gained),
            "lost_in": coverage.summarise(lost),
        }

    def compile_and_run(
        self, source: Source, cc: Compiler = None, flags: Flags = ("-O2",), mechanism: str | None = None
    ) -> dict[str, Any]:
        """Compile a C program and run it in the sandbox, under QEMU if need be.

        With `mechanism` (or one invariant's id), that hardening is turned on and its checkers give verdicts.
        """
        toolchain, answer = self._toolchain(cc), dict[str, Any]()
        if mechanism:
            cell = self._cell(source, toolchain, mechanism, flags)
            verdicts = evaluate(cell, self._sandbox).verdicts
            answer["verdicts"] = {name: verdict.to_json() for name, verdict in verdicts.items()}
            flags = cell.flags
        with tempfile.TemporaryDirectory(prefix="hardening-") as scratch:
            build = Build(source, toolchain, flags, self._sandbox, Path(scratch))
            answer |= {"flags": flags, "warnings": build.compile().output[:_TEXT_CHARS]}
            if build.has_main:
                result = build.run_as_written()
                answer |= {
                    "exit_code": result.exit_code,
                    "ending": result.ending,
                    "output": result.output[:_TEXT_CHARS],
                }
        return answer

    def reduce(
        self,
        source: Source,
        invariant: str,
        cc: Compiler = None,
        flags: Flags = ("-O2",),
        seconds: Annotated[float, Field(gt=0, le=600)] = 30,
    ) -> dict[str, Any]:
        """Shrink a program that breaks an invariant, given by its id, while it still breaks it."""
        invariants = catalogue.select([invariant])
        if invariant not in catalogue.INVARIANTS:
            raise UsageError(f"{invariant}: a mechanism; name one invariant, such as {invariants[0].id}")
        cell = self._cell(source, self._toolchain(cc), invariant, flags)
        verdict = evaluate(cell, self._sandbox).verdicts[invariant]
        if verdict.outcome is not Outcome.FAIL:
            raise UsageError(f"nothing to reduce: the verdict is {verdict.label} ({verdict.evidence})")
        small = reduce.reduce(cell, verdict.label, self._sandbox, seconds).cell
        verdict = evaluate(small, self._sandbox).verdicts[invariant]
        return {"source": small.source, "flags": small.flags, "verdict": verdict.to_json()}
