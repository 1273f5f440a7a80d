"""One module for each mechanism. Each lists its invariants with `Mechanism.invariant`."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field

from fuzzer.hardening.build import Build
from fuzzer.hardening.verdicts import Verdict

Checker = Callable[[Build], Verdict]


class Method(enum.Enum):
    STATIC = "static"
    RUN = "run"


@dataclass(frozen=True)
class Invariant:
    id: str
    mechanism: str
    statement: str
    isas: tuple[str, ...]  # Empty: any.
    method: Method
    check: Checker


@dataclass(frozen=True)
class Mechanism:
    name: str
    # The ways to turn it on, best first; a toolchain is tested with those that it accepts.
    flag_sets: tuple[tuple[str, ...], ...]
    # Flags that begin so ask for this mechanism.
    prefixes: tuple[str, ...]
    isas: tuple[str, ...] = ()
    invariants: list[Invariant] = field(default_factory=list)

    def invariant(
        self, name: str, method: Method, statement: str, isas: tuple[str, ...] = ()
    ) -> Callable[[Checker], Checker]:
        def register(check: Checker) -> Checker:
            entry = Invariant(f"{self.name}.{name}", self.name, statement, isas or self.isas, method, check)
            self.invariants.append(entry)
            return check

        return register
