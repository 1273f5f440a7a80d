"""Opening each puzzle from `hello`: the slowest trial's seconds from launch, and median executions."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks._command import positive, run_and_exit
from benchmarks.builds import ROOT
from fuzzer.engine.ablation import Technique

_SETS = ("operand", "arithmetic")


def _open(harness: Path, limit_s: int, trial: int, without: str) -> tuple[float, int] | None:
    """Seconds and executions."""
    with tempfile.TemporaryDirectory() as work:
        Path(work, "hello").write_text("hello")
        command = [sys.executable, "-m", "fuzzer", "-i", "hello", "-o", "out", "-s", str(trial), "--json"]
        command += ["-V", str(limit_s), "--stop-on-crash", "--", str(harness)]
        began, environment = time.monotonic(), os.environ | {"FUZZER_WITHOUT": without}
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, check=True)
        summary = json.loads(done.stdout)
        return (time.monotonic() - began, summary["executions"]) if summary["crashes"] else None


def _cell(outcomes: list[tuple[float, int] | None]) -> str:
    if shut := outcomes.count(None):
        return f"shut in {shut} of {len(outcomes)}"
    seconds, executions = zip(*filter(None, outcomes), strict=True)
    return f"{max(seconds):.1f} s; {statistics.median(executions):,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.puzzles", description=__doc__)
    parser.add_argument("--trials", type=positive, default=3, help="default: 3")
    parser.add_argument("--seconds", type=positive, default=30, help="when to give up (default: 30)")
    parser.add_argument("--without", nargs="+", choices=list(Technique), default=[], help="one more row each")
    parser.add_argument("--set", choices=_SETS, default=_SETS[0], help="which puzzles (default: %(default)s)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        puzzles = {}
        for source in sorted((ROOT / "targets" / "puzzles").glob(f"{args.set}_*.c")):
            puzzles[source.stem] = harness = Path(folder, source.stem)
            compiler = Path(sys.executable).with_name("fuzzer-cc")
            subprocess.run([compiler, "-O2", "-fsanitize=fuzzer", source, "-o", harness], check=True)
        print(f"| without | {' | '.join(puzzles)} |\n|---|{'--:|' * len(puzzles)}")
        for without in ("", *args.without):
            cells = [
                _cell([_open(harness, args.seconds, n, without) for n in range(args.trials)])
                for harness in puzzles.values()
            ]
            print(f"| {without or 'nothing'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_and_exit(main)
