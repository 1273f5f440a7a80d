"""The plugin ABI as Python sees it. include/frontier_mutator.h defines it."""

import enum
from dataclasses import dataclass
from pathlib import Path

_HERE = Path(__file__).resolve().parent
HEADER = _HERE / "include" / "frontier_mutator.h"
RUST_MODULE = _HERE / "include" / "frontier.rs"
EXAMPLES = _HERE / "examples"


class OperandKind(enum.IntEnum):
    INTEGER = 0
    FLOAT = 1
    MEMORY = 2


@dataclass(frozen=True)
class Operands:
    """The two sides of one comparison. Integers and floats are little-endian bytes of their own width."""

    left: bytes
    right: bytes
    kind: OperandKind = OperandKind.INTEGER


def guide() -> str:
    """All that the author of a mutator must know, as Markdown without headings."""
    parts = [(_HERE / "guide.md").read_text()]
    for language, name in (("C", "checksum.c"), ("Rust", "checksum.rs")):
        parts.append(f"In {language}:\n\n```{language.lower()}\n{(EXAMPLES / name).read_text()}```\n")
    return "\n".join(parts)
