"""Fuzzes crates from Debian's sources, each linked once to our archive and once to libFuzzer.

The judge is libFuzzer's own count of edges. The rule: our median is at least libFuzzer's on every crate.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import threading
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks._command import positive, run_and_exit
from benchmarks.builds import CLANG, Kind
from benchmarks.fuzzers import LIBFUZZER, OURS, Mode, Run, fuzz
from fuzzer.base.errors import RunError
from fuzzer.compiler.toolchain import cargo_archive

_SOURCES = Path("/usr/share/cargo/registry")
# Those of `cargo fuzz build --sanitizer none`.
_FLAGS = (
    *("-O", "-g", "-Cdebug-assertions", "-Ccodegen-units=1", "--cfg=fuzzing", "-Cpasses=sancov-module"),
    *(
        f"-Cllvm-args=-sanitizer-coverage-{name}"
        for name in ("level=4", "inline-8bit-counters", "pc-table", "trace-compares", "stack-depth")
    ),
)
_HARNESS = """#![no_main]
#[no_mangle]
extern "C" fn LLVMFuzzerTestOneInput(start: *const u8, size: usize) -> i32 {
    let data = unsafe { std::slice::from_raw_parts(start, size) };
    std::panic::catch_unwind(|| { BODY; 0 }).unwrap_or_else(|_| std::process::abort())
}
"""


@dataclass(frozen=True)
class Crate:
    name: str
    features: tuple[str, ...]
    body: str
    seed: bytes


CRATES = (
    Crate(
        "httparse",
        ("std",),
        "let _ = library::Request::new(&mut [library::EMPTY_HEADER; 16]).parse(data);"
        "let _ = library::Response::new(&mut [library::EMPTY_HEADER; 16]).parse(data);"
        "let _ = library::parse_chunk_size(data)",
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\n",
    ),
    Crate(
        "regex-syntax",
        (),
        "if let Ok(text) = std::str::from_utf8(data) { let _ = library::Parser::new().parse(text); }",
        b"a(b|c)*",
    ),
    Crate(
        "xml-rs",
        (),
        "for event in library::EventReader::new(data) { if event.is_err() { break } }",
        b'<a b="c">d</a>',
    ),
)


def _output(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RunError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


def _build(crate: Crate, folder: Path) -> dict[Kind, Path]:
    source = max(_SOURCES.glob(f"{crate.name}-[0-9]*"), default=None)
    if not source:
        raise RunError(f"{crate.name}: its source is not installed; run `make bench-packages`")
    edition = tomllib.loads((source / "Cargo.toml").read_text())["package"].get("edition", "2015")
    features = (f'--cfg=feature="{feature}"' for feature in crate.features)
    library = ("--crate-type=rlib", "--crate-name=library", f"--edition={edition}", "--cap-lints=allow")
    _output("rustc", *_FLAGS, *library, *features, source / "src/lib.rs", cwd=folder)
    (folder / "harness.rs").write_text(_HARNESS.replace("BODY", crate.body))
    theirs = _output(CLANG, "-print-file-name=libclang_rt.fuzzer-x86_64.a").strip()
    for kind, archive in ((Kind.OURS, Path(cargo_archive())), (Kind.LIBFUZZER, Path(theirs))):
        (folder / kind).mkdir()
        # As libfuzzer-sys links what CUSTOM_LIBFUZZER_PATH names.
        engine = (f"-Lnative={archive.parent}", f"-lstatic={archive.stem.removeprefix('lib')}", "-lstdc++")
        program = ("--edition=2018", "--extern=library=liblibrary.rlib", "harness.rs", f"--out-dir={kind}")
        _output("rustc", *_FLAGS, *engine, *program, cwd=folder)
    return {kind: folder / kind for kind in (Kind.OURS, Kind.LIBFUZZER)}


def _edges(judge: Path, inputs: Iterable[Path], folder: Path) -> int:
    folder.mkdir()
    for number, path in enumerate(inputs):
        (folder / str(number)).write_bytes(path.read_bytes())
    return int(re.findall(r"INITED cov: (\d+)", _output(judge, "-runs=0", folder, cwd=folder))[0])


def _compare(crate: Crate, folder: Path, trials: int, seconds: int) -> bool:
    builds = _build(crate, folder)
    (seeds := folder / "seeds").mkdir()
    (seeds / "seed").write_bytes(crate.seed)
    results: dict[str, list[tuple[int, float, bool]]] = {OURS.name: [], LIBFUZZER.name: []}
    for number in range(1, trials + 1):
        for fuzzer in (OURS, LIBFUZZER):
            (work := folder / f"{fuzzer.name}-{number}").mkdir()
            outcome = fuzz(Run(fuzzer, Mode.HARNESS, builds, seeds, work, seconds, number, threading.Event()))
            edges = _edges(builds[Kind.LIBFUZZER] / "harness", outcome.found_s, work / "judged")
            results[fuzzer.name].append((edges, outcome.executions / seconds, bool(outcome.crashes_s)))
    medians = []
    for name, rows in results.items():
        all_edges, speeds, panicked = zip(*rows, strict=True)
        medians.append(statistics.median(all_edges))
        print(
            f"{crate.name}, {name}: {medians[-1]:,.0f} edges ({min(all_edges):,} to {max(all_edges):,}), "
            f"{statistics.median(speeds):,.0f} runs a second, a panic in {sum(panicked)} of {trials} trials",
            flush=True,
        )
    return medians[0] >= medians[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rust", description=__doc__)
    parser.add_argument("--trials", type=positive, default=3, metavar="N", help="default: 3")
    parser.add_argument("--seconds", type=positive, default=20, metavar="N", help="default: 20")
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    behind = []
    for crate in CRATES:
        with tempfile.TemporaryDirectory(prefix="rust-") as folder:
            behind += [crate.name] * (not _compare(crate, Path(folder), args.trials, args.seconds))
    if behind:
        raise RunError(f"fewer edges than libFuzzer on {', '.join(behind)}")


if __name__ == "__main__":
    run_and_exit(main)
