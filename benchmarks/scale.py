"""How time and memory grow with the seeds, the edges and the length of a run, each made tenfold."""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import ROOT, Kind, build
from fuzzer.base.errors import RunError

_FUZZER_CC = Path(sys.executable).with_name("fuzzer-cc")
_TESTS_A_FUNCTION, _EDGES_A_TEST = 50, 3
_FUNCTIONS_A_LIBRARY = 340


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    summary: dict[str, int]


def _campaign(target: Path, seeds: Path, executions: int) -> Cost:
    """Memory is the peak of the campaign's and the worker's resident sets, added up."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as printed:
        command = [sys.executable, "-m", "fuzzer", "-i", seeds, "-o", out, "--json", "-E", str(executions)]
        began, peak = time.monotonic(), 0
        process = psutil.Popen([*command, "--", target], stdout=printed, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                ours = [one for one in (process, *process.children()) if one.name() != target.name]
                peak = max(peak, sum(one.memory_info().rss for one in ours))
            time.sleep(0.1)
        if process.returncode:
            raise RunError(f"the campaign on {target} ended with code {process.returncode}")
        printed.seek(0)
        return Cost(time.monotonic() - began, peak / 2**20, json.load(printed))


def _many_seeds(folder: Path, count: int) -> Path:
    rng = random.Random(count)

    def value(depth: int) -> object:
        kind = rng.randrange(5 if depth else 3)
        if kind < 3:
            return (rng.random() * 1e6, f"{rng.getrandbits(64):x}", None)[kind]
        items = [value(depth - 1) for _ in range(rng.randrange(6))]
        return items if kind == 3 else {f"k{n}": item for n, item in enumerate(items)}

    folder.mkdir()
    for number in range(count):
        (folder / str(number)).write_text(json.dumps([number, value(4)]))
    return folder


def _wide_target(folder: Path, edges: int) -> Path:
    """Functions full of byte tests, of which the input picks one. They are in copies of one library."""
    folder.mkdir(exist_ok=True)
    if not (library := folder / "0.so").exists():
        rng = random.Random(0)
        lines = ["static volatile int sink;"]
        for number in range(_FUNCTIONS_A_LIBRARY):
            tests = (f"if (d[{3 + n}] == {rng.randrange(256)}) sink = {n};" for n in range(_TESTS_A_FUNCTION))
            lines.append(f"static void f{number}(const unsigned char *d) {{ {' '.join(tests)} }}")
        names = ", ".join(f"f{number}" for number in range(_FUNCTIONS_A_LIBRARY))
        lines.append(f"void (*table[])(const unsigned char *) = {{{names}}};")
        (source := folder / "library.c").write_text("\n".join(lines))
        subprocess.run([_FUZZER_CC, "-O0", "-shared", "-fPIC", source, "-o", library], check=True)
    copies = -(-edges // (_FUNCTIONS_A_LIBRARY * _TESTS_A_FUNCTION * _EDGES_A_TEST))
    for number in range(1, copies):
        (folder / f"{number}.so").write_bytes(library.read_bytes())
    flags = (
        f"-DCOPIES={copies}",
        f"-DFUNCTIONS={_FUNCTIONS_A_LIBRARY}",
        f"-DFOLDER={json.dumps(str(folder))}",
    )
    source = Path(__file__).with_name("wide.c")
    subprocess.run(
        [_FUZZER_CC, "-O1", "-fsanitize=fuzzer", *flags, source, "-o", folder / "wide"], check=True
    )
    return folder / "wide"


def _row(what: str, small: Cost, large: Cost, figure: str) -> None:
    sizes = " and ".join(f"{cost.summary[figure]:,}" for cost in (small, large))
    times = f"{small.seconds:.1f} s, {large.seconds:.1f} s | {large.seconds / small.seconds:.1f}"
    print(f"| {what} | {sizes} | {times} | {small.megabytes:.0f} MB, {large.megabytes:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    add, rows = parser.add_argument, ("seeds", "edges", "length")
    add("--rows", nargs="+", choices=rows, default=rows)
    add("--seeds", type=positive, default=100_000, help="default: %(default)s")
    add("--edges", type=positive, default=500_000, help="default: %(default)s")
    add("--executions", type=positive, default=6_000_000, help="of the long run (default: %(default)s)")
    add_builds_flag(parser)
    args = parser.parse_args()
    print("| what grows | sizes | time | ratio | memory |\n|---|---|---|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if "seeds" in args.rows:
            cjson = build("cjson", Kind.OURS, args.builds) / "harness"
            folders = [_many_seeds(work / str(count), count) for count in (args.seeds // 10, args.seeds)]
            small, large = (_campaign(cjson, folder, 1_000_000) for folder in folders)
            _row("corpus files", small, large, "corpus")
        if "edges" in args.rows:
            (seed := work / "seed").write_bytes(bytes(64))
            small, large = (
                _campaign(_wide_target(work / "wide", n), seed, 200_000)
                for n in (args.edges // 10, args.edges)
            )
            _row("edges", small, large, "total_edges")
        if "length" in args.rows:
            xml, seeds = build("libxml2", Kind.OURS, args.builds) / "harness", ROOT / "seeds" / "libxml2"
            small, large = (
                _campaign(xml, seeds, count) for count in (args.executions // 10, args.executions)
            )
            _row("executions", small, large, "executions")


if __name__ == "__main__":
    run_and_exit(main)
