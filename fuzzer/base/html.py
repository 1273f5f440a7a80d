"""Rendering the self-contained HTML pages of every kind of report."""

from pathlib import Path

import jinja2

from fuzzer.base.text import printable
from fuzzer.base.version import __version__

_SHARED_TEMPLATES = Path(__file__).with_name("templates")


def _visible(value: object) -> object:
    # Escaping leaves control characters, direction overrides and lone surrogates in place.
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return printable(value, keep="\n\t")
    return value


def render_page(template_dir: Path, name: str, /, **values: object) -> str:
    """The template `name` from `template_dir`, which may extend `base.html.j2`. Every value stays text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template_dir, _SHARED_TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["version"] = __version__
    return environment.get_template(name).render(values)
