"""Stage 3: a model picks, from what retrieval finds, the compiler's functions that uphold each invariant."""

from collections.abc import Sequence
from functools import partial

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.bridge.task import Candidate
from fuzzer.hardening import retrieval, state
from fuzzer.hardening.agents import Rejected, text_of
from fuzzer.hardening.pipeline import records
from fuzzer.hardening.pipeline.invariants import QUERIES
from fuzzer.hardening.pipeline.records import Checkers, Job, Mapped, Site
from fuzzer.hardening.retrieval import Passage

_CANDIDATES = 25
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
        raise Rejected(f"The source defines no {', '.join(sorted(missing))}.")
    return [Site(path=path, function=name) for path, name in found]


def run(job: Job) -> None:
    frozen, digest = records.read(job, Checkers)
    made_from = state.sha256(repr((digest, [str(path.absolute()) for path in job.sources])))
    if records.is_current(job, Mapped, made_from):
        return
    index = retrieval.Index(retrieval.functions(job.sources))
    if not index.passages:
        raise UsageError(
            f"{job.sources[0]}: no C or C++ function in it; --source takes the compiler's source"
        )
    sites = {}
    for invariant in (checker.invariant for checker in frozen.checkers):
        query = " ".join((QUERIES.get(invariant.id.partition(".")[0], ""), *invariant.keywords))
        chosen = job.model.ask(
            "map",
            invariant.id,
            ("functions.json",),
            partial(_read, index.passages),
            invariant=invariant,
            candidates=index.search(query, _CANDIDATES),
            most=_MAX_SITES,
        )
        if chosen is None:
            job.skip(invariant.id)
        else:
            sites[invariant.id] = chosen
    records.write(job, Mapped(made_from=made_from, sites=sites))
