"""Text for the terminal."""

from collections.abc import Callable, Sequence

Notify = Callable[[str], None]  # tells the user something in passing


def printable(text: str, keep: str = "") -> str:
    """`text` with every control character outside `keep` written as an escape, so that it stays inert."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    whole = int(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """`rows` in left-aligned columns, made printable."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
