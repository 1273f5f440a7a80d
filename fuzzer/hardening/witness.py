"""A failure restated as patterns over text, so that a script or a compiler's test suite can check it alone.

The patterns keep to what awk, FileCheck and Tcl read alike: no backslashes, braces or named classes. Each
matches within one line, and a space in it stands for any run of blanks.
"""

import enum
import re
from dataclasses import dataclass

_INSTRUCTION = "^ [a-z]"


class Text(enum.Enum):
    ASSEMBLY = "assembly"  # What the compiler writes under -S.
    REPORT = "report"  # What the runtime prints while the program runs.
    NOTES = "notes"  # What `readelf -n` says of the program, linked as a shared library.


@dataclass(frozen=True)
class Step:
    pattern: str
    # As with FileCheck: wanted lines come in order, and an unwanted one is sought between its neighbours.
    wanted: bool = True


@dataclass(frozen=True)
class Witness:
    """What the text of a correct toolchain looks like."""

    text: Text
    steps: tuple[Step, ...]
    needs: str  # Without a line that matches this, the text shows nothing either way.
    function: str = ""  # Where the failure is, for reports.


def literal(text: str) -> str:
    """A pattern for `text`, in which a character that some reader treats as special matches any."""
    return re.sub(r"[^A-Za-z0-9_]", ".", text)


def present(pattern: str, times: int = 1) -> tuple[Step, ...]:
    return (Step(pattern),) * times


def absent(pattern: str) -> tuple[Step, ...]:
    return (Step(pattern, wanted=False),)


def next_instruction(pattern: str) -> tuple[Step, ...]:
    """Labels, directives and comments may come first."""
    return (*absent(_INSTRUCTION), *present(f"^ {pattern}"))


def in_function(name: str, *steps: Step) -> Witness:
    """The steps hold in the assembly of one function, which takes in the cold code split off from it."""
    name = name.partition(".cold")[0]
    label = f"^{literal(name)}:"
    return Witness(Text.ASSEMBLY, (Step(label), *steps, Step(f"^ [.]size {literal(name)},")), label, name)


def in_assembly(*steps: Step) -> Witness:
    return Witness(Text.ASSEMBLY, steps, "^ [.]file ")


def in_report(*steps: Step, function: str = "") -> Witness:
    end = '"kind":"end"'
    return Witness(Text.REPORT, (*steps, Step(end)), end, function)
