"""What a checker may conclude."""

import enum
from dataclasses import dataclass

from fuzzer.hardening.witness import Witness


class Outcome(enum.Enum):
    PASS = "pass"
    FAIL = "fail"
    NOT_APPLICABLE = "not applicable"
    ERROR = "error"


class Standing(enum.Enum):
    """What a failure means for the toolchain. Only a defect is an alarm."""

    DEFECT = "defect"
    DOCUMENTED = "documented"
    UNPROMISED = "not promised"
    DIFFERS = "differs"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    evidence: str = ""
    standing: Standing | None = None
    witness: Witness | None = None  # How to see a failure without the checker.

    @property
    def label(self) -> str:
        """One word for tables: the standing of a failure, else the outcome."""
        return self.standing.value if self.standing else self.outcome.value

    def to_json(self) -> dict[str, str | None]:
        standing = self.standing.value if self.standing else None
        return {"outcome": self.outcome.value, "standing": standing, "evidence": self.evidence}


# Worst first: a cell of the report shows the worst label that it has seen.
LABELS = ("defect", "differs", "not promised", "documented", "pass", "error", "not applicable")


def passed(evidence: str) -> Verdict:
    return Verdict(Outcome.PASS, evidence)


def defect(evidence: str, witness: Witness | None = None) -> Verdict:
    return Verdict(Outcome.FAIL, evidence, Standing.DEFECT, witness)


def documented(evidence: str, where: str, witness: Witness | None = None) -> Verdict:
    return Verdict(Outcome.FAIL, f"{evidence}\nDocumented: {where}", Standing.DOCUMENTED, witness)


def unpromised(evidence: str, why: str, witness: Witness | None = None) -> Verdict:
    return Verdict(Outcome.FAIL, f"{evidence}\nNot promised: {why}", Standing.UNPROMISED, witness)


def differs(evidence: str, witness: Witness | None = None) -> Verdict:
    return Verdict(Outcome.FAIL, evidence, Standing.DIFFERS, witness)


def not_applicable(why: str) -> Verdict:
    return Verdict(Outcome.NOT_APPLICABLE, why)


def error(why: str) -> Verdict:
    return Verdict(Outcome.ERROR, why)


def worst(verdicts: list[Verdict], otherwise: str) -> Verdict:
    """The verdict that stands for several places in one program; with no place, not applicable."""
    return min(verdicts, key=lambda verdict: LABELS.index(verdict.label), default=not_applicable(otherwise))
