"""Stage 3: a model picks, from a search and the call graph, the functions that uphold each invariant."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.bridge.task import Candidate
from fuzzer.hardening import retrieval, state
from fuzzer.hardening.agents import Rejected, text_of
from fuzzer.hardening.call_graph import CallGraph, Node
from fuzzer.hardening.pipeline import records
from fuzzer.hardening.pipeline.invariants import QUERIES
from fuzzer.hardening.pipeline.records import Checkers, Job, Mapped, Site
from fuzzer.hardening.retrieval import Passage

_CANDIDATES = 25
_NEIGHBOURS = 10
_SHOWN_EDGES = 12
_MAX_SITES = 12
_ANSWER = pydantic.TypeAdapter(list[str])


def _read(functions: Sequence[Passage], candidate: Candidate) -> list[Site]:
    names = records.parse(text_of(candidate, "functions.json"), _ANSWER)
    if not 0 < len(names) <= _MAX_SITES:
        raise Rejected(f"Name from 1 to {_MAX_SITES} functions.")
    found = dict.fromkeys(
        (passage.path, passage.function) for passage in functions if passage.function in names
    )
    if missing := set(names) - {name for _, name in found}:
        raise Rejected(f"Outside its headers, the source defines no {', '.join(sorted(missing))}.")
    return [Site(path=path, function=name) for path, name in found]


def _node(passage: Passage) -> Node:
    return Node(passage.function, passage.path)


def _neighbours(graph: CallGraph, found: Sequence[Passage], functions: Sequence[Passage]) -> list[Passage]:
    """The functions that the search missed, but that have most to do with those that it found."""
    known = set(map(_node, found))
    links = Counter(other for node in known for other in (*graph.callers(node), *graph.callees(node)))
    # A helper that the whole compiler calls is next to everything, so links count as a share of all.
    share = {
        node: count * count / (len(graph.callers(node)) + len(graph.callees(node)))
        for node, count in links.items()
        if node not in known
    }
    passages = {node: passage for passage in functions if (node := _node(passage)) in share}
    return [passages[node] for node in sorted(share, key=lambda node: (-share[node], node))[:_NEIGHBOURS]]


def _described(graph: CallGraph, passage: Passage, shown: set[Node]) -> str:
    lines = [f"{os.path.basename(passage.path)}:{passage.line}"]
    for word, nodes in (
        ("called by", graph.callers(_node(passage))),
        ("calls", graph.callees(_node(passage))),
    ):
        names = list(dict.fromkeys(node.name for node in sorted(nodes, key=lambda node: node not in shown)))
        more = f", and {len(names) - _SHOWN_EDGES} more" * (len(names) > _SHOWN_EDGES)
        lines += [f"// {word} {', '.join(names[:_SHOWN_EDGES])}{more}"] if names else []
    return "\n".join([*lines, passage.text[:1200]])


def run(job: Job) -> None:
    frozen, digest = records.read(job, Checkers)
    made_from = state.sha256(repr((digest, [str(path.absolute()) for path in job.sources])))
    if records.is_current(job, Mapped, made_from):
        return
    index = retrieval.Index(retrieval.functions(job.sources))
    # A probe in a header would have the whole compiler rebuilt, and an inline function may be constexpr.
    probed = [passage for passage in index.passages if not retrieval.is_header(passage.path)]
    if not probed:
        raise UsageError(
            f"{job.sources[0]}: no C or C++ function in it; --source takes the compiler's source"
        )
    graph, sites = CallGraph(index.passages, job.sources), {}
    for invariant in (checker.invariant for checker in frozen.checkers):
        query = " ".join((QUERIES.get(invariant.id.partition(".")[0], ""), *invariant.keywords))
        found = index.search(query, _CANDIDATES)
        near = _neighbours(graph, found, index.passages)
        shown = set(map(_node, (*found, *near)))
        chosen = job.model.ask(
            "map",
            invariant.id,
            ("functions.json",),
            partial(_read, probed),
            invariant=invariant,
            candidates=[_described(graph, passage, shown) for passage in found],
            neighbours=[_described(graph, passage, shown) for passage in near],
            most=_MAX_SITES,
        )
        if chosen is None:
            job.skip(invariant.id)
        else:
            sites[invariant.id] = chosen
    records.write(job, Mapped(made_from=made_from, sites=sites))
