"""Runs cmin and tmin beside afl-cmin and afl-tmin on the same inputs, and prints sizes and times."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import CLANG, ROOT, Kind, build
from benchmarks.judge import corpus_files, measure
from fuzzer.base.errors import RunError

FUZZER = (sys.executable, "-m", "fuzzer")
_CAMPAIGNS = 3  # their queues are merged, as they are before a real cmin
_TMIN_PERCENTILES = (50, 90)  # of the corpus, by size
_AFL = {"AFL_ALLOW_TMP": "1", "AFL_QUIET": "1", "AFL_DONT_OPTIMIZE": "1"}

Words = Sequence[str | Path]


def _run(argv: Words, **variables: str) -> None:
    environment = os.environ | _AFL | variables
    done = subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace")[-2000:]
        raise RunError(f"{' '.join(map(str, argv))} failed:\n{said}")


def _timed(tool: Words, source: Path, out: Path, program: Path, repeats: int) -> float:
    """The median of the seconds from launch to exit."""
    times = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        started = time.monotonic()
        _run([*tool, "-i", source, "-o", out, "--", program])
        times.append(time.monotonic() - started)
    return statistics.median(times)


def _row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |")


def _corpus(target: str, program: Path, executions: int, work: Path) -> Path:
    corpus = work / f"{target}-corpus"
    corpus.mkdir()
    for seed in range(_CAMPAIGNS):
        out = work / f"{target}-{seed}"
        limits = ("-s", str(seed), "-E", str(executions))
        _run([*FUZZER, "-i", ROOT / "seeds" / target, "-o", out, *limits, "--", program])
        for number, path in enumerate(corpus_files(out / "default" / "queue")):
            shutil.copy(path, corpus / f"{seed}-{number}")
    return corpus


def compare_cmin(target: str, corpus: Path, programs: Sequence[Path], judge: Path, repeats: int) -> None:
    def describe(name: str, folder: Path, seconds: str) -> None:
        files = corpus_files(folder)
        size = sum(path.stat().st_size for path in files)
        _row(target, name, len(files), size, measure(judge, files).branches, seconds)

    describe("the corpus", corpus, "")
    ours, afl = programs
    for name, tool, program in (
        ("fuzzer cmin", (*FUZZER, "cmin"), ours),
        ("afl-cmin", ("afl-cmin",), afl),
        ("fuzzer cmin --edges-only", (*FUZZER, "cmin", "--edges-only"), ours),
        ("afl-cmin -e", ("afl-cmin", "-e"), afl),
    ):
        out = corpus.with_name(f"{target}-kept")
        describe(name, out, f"{_timed(tool, corpus, out, program, repeats):.2f}")


def compare_tmin(name: str, source: Path, programs: Sequence[Path], repeats: int) -> None:
    cells: list[object] = []
    out = source.parent.with_name("least")
    for tool, program in zip(((*FUZZER, "tmin"), ("afl-tmin",)), programs, strict=True):
        seconds = _timed(tool, source, out, program, repeats)
        cells += [out.stat().st_size, f"{seconds:.2f}"]
    _row(name, source.stat().st_size, *cells)


def compare_tmin_on_a_crash(source: Path, work: Path, repeats: int) -> None:
    """cJSON 1.7.15 reads past an object that is cut off after a comma."""
    harness = ROOT / "targets" / "cjson" / "harness.c"
    flags: Words = ["-O2", "-g", "-fsanitize=fuzzer,address", f"-I{source}", f"-I{ROOT}/targets/common"]
    programs = [work / "asan-ours", work / "asan-afl"]
    compilers = (Path(sys.executable).with_name("fuzzer-cc"), "afl-clang-fast")
    for compiler, program in zip(compilers, programs, strict=True):
        _run([compiler, *flags, harness, source / "cJSON.c", "-o", program], FUZZER_CLANG=CLANG)
    (work / "crashes").mkdir()
    for members in (2, 100):
        crash = work / "crashes" / str(members)
        text = json.dumps({f"key {number}": [number, "text", {"on": True}] for number in range(members)})
        crash.write_text(text[:-1] + ",")
        compare_tmin("cjson, a crash under ASan", crash, programs, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus_tools", description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["cjson", "stb_image"], metavar="NAME")
    parser.add_argument("--executions", type=positive, default=30_000, help="of each campaign (%(default)s)")
    parser.add_argument("--repeats", type=positive, default=3, help="of each timing (%(default)s)")
    add_builds_flag(parser)
    args = parser.parse_args()
    programs = {
        target: [build(target, kind, args.builds) / "harness" for kind in (Kind.OURS, Kind.AFL)]
        for target in args.targets
    }
    with tempfile.TemporaryDirectory(prefix="corpus-tools-") as scratch:
        work = Path(scratch)
        corpora = {name: _corpus(name, both[0], args.executions, work) for name, both in programs.items()}
        _row("target", "", "files", "bytes", "llvm-cov branches", "seconds")
        for target, corpus in corpora.items():
            compare_cmin(
                target, corpus, programs[target], build(target, Kind.JUDGE, args.builds), args.repeats
            )
        print()
        _row("input", "bytes", "fuzzer tmin: bytes", "seconds", "afl-tmin: bytes", "seconds")
        compare_tmin_on_a_crash(build("cjson", Kind.OURS, args.builds) / "src", work, args.repeats)
        for target, corpus in corpora.items():
            files = sorted(corpus_files(corpus), key=lambda path: (path.stat().st_size, path.name))
            for share in _TMIN_PERCENTILES:
                source = files[len(files) * share // 100]
                compare_tmin(f"{target}, coverage", source, programs[target], args.repeats)


if __name__ == "__main__":
    run_and_exit(main)
