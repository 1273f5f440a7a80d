"""Structured inputs. `generate` and `shaped_values` are public; every module in here is private."""

import contextlib
import numbers
import os
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError

__all__ = ["generate", "shaped_values"]

_Path = str | os.PathLike[str]
_Rules = Mapping[str, Sequence[str | bytes | Sequence[str | bytes]]]
_Constraints = Mapping[str, Mapping[str, object]]


def generate(
    grammar: _Path | Sequence[_Path] | _Rules,
    count: int,
    *,
    constraints: _Path | _Constraints | None = None,
    seed: int | None = None,
    plot: _Path | None = None,
) -> list[bytes]:
    """`count` inputs of a grammar: a dictionary of rules, a file, several, or a shipped grammar's name.

    `constraints` shapes its `>name<` placeholders, and is a dictionary or a file. `plot` is a .png, .svg or
    .pdf file for their histograms. A fault raises ValueError, and what is ignored gives a UserWarning.
    """
    from fuzzer.grammar import plot as plotting
    from fuzzer.grammar.batch import Recipe, draw
    from fuzzer.grammar.load import load

    paths = [grammar] if isinstance(grammar, str | os.PathLike) else grammar
    source = paths if isinstance(paths, Mapping) else [Path(path) for path in paths]
    with _checked(count, plot):
        loaded = load(source, _constraints(constraints) if constraints else None)
        batch = draw(loaded, Recipe(count, seed))
        if plot is not None:
            plotting.plot(loaded.shapes, batch.samples, Path(plot))
    for warning in batch.warnings:
        warnings.warn(warning, stacklevel=2)
    return batch.inputs


def shaped_values(
    constraints: _Path | _Constraints, count: int, *, seed: int | None = None, plot: _Path | None = None
) -> dict[str, list[float]]:
    """`count` values for each placeholder, by its `>name<`, with no grammar. Whole values are of type int.

    The arguments are those of `generate`.
    """
    from fuzzer.grammar import plot as plotting
    from fuzzer.grammar.constraints import read_constraints

    rng = random.Random(seed)
    with _checked(count, plot):
        shapes = [shape for shape, _ in read_constraints(_constraints(constraints)).values()]
        samples = {shape.name: shape.sample(count, rng) for shape in shapes}
        if plot is not None:
            plotting.plot(shapes, samples, Path(plot))
    return {f">{s.name}<": [value if s.decimals else int(value) for value in samples[s.name]] for s in shapes}


def _constraints(given: _Path | _Constraints) -> Path | _Constraints:
    return given if isinstance(given, Mapping) else Path(given)


@contextlib.contextmanager
def _checked(count: int, plot: _Path | None) -> Iterator[None]:
    """Checks the arguments that both functions take, and turns our errors into ValueError."""
    from fuzzer.grammar.plot import check_plot

    if count < 0 or not isinstance(count, numbers.Integral):
        raise ValueError(f"count is {count}; it must be a whole number, 0 or more")
    try:
        if plot is not None:
            check_plot(Path(plot), "plot")
        yield
    except UsageError as error:
        raise ValueError(str(error)) from None
