"""Strategies kept for other targets with a similar grammar."""

import contextlib
import hashlib
from pathlib import Path
from typing import Literal

import pydantic

from fuzzer.base.files import write_atomic
from fuzzer.grammar.rules import Grammar

_LEAST_SIMILARITY = 0.5
_OFFERED = 3


class _Kept(pydantic.BaseModel):
    format: Literal[1] = 1
    literals: list[str]
    score: float
    strategy: str


def _literals(grammar: Grammar) -> set[str]:
    return {literal.hex() for literal in grammar.literals}


def similar_strategies(folder: Path, grammar: Grammar) -> list[str]:
    """The most promising few, by their score and the share of literals common to both grammars."""
    own, ranked = _literals(grammar), []
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(OSError, pydantic.ValidationError):  # A damaged entry is only a miss.
            kept = _Kept.model_validate_json(path.read_bytes())
            similarity = len(own & set(kept.literals)) / max(len(own | set(kept.literals)), 1)
            if similarity >= _LEAST_SIMILARITY:
                ranked.append((similarity * kept.score, kept.strategy))
    return [strategy for _, strategy in sorted(ranked, reverse=True)[:_OFFERED]]


def keep_strategy(folder: Path, grammar: Grammar, strategy: str, score: float) -> None:
    kept = _Kept(literals=sorted(_literals(grammar)), score=score, strategy=strategy)
    name = hashlib.sha256(repr((kept.literals, strategy)).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(folder / f"{name}.json", kept.model_dump_json())
