"""A batch of inputs from a grammar: random, uniform by length, or first covering every alternative."""

import collections
import os
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.grammar.generator import Generator
from fuzzer.grammar.rules import Choice, Grammar, Kind, Part, Rule
from fuzzer.grammar.shapes import Slot, fill
from fuzzer.grammar.tokens.generator import TokenGenerator, generator_for

DEFAULT_DEPTH = 60
DEFAULT_LENGTH, DEFAULT_UNIFORM_LENGTH = 4096, 256
_UNIFORM_TRIES = 200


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
    warnings: list[str]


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
    generator = generator_for(grammar, rng)
    drafts: list[list[bytes]] = []
    choices = [(n, index) for n in grammar.reachable for index in range(len(grammar.rules[n].alternatives))]

    for parts, taken in _routes(grammar, depth) if recipe.cover else ():
        wanted = len(drafts) < recipe.count and taken[-1] not in generator.used
        if wanted and (pieces := generator.derive(parts, 4, max_length)) is not None:
            generator.used.update(taken)
            drafts.append(pieces)
    more = (_uniform if recipe.uniform else _random)(grammar, generator, rng, depth, max_length)
    has_slots = bool(grammar.shapes)
    while len(drafts) < recipe.count:
        if (pieces := next(more)) is None:
            raise UsageError(f"--max-length {max_length}: no input fits with the spaces that part its tokens")
        drafts.append(pieces if has_slots else [b"".join(pieces)])

    # Values are drawn last, when their number is known, so that they can be stratified as a whole.
    counts = collections.Counter(one.shape for pieces in drafts for one in pieces if isinstance(one, Slot))
    samples = {shape.name: shape.sample(count, rng) for shape, count in counts.items()}
    values = {name: iter(sample) for name, sample in samples.items()}
    inputs = [fill(pieces, values) for pieces in drafts]

    missed = [(grammar.rules[n], index) for n, index in choices if (n, index) not in generator.used]
    uncovered = [f"{rule.place}: alternative {index + 1} of {_title(rule)}" for rule, index in missed]
    warnings = list(grammar.warnings)
    if isinstance(generator, TokenGenerator) and generator.mislexed:
        warnings.append(
            f"{generator.mislexed} of {len(inputs)} inputs do not lex back to the tokens that were meant"
        )
    return Batch(inputs, samples, len(choices), uncovered if recipe.cover else [], warnings)


def _title(rule: Rule) -> str:
    return rule.name or (f"token {rule.token}" if rule.token else "a group")


def _random(
    grammar: Grammar, generator: Generator | TokenGenerator, rng: random.Random, depth: int, max_length: int
) -> Iterator[list[bytes] | None]:
    while True:
        yield generator.derive([(grammar.start, depth)], generator.fuel(max_length), max_length)


def _uniform(
    grammar: Grammar, generator: Generator | TokenGenerator, rng: random.Random, depth: int, max_length: int
) -> Iterator[list[bytes] | None]:
    from fuzzer.grammar.uniform import UniformSampler

    sampler = UniformSampler(grammar, rng, max_length)
    while True:
        if isinstance(generator, Generator):
            yield sampler.draw()
        else:
            tries = (generator.write(sampler.draw_tokens(depth), max_length) for _ in range(_UNIFORM_TRIES))
            yield next((pieces for pieces in tries if pieces is not None), None)


def _routes(grammar: Grammar, max_depth: int) -> Iterator[tuple[list[Part], list[Choice]]]:
    """For each alternative, by breadth: a partial derivation that takes it, and the choices on the way."""
    routes: list[tuple[int, int, list[Part], list[Part], list[Choice]]] = [
        (grammar.start, max_depth, [], [], [])
    ]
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
