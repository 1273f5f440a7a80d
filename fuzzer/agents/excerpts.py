"""Inputs and code, as requests show them."""

from collections.abc import Collection, Sequence

from fuzzer.agents.diagnosis import Function
from fuzzer.agents.symbols import demangled

_ROW, _ROWS, _FIRST_ROWS = 16, 14, 2
_NAME_CHARACTERS = 160


def hex_dump(data: bytes, hot: Collection[int] = ()) -> str:
    """The start of `data`, and the rows around the offsets `hot`."""
    count = -(-len(data) // _ROW)
    near = [at // _ROW + step for step in (0, -1, 1) for at in sorted(hot)]
    wanted = dict.fromkeys(row for row in (*range(_FIRST_ROWS), *near, *range(_ROWS)) if 0 <= row < count)
    lines, previous = [], -1
    for number in sorted(list(wanted)[:_ROWS]):
        row = data[number * _ROW :][:_ROW]
        text = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines += ["..."] * (number > previous + 1) + [f"{number * _ROW:06x}  {row.hex(' '):<47}  {text}"]
        previous = number
    return "\n".join(lines + ["..."] * (previous < count - 1))


def function_lines(functions: Sequence[Function]) -> list[str]:
    return [
        f"{one.instructions:6}  {name[:_NAME_CHARACTERS]}"
        + (f"  {one.place}" if one.place else "")
        + (
            f"  (behind {one.blocked_at.file.rpartition('/')[2]}:{one.blocked_at.line})"
            if one.blocked_at
            else ""
        )
        for one, name in zip(functions, demangled([one.name for one in functions]), strict=True)
    ]
