"""The shipped parsers: each one's grammar, and its sanitizer build, made once."""

import fcntl
import hashlib
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.resources import cache_dir, shipped
from fuzzer.compiler.toolchain import ToolchainError, find_clang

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


def build_recipe(name: str, notify: Callable[[str], None]) -> Path:
    """The program that gives a verdict on the file that it is given."""
    try:
        clang = find_clang()
    except ToolchainError as error:
        raise RunError(str(error)) from None
    targets, folder = Path(shipped("targets")), Path(cache_dir(), "parsers", name)
    wanted = hashlib.sha256(repr((clang, _FLAGS, recipe_sources(name))).encode()).hexdigest()
    program, stamp = folder / "program", folder / "stamp"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted and program.exists():
            return program
        stamp.unlink(missing_ok=True)
        notify(f"building {name} with sanitizers, once, in {folder}")
        settings = {
            "CC": clang,
            "CFLAGS": " ".join(_FLAGS),
            "LDFLAGS": "",
            "LIB_FUZZING_ENGINE": "-fsanitize=fuzzer",
        }
        _run(["bash", targets / "build", name, folder], folder.parent, settings)
        if name in _LIBRARIES:
            own: list[str | Path] = [
                targets / "verdict" / f"{name}.c",
                targets / "common" / "main.c",
                "-DVERDICT_PROGRAM",
            ]
            _run([clang, *_FLAGS, *own, *_LIBRARIES[name], "-lm", "-o", program], folder / "src", {})
        stamp.write_text(wanted)
    return program


def _run(command: list[str | Path], folder: Path, settings: dict[str, str]) -> None:
    environment = os.environ | settings | {"ASAN_OPTIONS": "detect_leaks=0"}  # for configure's probes
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise RunError(f"the parser did not build:\n{done.stderr.strip()[-3000:]}")
