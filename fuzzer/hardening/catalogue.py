"""Every built-in invariant, and which of them a build calls for."""

import difflib
from collections.abc import Iterable, Sequence

from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.hardening import toolchains
from fuzzer.hardening.checkers import Invariant, Mechanism
from fuzzer.hardening.checkers.bti import BTI
from fuzzer.hardening.checkers.canary import CANARY
from fuzzer.hardening.checkers.cfi import CFI
from fuzzer.hardening.checkers.differential import DIFFERENTIAL
from fuzzer.hardening.checkers.fortify import FORTIFY
from fuzzer.hardening.checkers.ibt import IBT
from fuzzer.hardening.checkers.pac import PAC
from fuzzer.hardening.checkers.shadow_stack import SHADOW_STACK
from fuzzer.hardening.toolchains import Toolchain

MECHANISMS = {
    mechanism.name: mechanism
    for mechanism in (CANARY, IBT, FORTIFY, CFI, SHADOW_STACK, BTI, PAC, DIFFERENTIAL)
}
INVARIANTS = {entry.id: entry for mechanism in MECHANISMS.values() for entry in mechanism.invariants}
# The default choice of an older folder lacks these. They come last, so its place in the sweep still holds.
_ADDED_LATER = (BTI.name, PAC.name, DIFFERENTIAL.name)


def as_first_released(names: Iterable[str]) -> list[str]:
    """Those of these mechanisms or invariants that the first release had."""
    return [name for name in names if name.partition(".")[0] not in _ADDED_LATER]


def select(names: Sequence[str]) -> list[Invariant]:
    """The invariants of the named mechanisms, and those named themselves; with no name, all."""
    for name in names:
        if name not in MECHANISMS and name not in INVARIANTS:
            near = difflib.get_close_matches(name.lower(), [*MECHANISMS, *INVARIANTS], 1)
            hint = f"try {near[0]}" if near else f"choose from {', '.join(MECHANISMS)}"
            raise UsageError(f"{name}: no such mechanism or invariant; {hint}")
    return [i for i in INVARIANTS.values() if not names or i.id in names or i.mechanism in names]


def is_requested(mechanism: Mechanism, flags: Sequence[str]) -> bool:
    return any(flag.startswith(mechanism.prefixes) for flag in flags)


def ways_to_enable(mechanism: Mechanism, toolchain: Toolchain, sandbox: Sandbox) -> list[tuple[str, ...]]:
    """The flag sets with which this toolchain offers the mechanism, best first."""
    isa = toolchains.identify(toolchain, sandbox).isa
    if not any(not entry.isas or isa in entry.isas for entry in mechanism.invariants):
        return []
    return [flags for flags in mechanism.flag_sets if toolchains.accepts(toolchain, flags, sandbox)]


def describe(invariant: Invariant) -> dict[str, object]:
    return {
        "id": invariant.id,
        "mechanism": invariant.mechanism,
        "statement": invariant.statement,
        "isas": list(invariant.isas),
        "method": invariant.method.value,
    }
