"""A batch of inputs from a grammar: random, uniform by length, or first covering every alternative."""

import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.grammar.generator import Generator
from fuzzer.grammar.rules import Grammar, Item, Kind

DEFAULT_DEPTH = 60
DEFAULT_LENGTH, DEFAULT_UNIFORM_LENGTH = 4096, 256
_BYTES_PER_FUEL, _LEAST_FUEL = 32, 24

_Parts = list[tuple[Item, int]]
_Choice = tuple[int, int]  # a rule, and one of its alternatives


@dataclass(frozen=True)
class Recipe:
    count: int
    seed: int | None = None
    max_depth: int | None = None  # None: the default, or more if the grammar needs it
    max_length: int | None = None
    uniform: bool = False
    cover: bool = False


@dataclass(frozen=True)
class Batch:
    inputs: list[bytes]
    samples: dict[str, list[float]]  # each placeholder's values
    alternatives: int
    uncovered: list[str]  # only under `cover`


def ample_depth(grammar: Grammar) -> int:
    return DEFAULT_DEPTH + grammar.least_depth


def draw(grammar: Grammar, recipe: Recipe) -> Batch:
    depth = recipe.max_depth or ample_depth(grammar)
    if depth < grammar.least_depth:
        raise UsageError(f"--max-depth {depth}: the grammar needs at least {grammar.least_depth}")
    least = int(grammar.shortest(depth)[grammar.start])
    max_length = recipe.max_length or max(DEFAULT_UNIFORM_LENGTH if recipe.uniform else DEFAULT_LENGTH, least)
    if max_length < least:
        raise UsageError(f"--max-length {max_length}: the shortest input has {least} bytes")
    rng = random.Random(recipe.seed)
    generator = Generator(grammar, rng)
    samples: dict[str, list[float]] = {}
    generator.samples = samples
    inputs: list[bytes] = []
    choices = [(n, index) for n in grammar.reachable for index in range(len(grammar.rules[n].alternatives))]

    for parts, taken in _routes(grammar, depth) if recipe.cover else ():
        wanted = len(inputs) < recipe.count and taken[-1] not in generator.used
        if wanted and (data := generator.derive(parts, 4, max_length)) is not None:
            generator.used.update(taken)
            inputs.append(data)
    if recipe.uniform:
        from fuzzer.grammar.uniform import UniformSampler

        sampler = UniformSampler(grammar, generator, rng, max_length)
        inputs += [sampler.draw() for _ in range(recipe.count - len(inputs))]
    most_fuel = max(max_length / _BYTES_PER_FUEL, _LEAST_FUEL)
    while len(inputs) < recipe.count:
        data = generator.derive([(grammar.start, depth)], rng.random() * most_fuel, max_length)
        assert data is not None
        inputs.append(data)

    missed = [(grammar.rules[n], index) for n, index in choices if (n, index) not in generator.used]
    uncovered = [
        f"{rule.place}: alternative {index + 1} of {rule.name or 'a group'}" for rule, index in missed
    ]
    return Batch(inputs, samples, len(choices), uncovered if recipe.cover else [])


def _routes(grammar: Grammar, max_depth: int) -> Iterator[tuple[_Parts, list[_Choice]]]:
    """For each alternative, by breadth: a partial derivation that takes it, and the choices on the way."""
    routes: list[tuple[int, int, _Parts, _Parts, list[_Choice]]] = [(grammar.start, max_depth, [], [], [])]
    seen = {grammar.start}
    for number, depth, before, after, taken in routes:
        rule = grammar.rules[number]
        for index, items in enumerate(rule.alternatives if depth > 0 else ()):
            again = rule.kind is Kind.REPEAT  # A repeat's next turn is on the same level.
            parts = [(item, depth if again and item == number else depth - 1) for item in items]
            yield [*before, *parts, *after] or [(b"", 0)], [*taken, (number, index)]
            for at, item in enumerate(items):
                if isinstance(item, int) and item not in seen:
                    seen.add(item)
                    way = [*taken, (number, index)]
                    routes.append((item, depth - 1, before + parts[:at], parts[at + 1 :] + after, way))


def save(inputs: Sequence[bytes], folder: Path, extension: str = "") -> None:
    """Numbered files, after any that an earlier batch left."""
    folder.mkdir(parents=True, exist_ok=True)
    stems = (name.partition(".")[0] for name in os.listdir(folder))
    first = 1 + max((int(stem) for stem in stems if stem.isdecimal()), default=0)
    suffix = f".{extension.lstrip('.')}" if extension else ""
    for number, data in enumerate(inputs, first):
        with open(f"{folder}/{number:06}{suffix}", "xb") as file:
            file.write(data)
