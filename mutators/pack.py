"""Mutator packs: a campaign's Rust mutators as a wheel, and finding them once it is installed.

A pack's package is laid out as a campaign's store is. Every mutator exports the same symbols and so needs a
library of its own, while maturin builds one a wheel: the mutators go in as the package's data, and the
crate's own library holds only the format number.
"""

import importlib.metadata
import re
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.records import FORMAT
from fuzzer.base.sandbox import Sandbox, python_paths, toolchain_paths
from fuzzer.base.toolchain import c_compiler, rust_compiler
from fuzzer.mutators import store
from fuzzer.mutators.build import RUST_EDITION, CompileError, compile_plugin

_PREFIX = "frontier-pack-"
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_NAME_LENGTH = 64
_TIMEOUT_S = 300

_CARGO = """\
[package]
name = "{package}"
version = "0.0.0"
edition = "{edition}"

[lib]
path = "lib.rs"
crate-type = ["cdylib"]
"""
_PYPROJECT = """\
[build-system]
requires = ["maturin>=1"]
build-backend = "maturin"

[project]
name = "{distribution}"
version = "{version}"
description = "Mutators for frontier-fuzzer"

[tool.maturin]
bindings = "cffi"
module-name = "{package}._format"
include = ["{package}/mutators/*/*"]
"""
_LIBRARY = '#[no_mangle]\npub extern "C" fn frontier_pack_format() -> u32 {{ {format} }}\n'


@dataclass(frozen=True)
class Pack:
    name: str
    wheel: Path
    mutators: list[str]
    left_out: list[str]  # those in C


def build_pack(
    out_dir: Path,
    destination: Path,
    sandbox: Sandbox,
    name: str | None = None,
    skipped: Callable[[str], object] = lambda reason: None,
) -> Pack:
    """Write a wheel of `out_dir`'s Rust mutators, built afresh from their sources, into `destination`."""
    if not out_dir.is_dir():
        raise UsageError(f"{out_dir}: no such folder; give a campaign's output folder")
    if name is None:
        name = "-".join(re.findall("[a-z0-9]+", out_dir.resolve().name.lower()[:_NAME_LENGTH])) or "mutators"
    name = _normal(name)
    kept = store.load_all(out_dir, skipped)
    in_rust = [mutator for mutator in kept if mutator.source.suffix == ".rs"]
    in_c = [mutator for mutator in kept if mutator not in in_rust]
    if not in_rust:
        advice = f"; one in C needs no pack: pass --mutator {in_c[0].source}" if in_c else ""
        raise UsageError(f"{out_dir}: the campaign has no Rust mutators to pack{advice}")
    if destination.exists() and not destination.is_dir():
        raise UsageError(f"{destination}: not a folder; -o names the folder for the wheel")
    sandbox.check()
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="fuzzer-pack-") as scratch:
        project = Path(scratch)
        _write_project(project, name, in_rust, sandbox)
        built = _run_maturin(project, sandbox)
        write_atomic(destination / built.name, built.read_bytes())
    return Pack(name, destination / built.name, [m.name for m in in_rust], [m.name for m in in_c])


def installed_mutators(name: str) -> list[store.Stored]:
    """The mutators of an installed pack. None of the pack's code runs here."""
    name = _normal(name)
    try:
        distribution = importlib.metadata.distribution(_PREFIX + name)
    except importlib.metadata.PackageNotFoundError:
        present = (found.name or "" for found in importlib.metadata.distributions())
        others = sorted({other.removeprefix(_PREFIX) for other in present if other.startswith(_PREFIX)})
        raise UsageError(
            f"pack:{name}: not installed; run `{sys.executable} -m pip install` on its wheel"
            + (f" (installed: {', '.join(others)})" if others else "")
        ) from None
    problems: list[str] = []
    found = store.load_all(Path(str(distribution.locate_file(_package(name)))), problems.append)
    if problems or not found:
        raise UsageError(f"pack:{name}: " + (problems[0] if problems else "is empty; install it again"))
    return found


def _normal(name: str) -> str:
    """The name as pip compares it."""
    normal = re.sub(r"[-_.]+", "-", name.lower()).removeprefix(_PREFIX)
    if not _NAME.fullmatch(normal) or len(normal) > _NAME_LENGTH:
        raise UsageError(f"{name!r}: a pack's name is up to {_NAME_LENGTH} letters, digits and inner hyphens")
    return normal


def _package(name: str) -> str:
    return (_PREFIX + name).replace("-", "_")


def _write_project(project: Path, name: str, mutators: Sequence[store.Stored], sandbox: Sandbox) -> None:
    package = _package(name)
    library = project / store.LIBRARY
    for mutator in mutators:
        try:
            compile_plugin(mutator.source, library, sandbox)
        except CompileError as error:
            raise CompileError(f"{mutator.source} does not compile:\n{error}") from None
        # The rest of the record describes the user's campaign, and a wheel gets passed around.
        safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", mutator.name).lstrip("-")[:_NAME_LENGTH] or "mutator"
        store.save(project / package, safe_name, mutator.source, library, {"branch": mutator.branch})
    # pip replaces an installed pack only with one of another version.
    day, clock = time.strftime("%Y%m%d %H%M%S", time.gmtime()).split()
    version = f"{day}.{int(clock)}"
    (project / package / "__init__.py").touch()
    (project / "lib.rs").write_text(_LIBRARY.format(format=FORMAT))
    (project / "Cargo.toml").write_text(_CARGO.format(package=package, edition=RUST_EDITION))
    (project / "pyproject.toml").write_text(
        _PYPROJECT.format(distribution=_PREFIX + name, version=version, package=package)
    )


def _run_maturin(project: Path, sandbox: Sandbox) -> Path:
    rustc = rust_compiler()
    maturin = shutil.which("maturin", path=sysconfig.get_path("scripts")) or shutil.which("maturin")
    cargo = shutil.which("cargo", path=rustc.program.parent) or shutil.which("cargo")
    if not maturin:
        raise RunError(f"maturin: not found; run `{sys.executable} -m pip install maturin`")
    if not cargo:
        raise RunError("cargo: not found; install it (`sudo apt install cargo`)")
    # maturin inspects the crate's library alone, so a manylinux tag would promise too much.
    options = ["--offline", "--release", "--strip", "--compatibility=linux", "--auditwheel=skip"]
    result = sandbox.run(
        [maturin, "build", *options, "--interpreter", sys.executable, "--out", "wheels"],
        read=[*rustc.paths, *toolchain_paths(cargo), *python_paths()],
        write=[project],
        env={
            "PATH": f"{rustc.program.parent}:{Path(cargo).parent}:/usr/bin:/bin",
            "CARGO_HOME": str(project / "cargo-home"),
            "CARGO_ENCODED_RUSTFLAGS": f"-Clinker={c_compiler().program}",
        },
        timeout_s=_TIMEOUT_S,
    )
    wheels = list(project.glob("wheels/*.whl"))
    if not result.ok or not wheels:
        raise RunError(f"maturin {result.ending} and made no wheel:\n{result.output.strip()}")
    return wheels[0]
