"""What a batch of inputs did, in the terms that go back to the model."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence

import pydantic

from fuzzer.grammar.matcher import Matcher
from fuzzer.grammar.rules import Grammar
from fuzzer.grammar.strategies.checks import Drawn
from fuzzer.grammar.strategies.verdicts import Run, Status

ACCEPTANCE_AIM = (0.4, 0.7)
_EXAMPLE_BYTES = 120
_READ_BYTES = 4096
_RULES_WORTH, _BUG_WORTH = 10, 5  # in kinds of diagnostic
_EDGE_WORTH = 0.1


class Tally(pydantic.BaseModel):
    count: int
    message: str
    example: str  # the shortest input, as a Python literal


class Share(pydantic.BaseModel):
    count: int
    accepted: int


class Summary(pydantic.BaseModel):
    inputs: int
    acceptance: float
    statuses: dict[Status, int]
    mix: dict[str, Share]
    diagnostics: dict[str, Tally]
    failures: dict[str, Tally]  # crashes and hangs, by cause
    harness_errors: list[str]
    lengths: tuple[int, int, int]  # least, median, most
    depths: tuple[int, int]  # median, most
    grammatical: int
    hostile_bytes: int  # inputs that hold a control character or are not UTF-8
    rules: int
    missing_rules: list[str]
    score: float
    leaks: dict[str, Tally] = {}  # by the place of the allocation
    edges: int | None = None  # only for a harness, which has no aim for acceptance


def _has_hostile_bytes(data: bytes) -> bool:
    try:
        return any(c < " " and c not in "\t\r\n" for c in data.decode())
    except UnicodeDecodeError:
        return True


def _tally(groups: dict[str, list[tuple[bytes, Run]]]) -> dict[str, Tally]:
    tallies = {}
    for key, members in sorted(groups.items(), key=lambda group: -len(group[1])):
        data, run = min(members, key=lambda member: len(member[0]))
        example = repr(data[:_EXAMPLE_BYTES]) + ("..." if len(data) > _EXAMPLE_BYTES else "")
        tallies[key] = Tally(count=len(members), message=run.message, example=example)
    return tallies


def _score(acceptance: float, diagnostics: int, rule_share: float, failures: int, edges: int | None) -> float:
    """Variety, discounted by how far acceptance is from its aim. For a harness, edges count instead."""
    low, high = ACCEPTANCE_AIM
    aim = min(acceptance / low, 1, (1 - acceptance) / (1 - high)) if edges is None else 1
    variety = diagnostics + _RULES_WORTH * rule_share + _EDGE_WORTH * (edges or 0)
    return round((0.25 + 0.75 * aim) * variety + _BUG_WORTH * failures, 2)


def summarise(
    grammar: Grammar, drawn: Sequence[Drawn], runs: Sequence[Run], edges: int | None = None
) -> Summary:
    leaks: dict[str, list[tuple[bytes, Run]]] = {}
    diagnostics: dict[str, list[tuple[bytes, Run]]] = {}
    failures: dict[str, list[tuple[bytes, Run]]] = {}
    mix: dict[str, Share] = {}
    for one, run in zip(drawn, runs, strict=True):
        share = mix.setdefault(one.kind, Share(count=0, accepted=0))
        share.count += 1
        share.accepted += run.accepted
        for bug, title in run.leaks:
            leaks.setdefault(bug, []).append((one.data, dataclasses.replace(run, message=title)))
        if run.bug:
            failures.setdefault(run.bug, []).append((one.data, run))
        elif run.diagnostic:
            diagnostics.setdefault(run.diagnostic, []).append((one.data, run))
    matcher = Matcher(grammar)
    readings = [matcher.read(one.data[:_READ_BYTES]) for one in drawn]
    seen = {number for reading in readings for number, *_ in reading.spans}
    missing = [grammar.rules[number].name for number in grammar.named if number not in seen]
    depths = [max((depth + 1 for *_, depth in reading.spans), default=0) for reading in readings]
    lengths = [len(one.data) for one in drawn]
    acceptance = sum(run.accepted for run in runs) / len(runs)
    return Summary(
        inputs=len(drawn),
        acceptance=acceptance,
        statuses=dict(collections.Counter(run.status for run in runs).most_common()),
        mix=dict(sorted(mix.items(), reverse=True)),
        diagnostics=_tally(diagnostics),
        failures=_tally(failures),
        harness_errors=sorted({run.message for run in runs if run.status is Status.HARNESS_ERROR})[:5],
        lengths=(min(lengths), statistics.median_low(lengths), max(lengths)),
        depths=(statistics.median_low(depths), max(depths)),
        grammatical=sum(reading.whole for reading in readings),
        hostile_bytes=sum(_has_hostile_bytes(one.data) for one in drawn),
        rules=len(grammar.named),
        missing_rules=missing,
        score=_score(
            acceptance, len(diagnostics), 1 - len(missing) / len(grammar.named), len(failures), edges
        ),
        leaks=_tally(leaks),
        edges=edges,
    )
