"""Writing the request for one hard branch: all that an agent needs to see why the fuzzer cannot pass it."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.agents.mutator.branch_analyzer import BranchAnalyzer, BranchSamples
from fuzzer.bridge import prompts
from fuzzer.bridge.task import Task
from fuzzer.engine.messages import FrontierSnapshot
from fuzzer.mutators import abi
from fuzzer.mutators.store import Stored
from fuzzer.output.request_log import Request
from fuzzer.target.arrays import Bytes, grown
from fuzzer.target.cfg import Graph, Place
from fuzzer.target.sources import Sources

KIND = "mutator"
_HOT_BYTE_RUNS, _HOT_BYTE_S = 600, 1.0
_INPUTS_SHOWN, _DUMPED_BYTES = 3, 192
_BEFORE, _AFTER = 110, 70  # lines around the branch
_CALLERS_QUOTED, _NEARBY, _MUTATORS_ATTACHED = 5, 12, 4


@dataclass(frozen=True)
class _Quote:
    place: Place
    text: str | None


def _dump(data: bytes) -> str:
    rows = (data[at : at + 16] for at in range(0, min(len(data), _DUMPED_BYTES), 16))
    lines = [
        f"{16 * number:06x}  {row.hex(' '):<47}  {''.join(chr(b) if 32 <= b < 127 else '.' for b in row)}"
        for number, row in enumerate(rows)
    ]
    return "\n".join(lines + ["..."] * (len(data) > _DUMPED_BYTES))


def _ranges(offsets: Sequence[int]) -> str:
    runs = np.split(np.array(offsets), np.flatnonzero(np.diff(offsets) > 1) + 1) if offsets else []
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def call_path(graph: Graph, edges: Bytes, start: int) -> list[Place]:
    """The direct calls that an input made on its way to the edge `start`, innermost first."""
    callers, callees = graph.calls()
    made = edges[callers] > 0
    callers, callees = callers[made], callees[made]
    paths: dict[int, list[int]] = {graph.function_of(start): []}
    pending = deque(paths)
    while pending:
        function = pending.popleft()
        if graph.text(graph.functions["name"][function]) == "LLVMFuzzerTestOneInput":
            break
        for edge in callers[callees == function].tolist():
            if (caller := graph.function_of(edge)) not in paths:
                paths[caller] = [*paths[function], edge]
                pending.append(caller)
    return [graph.edge_place(edge) for edge in paths[function]]


def _lines_never_run(graph: Graph, covered: Bytes, file: str) -> set[int]:
    offsets = [
        offset
        for offset in np.unique(graph.edges["file"]).tolist()
        if os.path.normpath(graph.text(offset)) == file
    ]
    here = np.isin(graph.edges["file"], offsets) & (graph.edges["weight"] > 0)
    lines = graph.edges["line"]
    return set(lines[here & (covered == 0)].tolist()) - set(lines[here & (covered > 0)].tolist())


def _inlined_into(graph: Graph, edge: int, function: str) -> Place | None:
    """Inlining leaves no call behind, so the nearest branch of the outer function's own stands for it."""
    start = int(graph.entries[graph.function_of(edge)])
    outer = graph.edge_place(start)
    if function in outer.function:
        return None
    earlier = np.flatnonzero((graph.branches["edge"] >= start) & (graph.branches["edge"] <= edge))
    places = map(graph.branch_place, earlier[::-1].tolist())
    return next((place for place in places if place.function in outer.function), outer)


def _harness_file(graph: Graph, sources: Sources) -> Path | None:
    """The file that hands the input to the code under test, and so fixes much that input cannot change."""
    names = [graph.raw(name) for name in graph.functions["name"].tolist()]
    for entry in (b"LLVMFuzzerTestOneInput", b"main"):
        if entry in names:
            return sources.find(graph.edge_place(int(graph.entries[names.index(entry)])).file)
    return None


def build_task(
    analyzer: BranchAnalyzer,
    samples: BranchSamples,
    snapshot: FrontierSnapshot,
    sources: Sources,
    earlier: Request | None,
    proven: Sequence[Stored],
) -> Task:
    executor = analyzer.executor
    graph = analyzer.executor.graph
    resolved = samples.resolved
    blocker = samples.resolved.blocker
    same_numbers = snapshot.modules[: len(graph.paths)] == tuple(graph.paths)
    covered = np.frombuffer(snapshot.covered if same_numbers else b"", np.uint8)[: len(graph.edges)]
    never_run = _lines_never_run(graph, grown(covered, len(graph.edges), 1), blocker.file)
    edges = executor.edges(blocker.input).copy()
    reached = next((edge for edge in resolved.branch_edges if edges[edge]), resolved.branch_edges[0])
    path = call_path(graph, edges, reached)
    host = _inlined_into(graph, reached, blocker.function)
    side = graph.edge_place(resolved.side_edges[0])
    far = side.file != blocker.file or not -_BEFORE < side.line - blocker.line < _AFTER // 2

    inputs = []
    for number, data in enumerate(samples.inputs[:_INPUTS_SHOWN]):
        comparisons = executor.comparisons.closest(data, resolved.sites).values() if resolved.sites else ()
        operands = [(found.show(found.left), found.show(found.right)) for found in comparisons]
        hot = sorted(
            {
                at
                for site in resolved.sites
                for at in analyzer.hot_bytes(data, site, _HOT_BYTE_RUNS, _HOT_BYTE_S)
            }
        )
        inputs.append(
            {
                "name": f"inputs/{number}",
                "size": len(data),
                "dump": _dump(data),
                "operands": operands[:1],
                "hot": _ranges(hot),
            }
        )
    executor.take_events()

    attached = {f"proven/{m.name}{m.source.suffix}": m for m in proven[-_MUTATORS_ATTACHED:]}
    prompt = prompts.render(
        "prompt",
        __file__,
        blocker=blocker,
        source=sources.quote(blocker.file, blocker.line, _BEFORE, _AFTER, never_run),
        behind=_Quote(side, sources.quote(side.file, side.line, 5, _AFTER)) if far else None,
        harness=_harness_file(graph, sources),
        capacity=executor.max_input,
        host=_Quote(host, sources.quote(host.file, host.line, 50, 50)) if host else None,
        callers=[
            _Quote(place, sources.quote(place.file, place.line, 30, 12)) for place in path[:_CALLERS_QUOTED]
        ],
        outer=path[_CALLERS_QUOTED:],
        inputs=inputs,
        nearby=[
            b
            for b in snapshot.blockers
            if b.id != blocker.id
            and b.left is not None
            and b.file == blocker.file
            and abs(b.line - blocker.line) < 200
            and (b.behind or b.branch == blocker.branch)
        ][:_NEARBY],
        earlier=earlier,
        proven={name: mutator.place for name, mutator in attached.items()},
        guide=abi.guide(),
    )
    attachments = {f"inputs/{number}": data for number, data in enumerate(samples.inputs)}
    attachments |= {name: mutator.source.read_bytes() for name, mutator in attached.items()}
    title = f"{os.path.basename(blocker.file)}:{blocker.line} in {blocker.function}"
    return Task(
        KIND,
        blocker.id,
        title,
        prompt,
        ("mutator.c", "mutator.rs"),
        attachments,
        sources.folders(graph.source_files()),
    )
