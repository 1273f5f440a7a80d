"""Finding out what this machine lacks, by trying each tool where looking for it is not enough."""

import dataclasses
import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox
from fuzzer.compiler import toolchain

_APT = "sudo apt-get install"
_OLDEST_CLANG = 14
_TIMEOUT_S = 60
_PROGRAM = "#include <string>\nint main() { return std::string().size(); }\n"
_OPTIONAL_PROGRAMS = (
    ("rustc", "mutators in Rust", f"{_APT} rustc cargo"),
    ("claude", "--agent claude", "npm install -g @anthropic-ai/claude-code"),
    ("codex", "--agent codex", "npm install -g @openai/codex"),
)


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    required: bool
    detail: str
    remedy: str | None


def _check(name: str, ok: bool, detail: str, remedy: str, *, required: bool = True) -> Check:
    return Check(name, ok, required, detail, None if ok else remedy)


def _attempt(*command: str | Path, stdin: str = "") -> tuple[bool, str]:
    """Whether `command` succeeded, with its output, or else the first line of its complaint."""
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    if done.returncode:
        return False, done.stderr.strip().partition("\n")[0] or f"{command[0]} ended with {done.returncode}"
    return True, done.stdout


def _gcc(gcc: str) -> Iterator[Check]:
    """The user has chosen it over clang."""
    with tempfile.TemporaryDirectory() as scratch:
        link = (toolchain.sibling(gcc, "g++"), "-xc++", "-", "-o", Path(scratch, "probe"))
        ok, complaint = _attempt(*link, "-fsanitize=address,undefined", stdin=_PROGRAM)
    yield _check("gcc", ok, complaint or f"{gcc} links C++ with ASan and UBSan", f"{_APT} g++")
    symbolizer = toolchain.symbolizer() or shutil.which("addr2line")
    yield _check("symbolizer", bool(symbolizer), symbolizer or "needed for stack traces", f"{_APT} binutils")


def _compiler() -> Iterator[Check]:
    remedy = toolchain.INSTALL_HINT
    if os.environ.get("FUZZER_CLANG"):
        remedy = f"unset FUZZER_CLANG; {remedy}"
    try:
        if gcc := toolchain.find_gcc():
            yield from _gcc(gcc)
            return
        clang = toolchain.find_clang()
    except RunError as error:
        yield _check("clang", False, str(error).partition("; run")[0], remedy)
        return
    found = re.search(r"__clang_major__ (\d+)", _attempt(clang, "-dM", "-E", "-xc", "-")[1])
    version = int(found[1]) if found else 0
    if version < _OLDEST_CLANG:
        yield _check("clang", False, f"{clang} is not a working clang {_OLDEST_CLANG} or later", remedy)
        return
    yield _check("clang", True, f"{clang}, version {version}", remedy)
    root = Path(toolchain.llvm_root(clang))
    yield _check(
        "LLVM headers", toolchain.has_headers(clang), str(root / "include"), f"{_APT} llvm-{version}-dev"
    )

    with tempfile.TemporaryDirectory() as scratch:
        link = (clang, "--driver-mode=g++", "-xc++", "-", "-o", Path(scratch, "probe"))
        links, complaint = _attempt(*link, stdin=_PROGRAM)
        yield _check("C++ library and linker", links, complaint or "a program links", f"{_APT} g++")
        if links:
            ok, complaint = _attempt(*link, "-fsanitize=address,undefined", stdin=_PROGRAM)
            detail = complaint or "ASan and UBSan link"
            yield _check("sanitizer runtimes", ok, detail, f"{_APT} libclang-rt-{version}-dev")

    symbolizer = toolchain.symbolizer()
    detail = symbolizer or "needed for the stack traces of crashes"
    yield _check("llvm-symbolizer", bool(symbolizer), detail, f"{_APT} llvm-{version}")


def _sandbox() -> Check:
    try:
        Sandbox().check()
    except RunError as error:
        remedy = f"{_APT} bubblewrap util-linux"
        if shutil.which("bwrap"):
            remedy = "allow user namespaces: see docs/install.md"
        return _check("bubblewrap", False, str(error).rpartition("; ")[0], remedy)
    return _check("bubblewrap", True, "the sandbox starts", "")


def _optional_programs() -> Iterator[Check]:
    for name, purpose, remedy in _OPTIONAL_PROGRAMS:
        # rustup's folder is often on the PATH of login shells only.
        rustup = os.path.expanduser("~/.cargo/bin") if name == "rustc" else ""
        path = shutil.which(name) or shutil.which(name, path=rustup)
        yield _check(name, bool(path), path or f"needed only for {purpose}", remedy, required=False)


def _installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


def _extras() -> Iterator[Check]:
    if not _installed("frontier-fuzzer"):
        yield _check("frontier-fuzzer", False, "not installed for this Python", "make install")
        return
    extras: dict[str, list[str]] = {}
    for requirement in importlib.metadata.requires("frontier-fuzzer") or ():
        found = re.match(r"([\w.-]+).*extra == ['\"](.+?)['\"]", requirement)
        if found and found[2] != "all":
            extras.setdefault(found[2], []).append(found[1])
    for extra, packages in extras.items():
        missing = [package for package in packages if not _installed(package)]
        detail = f"lacks {', '.join(missing)}" if missing else ", ".join(packages)
        remedy = f'pip install ".[{extra}]"  # in a checkout'
        yield _check(f"extra: {extra}", not missing, detail, remedy, required=False)


def examine() -> list[Check]:
    return [*_compiler(), _sandbox(), *_optional_programs(), *_extras()]
