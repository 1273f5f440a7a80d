"""This checkout against another, with -s and -E: whether the queues are the same, and the ratio of speeds.

Each checkout fuzzes a harness that its own fuzzer-cc built. The two run at the same moment, a core each, and
swap cores for every seed: on a shared host, one run of 10 s can take 30% longer than the next.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks._command import positive, run_and_exit
from benchmarks.builds import ROOT
from fuzzer.output.layout import saved_inputs

Queue = list[tuple[str, bytes]]


def _build(checkout: Path, target: str, folder: Path) -> Path:
    if not (folder / "harness").exists():
        compiler = {"CC": str(checkout / ".venv/bin/fuzzer-cc")}
        subprocess.run([ROOT / "targets/build", target, folder], env=os.environ | compiler, check=True)
    return folder / "harness"


def _fuzz(
    checkout: Path, harness: Path, target: str, executions: int, seed: int, core: int
) -> tuple[float, Queue]:
    """Seconds from launch to exit, and the queue with no times in its names."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["-i", ROOT / "seeds" / target, "-o", out, "-s", seed, "-E", executions, "--cpu-id", core]
        began = time.monotonic()
        command = [checkout / ".venv/bin/fuzzer", *map(str, flags), "--", harness]
        subprocess.run(command, capture_output=True, check=True)
        seconds, queue = time.monotonic() - began, saved_inputs(Path(out, "default/queue"))
        return seconds, [(re.sub(r"time:\d+,execs:\d+", "", path.name), path.read_bytes()) for path in queue]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.baseline", description=__doc__)
    parser.add_argument("other", type=Path, help="a checkout in which `make install` has run")
    parser.add_argument("work", type=Path, help="where the builds are kept; empty it when a compiler changes")
    parser.add_argument("runs", nargs="+", metavar="TARGET:EXECUTIONS")
    parser.add_argument("--trials", type=positive, default=3, help="random seeds (default: 3)")
    args = parser.parse_args()
    checkouts = {"ours": ROOT, "other": args.other.resolve()}
    print(
        "| target | same queues | inputs | seconds, other | speed, ours / other | median |\n"
        + "|---" * 6
        + "|"
    )
    for target, executions in (run.split(":") for run in args.runs):
        built = {
            name: _build(root, target, args.work.resolve() / name / target)
            for name, root in checkouts.items()
        }
        pairs = []
        for seed in range(1, args.trials + 1):
            with ThreadPoolExecutor(2) as pool:
                runs = [
                    pool.submit(_fuzz, root, built[name], target, int(executions), seed, (seed + n) % 2)
                    for n, (name, root) in enumerate(checkouts.items())
                ]
            pairs.append((runs[0].result(), runs[1].result()))
        ratios = [other[0] / ours[0] for ours, other in pairs]
        cells = (
            target,
            f"{sum(ours[1] == other[1] for ours, other in pairs)} of {len(pairs)}",
            ", ".join(str(len(other[1])) for _, other in pairs),
            ", ".join(f"{other[0]:.1f}" for _, other in pairs),
            ", ".join(f"{ratio:.3f}" for ratio in ratios),
            f"{statistics.median(ratios):.3f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_and_exit(main)
