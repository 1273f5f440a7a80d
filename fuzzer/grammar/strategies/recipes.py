"""The shipped parsers: each one's grammar, and its sanitizer build, made once."""

import dataclasses
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.cache import build_once, fingerprint
from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.resources import shipped
from fuzzer.base.text import Notify
from fuzzer.compiler.toolchain import find_clang
from fuzzer.grammar.load import load
from fuzzer.grammar.rules import Grammar
from fuzzer.target.command import Target

DEFAULT_RECIPE = "mxml"
GRAMMARS = {
    **dict.fromkeys(("mxml", "libxml2", "expat", "tinyxml2"), "xml"),
    "cjson": "json",
    "http": "http",
    "dns": "dns",
    "smtp": "smtp",
}
_FLAGS = ("-O1", "-gline-tables-only", "-fsanitize=address,undefined", "-fno-omit-frame-pointer")
# These recipes' own programs do not exit with a verdict, so targets/verdict/NAME.c is linked in their place.
_LIBRARIES = {"libxml2": ("-Iinclude", ".libs/libxml2.a"), "cjson": ("-I.", "build/libcjson.a")}


def recipe_sources(name: str) -> list[bytes]:
    """All that a build depends on. A recipe's subfolders, such as its recordings, are no part of it."""
    folders = (Path(shipped("targets"), part) for part in (name, "common", "verdict"))
    return [path.read_bytes() for folder in folders for path in sorted(folder.iterdir()) if path.is_file()]


def build_recipe(name: str, notify: Notify) -> Path:
    """The program that gives a verdict on the file that it is given."""
    clang, targets = find_clang(), Path(shipped("targets"))

    def build(folder: Path) -> None:
        notify(f"building {name} with sanitizers, once, in {folder}")
        flags = {"CFLAGS": " ".join(_FLAGS), "LDFLAGS": "", "LIB_FUZZING_ENGINE": "-fsanitize=fuzzer"}
        _run(["bash", targets / "build", name, folder], folder.parent, flags | {"CC": clang})
        if name in _LIBRARIES:
            own = (targets / "verdict" / f"{name}.c", targets / "common" / "main.c", "-DVERDICT_PROGRAM")
            _run([clang, *_FLAGS, *own, *_LIBRARIES[name], "-lm", "-o", "../program"], folder / "src", {})

    return build_once(f"parsers/{name}-{fingerprint(clang, _FLAGS, recipe_sources(name))}", build) / "program"


def choose_parser(
    target: Target, recipe: str | None, grammar_files: Sequence[Path], start: str | None, notify: Notify
) -> tuple[str, Target, Grammar]:
    """The title, command and grammar of the user's own parser, or else of a shipped one, which is built."""
    name = recipe or DEFAULT_RECIPE
    if name not in GRAMMARS:
        raise UsageError(f"--target {name}: choose from {', '.join(GRAMMARS)}, or put a command after --")
    if not target.argv:
        grammar = load(grammar_files or [Path(GRAMMARS[name])], start=start)
        return name, dataclasses.replace(target, argv=(str(build_recipe(name, notify)), "@@")), grammar
    if recipe:
        raise UsageError("--target names a shipped parser, and a command follows too; drop one of them")
    target.check()
    if not grammar_files:
        raise UsageError(f"{target.argv[0]}: its format is not known; add --grammar FILE")
    return os.path.basename(target.argv[0]), target, load(grammar_files, start=start)


def _run(command: list[str | Path], folder: Path, settings: dict[str, str]) -> None:
    environment = os.environ | settings | {"ASAN_OPTIONS": "detect_leaks=0"}  # for configure's probes
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise RunError(f"the parser did not build:\n{done.stderr.strip()[-3000:]}")
