"""Keeping ccache from giving one set of our settings an object that was compiled under another.

ccache knows nothing of our variables, lists or pass. It does hash what the preprocessor prints, so that gets
a header whose path depends on them all. Its direct mode would skip the preprocessor, and never run us; it
gives that mode up for any source that mentions the time macro.
"""

from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.cache import build_once, fingerprint

_HEADER = "/* This comment names __TIME__, so that ccache asks the preprocessor each time. */\n"


def header_for(settings: Sequence[object]) -> str:
    def build(folder: Path) -> None:
        (folder / "settings.h").write_text(_HEADER)

    return str(build_once(f"ccache-{fingerprint(settings)}", build) / "settings.h")
