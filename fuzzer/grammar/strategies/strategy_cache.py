"""Strategies kept for other targets with a similar grammar."""

import contextlib
import hashlib
from pathlib import Path

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.records import read_record, write_record
from fuzzer.grammar.rules import Grammar

_LEAST_SIMILARITY = 0.5
_OFFERED = 3


class _Kept(pydantic.BaseModel):
    literals: list[str]
    score: float
    strategy: str


def _literals(grammar: Grammar) -> set[str]:
    return {literal.hex() for literal in grammar.literals}


def similar_strategies(folder: Path, grammar: Grammar) -> list[str]:
    """The most promising few, by their score and the share of literals common to both grammars."""
    own, ranked = _literals(grammar), []
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(UsageError):  # A damaged entry is only a miss.
            kept = read_record(path, _Kept, "delete it")
            similarity = len(own & set(kept.literals)) / max(len(own | set(kept.literals)), 1)
            if similarity >= _LEAST_SIMILARITY:
                ranked.append((similarity * kept.score, kept.strategy))
    return [strategy for _, strategy in sorted(ranked, reverse=True)[:_OFFERED]]


def keep_strategy(folder: Path, grammar: Grammar, strategy: str, score: float) -> None:
    kept = _Kept(literals=sorted(_literals(grammar)), score=score, strategy=strategy)
    name = hashlib.sha256(repr((kept.literals, strategy)).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    write_record(folder / f"{name}.json", kept.model_dump())
