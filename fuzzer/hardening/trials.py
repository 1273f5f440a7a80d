"""Repeating a run with other seeds, and comparing the variants that were repeated."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.text import Notify, table_lines
from fuzzer.hardening import state
from fuzzer.hardening.loop import Settings
from fuzzer.hardening.state import State

FILE = "trials.json"


@dataclass(frozen=True)
class Trial:
    folder: str  # Relative to the output folder.
    seed: int
    programs: int
    seconds: float
    features: int
    defects: dict[str, int]  # For each INVARIANT@TOOLCHAIN, the number of the program that showed it.


class Trials(state.Stored):
    seed: int  # Of the first trial. Trials of one number share a seed, whatever their variant.
    limits: str
    finished: dict[str, list[Trial]] = pydantic.Field(default_factory=dict)


# Given a variant, the trial's number from 1, and the settings with that trial's seed: runs it.
Runner = Callable[[str, int, Settings], Path]


def _open(settings: Settings) -> Trials:
    path = settings.out / FILE
    chosen = (
        settings.limit_s,
        settings.max_programs,
        settings.budget,
        settings.invariants,
        settings.toolchains,
    )
    limits = state.sha256(repr(chosen))
    if not path.exists():
        return Trials(
            seed=Random().randrange(1 << 32) if settings.seed is None else settings.seed, limits=limits
        )
    stored = state.load(path, Trials)
    if stored.limits != limits or settings.seed not in (None, stored.seed):
        raise UsageError(
            f"{settings.out}: its trials had other limits, invariants, toolchains or seeds, "
            "so they would not compare; choose a new folder with -o"
        )
    return stored


def remaining(settings: Settings) -> Settings:
    """What is left of a trial that was stopped, so that it gets no more in all than the others."""
    path = settings.out / state.STATE_FILE
    if not path.exists():
        return settings
    done = state.load(path, State)
    if settings.limit_s is None and settings.max_programs is None:
        return replace(settings, max_programs=0) if done.sweeps else settings
    return replace(
        settings,
        limit_s=settings.limit_s and max(0, settings.limit_s - done.seconds),
        max_programs=settings.max_programs and max(0, settings.max_programs - done.programs),
    )


def run(
    settings: Settings, variants: Sequence[str], count: int, runner: Runner, notify: Notify
) -> dict[str, list[Trial]]:
    """The variants take turns, so that a busy hour falls on all alike. A finished trial is kept."""
    stored = _open(settings)
    state.save(settings.out / FILE, stored)
    for number in range(1, count + 1):
        for variant in variants:
            if len(finished := stored.finished.setdefault(variant, [])) >= number:
                continue
            notify(f"trial {number} of {count}: {variant}")
            folder = runner(variant, number, replace(settings, seed=stored.seed + number - 1))
            result = state.load(folder / state.STATE_FILE, State)
            finished.append(
                Trial(
                    str(folder.relative_to(settings.out)),
                    result.seed,
                    result.programs,
                    result.seconds,
                    sum(map(len, result.features.values())),
                    {f"{found.invariant}@{found.toolchain}": found.program for found in result.defects()},
                )
            )
            state.save(settings.out / FILE, stored)
    return {variant: stored.finished[variant][:count] for variant in variants}


_MEASURES: dict[str, Callable[[Trial], float]] = {
    "defects": lambda trial: len(trial.defects),
    "features": lambda trial: trial.features,
    "programs": lambda trial: trial.programs,
}


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float
    p: float | None  # Of the two-sided Mann-Whitney test against the first variant.

    def __str__(self) -> str:
        return f"{self.median:g} ({self.least:g} to {self.most:g})" + (f", p={self.p:.2g}" if self.p else "")


def _spread(values: list[float], baseline: list[float] | None) -> Spread:
    p = None
    if baseline and len(set(values + baseline)) == 1:
        p = 1.0
    elif baseline:
        from scipy.stats import mannwhitneyu

        p = float(mannwhitneyu(values, baseline).pvalue)
    return Spread(statistics.median(values), min(values), max(values), p)


def _spreads(results: Mapping[str, list[Trial]], variant: str) -> dict[str, Spread]:
    first = next(iter(results))
    return {
        name: _spread(
            list(map(measure, results[variant])),
            None if variant == first else list(map(measure, results[first])),
        )
        for name, measure in _MEASURES.items()
    }


def as_json(results: Mapping[str, list[Trial]]) -> dict[str, object]:
    return {
        variant: {name: asdict(spread) for name, spread in _spreads(results, variant).items()}
        | {"trials": list(map(asdict, trials))}
        for variant, trials in results.items()
    }


def table(results: Mapping[str, list[Trial]]) -> str:
    """A column for each variant: medians and ranges, then how often and how soon each defect was met."""
    spreads = [_spreads(results, variant) for variant in results]
    rows = [["", *results], *([name, *(str(spread[name]) for spread in spreads)] for name in _MEASURES)]
    for defect in sorted({name for trials in results.values() for trial in trials for name in trial.defects}):
        rows.append([defect])
        for trials in results.values():
            met = [trial.defects[defect] for trial in trials if defect in trial.defects]
            when = f", at program {statistics.median(met):g}" if met else ""
            rows[-1].append(f"{len(met)} of {len(trials)}{when}")
    return "\n".join(table_lines(rows))
