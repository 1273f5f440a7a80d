"""Writing the request for one hard branch: all that an agent needs to see why the fuzzer cannot pass it."""

import os
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fuzzer.agents.analyzer import Analyzer, BranchSamples
from fuzzer.agents.choice import Kind
from fuzzer.agents.context import Context
from fuzzer.agents.diagnosis import Branch
from fuzzer.agents.excerpts import hex_dump
from fuzzer.agents.influence import branch_at
from fuzzer.agents.symbols import demangled
from fuzzer.bridge import prompts
from fuzzer.bridge.task import Task
from fuzzer.mutators import abi, store
from fuzzer.output.frontier_file import Blocker
from fuzzer.target.arrays import Bytes
from fuzzer.target.cfg import Graph, Place
from fuzzer.target.sources import headers_in, is_system_file

_HOT_BYTE_RUNS, _HOT_BYTE_S = 600, 1.0
_INPUTS_SHOWN = 3
_BEFORE, _AFTER = 110, 70  # lines around the branch
_CALLERS_QUOTED, _NEARBY, _MUTATORS_ATTACHED = 5, 12, 4
_CONSTANT = re.compile(
    r"(?:#\s*define\s+(\w+)\s+|\b(\w+)\s*=\s*)\(?(-?(?:0[xX][0-9a-fA-F]+|[1-9]\d*))[uUlL]*\b"
)


@dataclass(frozen=True)
class _Quote:
    place: Place
    text: str | None


def _ranges(offsets: Sequence[int]) -> str:
    runs = np.split(np.array(offsets), np.flatnonzero(np.diff(offsets) > 1) + 1) if offsets else []
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def _place_in(graph: Graph, edge: int, callee: str = "") -> Place:
    """The line of the block's own function that calls `callee`; or its last, as where code was inlined."""
    rows, place = graph.own_lines(graph.function_of(edge)), graph.edge_place(edge)
    rows = rows[rows["edge"] <= edge][::-1]
    calls = [row for row in rows[rows["edge"] == edge] if graph.text(row["name"]) == callee]
    if len(found := calls or rows):
        place = replace(
            place, file=os.path.normpath(graph.text(found[0]["file"])), line=int(found[0]["line"])
        )
    return replace(place, function=demangled([place.function])[0])


def call_path(graph: Graph, edges: Bytes, start: int) -> list[Place]:
    """The direct calls that an input made on its way to the edge `start`, innermost first."""
    callers, callees = graph.calls()
    made = edges[callers] > 0
    callers, callees = callers[made], callees[made]
    paths: dict[int, list[tuple[int, str]]] = {graph.function_of(start): []}
    pending = deque(paths)
    while pending:
        name = graph.text(graph.functions["name"][function := pending.popleft()])
        if name in ("LLVMFuzzerTestOneInput", "main"):
            break
        for edge in callers[callees == function].tolist():
            if (caller := graph.function_of(edge)) not in paths:
                paths[caller] = [*paths[function], (edge, name)]
                pending.append(caller)
    places = (_place_in(graph, edge, callee) for edge, callee in paths[function])
    return [place for place in places if not is_system_file(place.file)]


def _lines_never_run(graph: Graph, covered: Bytes, file: str) -> set[int]:
    here, lines = graph.edges_in(file.__eq__) & (graph.edges["weight"] > 0), graph.edges["line"]
    return set(lines[here & (covered == 0)].tolist()) - set(lines[here & (covered > 0)].tolist())


def _inlined_into(graph: Graph, edge: int, file: str, line: int) -> Place | None:
    """Where the function that holds this line was inlined, if it was."""
    rows = graph.own_lines(graph.function_of(edge))
    own = (os.path.normpath(graph.text(one)) for one in rows["file"][rows["line"] == line].tolist())
    return None if file in own else _place_in(graph, edge)


def _names_of(value: str | None, quotes: Sequence[str | None], folders: Sequence[Path]) -> list[str]:
    """The macros and enumerators with that value which the quoted code mentions."""
    if not value or not re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", value):
        return []
    number, mentioned = int(value, 0), set(re.findall(r"\w+", "\n".join(filter(None, quotes))))
    defined = (found for text in headers_in(folders).values() for found in _CONSTANT.findall(text))
    names = (macro or name for macro, name, text in defined if number in (int(text, 0), int(text, 0) % 2**32))
    return sorted(mentioned.intersection(names))


def _describe(analyzer: Analyzer, data: bytes, sites: Sequence[int]) -> dict[str, object]:
    comparisons = analyzer.executor.comparisons.closest(data, sites).values() if sites else ()
    hot = sorted({at for site in sites for at in analyzer.hot_bytes(data, site, _HOT_BYTE_RUNS, _HOT_BYTE_S)})
    operands = [(found.show(found.left), found.show(found.right)) for found in comparisons]
    return {"size": len(data), "dump": hex_dump(data, hot), "operands": operands[:1], "hot": _ranges(hot)}


def _nearby(branch: Branch, blockers: Sequence[Blocker]) -> list[Blocker]:
    """The other sides with the same cause, and then those close by that have code behind them."""
    lead, own = branch.sides[0], {side.id for side in branch.sides}
    close = (one for one in blockers if one.file == lead.file and abs(one.line - lead.line) < 200)
    others = [one for one in close if one.id not in own and one.left is not None and one.behind]
    return [*branch.sides[1:], *others][:_NEARBY]


def build_task(context: Context, samples: BranchSamples, branch: Branch) -> Task:
    resolved, blocker, influence = samples.resolved, samples.resolved.blocker, branch.influence
    harness, folders = context.entry_file, context.source_folders
    with context.analyzing() as analyzer:
        executor, graph = analyzer.executor, analyzer.executor.graph
        covered, edges = context.covered(analyzer), executor.edges(blocker.input).copy()
        copy = next((n for n, edge in enumerate(resolved.branch_edges) if edges[edge]), 0)
        path = call_path(graph, edges, resolved.branch_edges[copy])
        host = _inlined_into(graph, resolved.branch_edges[copy], blocker.file, blocker.line)
        side = graph.edge_place(resolved.side_edges[copy])
        failed = branch_at(graph, influence.failed_site)
        check = None if failed is None else graph.branch_place(failed)
        sites = resolved.sites if influence.failed_site is None else [influence.failed_site]
        inputs = [_describe(analyzer, data, sites) for data in samples.inputs[:_INPUTS_SHOWN]]
        executor.take_events()

    def quote(place: Place, before: int, after: int) -> _Quote:
        if is_system_file(place.file):
            return _Quote(place, None)
        never_run = _lines_never_run(graph, covered, place.file)
        return _Quote(place, context.sources.quote(place.file, place.line, before, after, never_run))

    source = quote(Place(blocker.file, blocker.line), _BEFORE, _AFTER).text
    checked = quote(check, 60, 30) if check else None
    far = side.file != blocker.file or not -_BEFORE < side.line - blocker.line < _AFTER // 2
    proven = store.load_all(context.settings.out)[-_MUTATORS_ATTACHED:]
    attached = {f"proven/{one.name}{one.source.suffix}": one for one in proven}
    prompt = prompts.render(
        "prompt",
        __file__,
        blocker=blocker,
        source=source,
        check=checked,
        foreign_call=demangled([influence.foreign_call])[0],
        names=_names_of(blocker.left, [source, checked.text], folders) if checked else [],
        behind=quote(side, 5, _AFTER) if far else None,
        harness=harness,
        defines=context.build.defines,
        capacity=context.setup.max_input,
        host=quote(host, 50, 50) if host else None,
        callers=[quote(place, 30, 12) for place in path[:_CALLERS_QUOTED]],
        outer=path[_CALLERS_QUOTED:],
        inputs=inputs,
        nearby=_nearby(branch, context.snapshot.blockers),
        basename=os.path.basename,
        earlier=context.requests.get(blocker.id),
        proven={name: mutator.place for name, mutator in attached.items()},
        guide=abi.guide(),
    )
    attachments = {f"inputs/{number}": data for number, data in enumerate(samples.inputs)}
    attachments |= {name: mutator.source.read_bytes() for name, mutator in attached.items()}
    title = f"{os.path.basename(blocker.file)}:{blocker.line} in {blocker.function}"
    return Task(Kind.MUTATOR, blocker.id, title, prompt, ("mutator.c", "mutator.rs"), attachments, folders)
