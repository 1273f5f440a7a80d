"""Constraints: a line `>age< distribution=uniform min=0 max=100` for each placeholder, or a dictionary."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from fuzzer.grammar.shapes import Law, Normal, Shape, Uniform
from fuzzer.grammar.source import Place, read_source, suggestion

NAME = r"[^\W\d][\w-]*"
_EXAMPLE = ">age< distribution=uniform min=0 max=100"
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_DEFAULT_DECIMALS, _MOST_DECIMALS = 6, 12
_LARGEST = 2**53

Constraints = Path | Mapping[str, Mapping[str, object]]


def read_constraints(source: Constraints) -> dict[str, tuple[Shape, Place]]:
    """By the placeholders' names."""
    return _read_file(source) if isinstance(source, Path) else _read_mapping(source)


def _read_mapping(table: Mapping[str, Mapping[str, object]]) -> dict[str, tuple[Shape, Place]]:
    found = {}
    for key, settings in table.items():
        place = Place("constraints", key=key)
        if not (isinstance(key, str) and re.fullmatch(f">{NAME}<", key)):
            raise place.error('a key must be a placeholder, such as ">age<"')
        if not isinstance(settings, Mapping):
            raise place.error(
                'must be a dictionary, such as {"distribution": "uniform", "min": 0, "max": 100}'
            )
        try:
            pairs = ((str(setting), str(value)) for setting, value in settings.items())
            found[key[1:-1]] = (_shape(key[1:-1], _by_key(pairs)), place)
        except ValueError as error:
            raise place.error(str(error)) from None
    return found


def _read_file(path: Path) -> dict[str, tuple[Shape, Place]]:
    found: dict[str, tuple[Shape, Place]] = {}
    for number, line in enumerate(read_source(path).split("\n"), 1):
        place = Place(path, number)
        if not (line := line.partition("#")[0].strip()):
            continue
        if not (match := re.fullmatch(rf">({NAME})<(.*)", line)):
            raise place.error(f"a constraint starts with its placeholder, as in `{_EXAMPLE}`")
        name = match[1]
        if name in found:
            raise place.error(f">{name}< already has a constraint on line {found[name][1].line}")
        try:
            found[name] = (_shape(name, _settings(match[2])), place)
        except ValueError as error:
            raise place.error(f">{name}<: {error}") from None
    return found


def _settings(text: str) -> dict[str, str]:
    pairs = []
    for word in re.sub(r"\s*=\s*", "=", text).split():
        key, _, value = word.partition("=")
        if not key or not value:
            raise ValueError(f"{word!r} is not KEY=VALUE; write as in `{_EXAMPLE}`")
        pairs.append((key, value))
    return _by_key(pairs)


def _by_key(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for key, value in pairs:
        if key.lower() in settings:
            raise ValueError(f"{key} is given twice")
        settings[key.lower()] = value
    return settings


def _number(key: str, text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{key}={text} is not a number; write one such as 2000 or -0.5, with no separators")
    if abs(float(text)) > _LARGEST:
        raise ValueError(f"{key}={text} is beyond 2^53, where values lose digits")
    return float(text)


def _shape(name: str, settings: dict[str, str]) -> Shape:
    distribution = settings.pop("distribution", "").lower()
    if not distribution:
        raise ValueError("no distribution; add distribution=uniform, normal or one of SciPy's")
    numbers = {key: _number(key, text) for key, text in settings.items()}
    bounds = [settings[key] for key in ("min", "max") if key in settings]
    whole = len(bounds) == 2 and all(re.fullmatch(r"[+-]?[0-9]+", text) for text in bounds)
    low, high = numbers.pop("min", -math.inf), numbers.pop("max", math.inf)
    if low > high:
        raise ValueError(f"min={settings['min']} is above max={settings['max']}; swap them")
    chosen = numbers.pop("decimals", None)
    if chosen is not None and chosen not in range(_MOST_DECIMALS + 1):
        raise ValueError(f"decimals must be a whole number from 0 to {_MOST_DECIMALS}")
    decimals = int(chosen) if chosen is not None else 0 if whole else _DEFAULT_DECIMALS

    law: Law
    if distribution == "uniform":
        _check_keys(distribution, numbers, [])
        if len(bounds) < 2:
            raise ValueError("uniform needs both min and max")
        half_step = 0.5 * 10.0**-decimals
        if low - half_step == high + half_step:
            raise ValueError("the bounds are too large for so many decimals")
        law = Uniform(low - half_step, high + half_step)
    elif distribution == "normal":
        _check_keys(distribution, numbers, ["mean", "std"])
        mean, deviation = numbers.get("mean", (low + high) / 2), numbers.get("std", (high - low) / 6)
        if not math.isfinite(mean + deviation):
            raise ValueError("normal needs min and max, or mean and std")
        if deviation <= 0:
            raise ValueError("normal needs a std above 0, or a max above min")
        law = Normal(mean, deviation)
    else:
        law, discrete = _from_scipy(distribution, numbers)
        if discrete and chosen:
            raise ValueError(f"{distribution} has whole values, so it takes no decimals")
        decimals = 0 if discrete else decimals
    for key, bound in (("min", low), ("max", high)):
        if round(bound, decimals) != bound:
            raise ValueError(f"{key}={settings[key]} has more than {decimals} decimals; round it")
    return Shape(name, distribution, law, low, high, decimals)


def _check_keys(distribution: str, given: dict[str, float], own: list[str]) -> None:
    known = [*own, "min", "max", "decimals"]
    if unknown := [key for key in given if key not in known]:
        raise ValueError(f"{distribution} has no setting {unknown[0]}; it takes {', '.join(known)}")


def _from_scipy(distribution: str, numbers: dict[str, float]) -> tuple[Law, bool]:
    from scipy import stats

    families = {
        k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous | stats.rv_discrete)
    }
    if distribution not in families:
        hint = suggestion(distribution, [*families, "normal"])
        raise ValueError(
            f"no distribution {distribution}{hint}; use uniform, normal or a name in scipy.stats"
        )
    family = families[distribution]
    discrete = isinstance(family, stats.rv_discrete)
    needed = (family.shapes or "").replace(",", " ").split()
    # Keys are read in lower case, but a few families have both `n` and `N`.
    if len({key.lower() for key in needed}) < len(needed):
        raise ValueError(f"{distribution} is not supported: its settings differ only in case")
    _check_keys(distribution, numbers, [*map(str.lower, needed), "loc", *([] if discrete else ["scale"])])
    if missing := [key for key in needed if key.lower() not in numbers]:
        raise ValueError(f"{distribution} needs {' and '.join(f'{key}=' for key in missing)}")
    if discrete and numbers.get("loc", 0) % 1:
        raise ValueError(f"{distribution} has whole values, so loc must be whole")
    parameters = [numbers.pop(key.lower()) for key in needed]
    law = family(*parameters, **numbers)
    if math.isnan(law.support()[0]):
        raise ValueError(f"these settings are outside what scipy.stats.{distribution} allows")
    return law, discrete
