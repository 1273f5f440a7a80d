"""Structured inputs. `generate` is public; every module in here is private."""

import os
from collections.abc import Sequence
from pathlib import Path

__all__ = ["generate"]


def generate(
    grammar: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    count: int,
    *,
    constraints: str | os.PathLike[str] | None = None,
    seed: int | None = None,
) -> list[bytes]:
    """`count` inputs of a grammar: a file, several, or a shipped grammar's name.

    `constraints` is the file that shapes its `>name<` placeholders. A fault in a file raises ValueError.
    """
    from fuzzer.base.errors import UsageError
    from fuzzer.grammar.batch import Recipe, draw
    from fuzzer.grammar.load import load

    if count < 0:
        raise ValueError(f"count is {count}; it must be 0 or more")
    paths = [grammar] if isinstance(grammar, str | os.PathLike) else grammar
    try:
        loaded = load([Path(path) for path in paths], Path(constraints) if constraints else None)
        return draw(loaded, Recipe(count, seed)).inputs
    except UsageError as error:
        raise ValueError(str(error)) from None
