"""Switching one technique off, so that the benchmark can show what it is worth. Not a public setting."""

import enum
import functools
import os

from fuzzer.base.errors import UsageError

_VARIABLE = "FUZZER_WITHOUT"


class Technique(enum.StrEnum):
    SETTLING = "settling"
    FRONTIER = "frontier"
    DESCENT = "descent"
    ENCODINGS = "encodings"
    CHECKSUMS = "checksums"
    BANDITS = "bandits"
    PADDING = "padding"
    EDGES_FIRST = "edges-first"
    FAULT_DISTANCES = "fault-distances"
    STRETCH = "stretch"
    FAULT_CHARGES = "fault-charges"
    LEAST_SHARES = "least-shares"


@functools.cache
def is_on(technique: Technique) -> bool:
    named = os.environ.get(_VARIABLE, "").replace(",", " ").split()
    if unknown := set(named).difference(Technique):
        raise UsageError(f"{_VARIABLE}: {min(unknown)} is none of {', '.join(Technique)}")
    return technique not in named
