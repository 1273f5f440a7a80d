"""Stage 1: a model draws invariants from the passages that retrieval finds, and must quote its source."""

from collections.abc import Sequence
from functools import partial

import pydantic

from fuzzer.base.errors import RunError, UsageError
from fuzzer.bridge.task import Candidate
from fuzzer.hardening import catalogue, retrieval, state
from fuzzer.hardening.agents import Rejected, text_of
from fuzzer.hardening.pipeline import records
from fuzzer.hardening.pipeline.records import Drawn, Invariants, Job, Variant
from fuzzer.hardening.retrieval import Passage

QUERIES = {
    "canary": "canary stack_protector stack_protect stack_chk_fail stack_chk_guard smashing",
    "ibt": "endbr endbr64 notrack nocf_check cf_protection ibt fineibt",
    "fortify": "fortify FORTIFY_SOURCE object_size counted_by flex_arrays chk",
    "cfi": "cfi kcfi icall control_flow_integrity",
    "shadow-stack": "shadow_stack shadow_call_stack shstk incssp",
    "bti": "bti branch_protection branch_target_identification branch_target_enforcement",
    "pac": "pac_ret paciasp autiasp pointer_authentication sign_return_address",
}
_PASSAGES = 10
_SHORTEST_QUOTE = 20
_ANSWER = pydantic.TypeAdapter(list[Drawn])


def _read(mechanism: str, passages: Sequence[Passage], candidate: Candidate) -> list[Drawn]:
    drawn = records.parse(text_of(candidate, "invariants.json"), _ANSWER)
    if len({entry.id for entry in drawn}) < len(drawn):
        raise Rejected("Two invariants have the same id.")
    for entry in drawn:
        if not entry.id.startswith(f"{mechanism}."):
            raise Rejected(f"The id {entry.id} must begin with `{mechanism}.`")
        quote = " ".join(entry.quote.split())
        source = next((p for p in passages if quote in " ".join(p.text.split())), None)
        if passages and (source is None or len(quote) < _SHORTEST_QUOTE):
            raise Rejected(f"The quote of {entry.id} is not a sentence of the passages. Copy one exactly.")
        entry.quote, entry.cited = (quote, f"{source.path}:{source.line}") if source else ("", "")
    return drawn


def run(job: Job) -> None:
    retrieves = job.variant is not Variant.NO_RETRIEVAL
    index = retrieval.Index(retrieval.documents(job.docs) if retrieves and job.docs else [])
    if retrieves and not index.passages:
        raise UsageError(f"{job.docs}: no text in it; add .md, .txt, .rst, .texi or .html files")
    made_from = state.sha256(repr((job.mechanisms, index.passages)))
    earlier = state.sha256(repr((tuple(catalogue.as_first_released(job.mechanisms)), index.passages)))
    if records.is_current(job, Invariants, made_from, earlier):
        return
    found: list[Drawn] = []
    for mechanism in job.mechanisms:
        if mechanism not in QUERIES:
            continue  # The differential checkers rest on no document.
        passages = index.search(QUERIES[mechanism], _PASSAGES)
        if retrieves and not passages:
            job.notify(f"{mechanism}: the documents do not mention it")
            continue
        drawn = job.model.ask(
            "invariants",
            mechanism,
            ("invariants.json",),
            partial(_read, mechanism, passages),
            mechanism=mechanism,
            passages=passages,
            built_in=catalogue.MECHANISMS[mechanism].invariants,
        )
        if drawn is None:
            job.skip(mechanism)
        found += drawn or []
    if not found:
        raise RunError("no invariant was drawn; add documents on the mechanisms, or try another model")
    records.write(job, Invariants(made_from=made_from, invariants=found))
