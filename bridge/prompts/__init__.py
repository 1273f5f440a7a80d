"""Rendering prompts, which are Jinja2 files. Those that every task shares are in this folder."""

import functools
import re
from pathlib import Path

import jinja2


def fence(text: object, language: str = "") -> str:
    """`text` in a code fence longer than any run of backticks inside it. Use it at the start of a line."""
    body = text.decode(errors="backslashreplace") if isinstance(text, bytes) else str(text)
    # Keeps escape sequences away from the terminal of whoever reads request.md.
    body = "".join(
        c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in body.replace("\r\n", "\n")
    )
    marks = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    label = re.sub(r"[^\w+.-]", "", language)
    return "\n".join((marks + label, body.removesuffix("\n"), marks))


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["fence"] = fence
    return environment


def render(name: str, beside: str | Path = __file__, /, **values: object) -> str:
    """Fill in NAME.md.j2, from the folder of the module `beside`. A task passes its own `__file__`."""
    return _environment(Path(beside).parent).get_template(f"{name}.md.j2").render(values)
