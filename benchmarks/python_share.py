"""The share of a campaign's CPU time that goes to Python, and its speed beside libFuzzer's. Needs perf."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks._command import add_builds_flag, run_and_exit
from benchmarks.builds import ROOT, Kind, build

# All that runs in our own processes but the C core and what it calls, libc and the kernel.
_NOT_PYTHON = re.compile(r"_native|libc\.so|kernel|vdso")


def _ours(harness: Path, seeds: Path, work: Path, seconds: int, core: int) -> tuple[float, float]:
    """Executions a second, and Python's share of all samples."""
    samples = work / "perf.data"
    command = [sys.executable, "-m", "fuzzer", "-i", seeds, "-o", work / "out", "-V", str(seconds), "--json"]
    command += ["--cpu-id", str(core), "--", harness]
    done = subprocess.run(
        ["perf", "record", "-qF", "499", "-o", samples, *command], capture_output=True, check=True
    )
    report = ["perf", "report", "-i", samples, "--sort", "comm,dso", "-q"]
    rows = (
        line.split() for line in subprocess.run(report, capture_output=True, text=True).stdout.splitlines()
    )
    share = sum(
        float(r[0][:-1]) for r in rows if r and r[1] != harness.name and not _NOT_PYTHON.search(r[-1])
    )
    return json.loads(done.stdout)["executions"] / seconds, share / 100


def _libfuzzer(harness: Path, seeds: Path, work: Path, seconds: int, core: int) -> float:
    (work / "corpus").mkdir()
    command = ["taskset", "-c", str(core), harness, "corpus", seeds, f"-max_total_time={seconds}"]
    log = subprocess.run([*command, "-print_final_stats=1"], cwd=work, capture_output=True).stderr
    return int(re.findall(rb"number_of_executed_units: (\d+)", log)[-1]) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--core", type=int, default=1)
    add_builds_flag(parser)
    args = parser.parse_args()
    ours, theirs = (build(args.target, kind, args.builds) / "harness" for kind in (Kind.OURS, Kind.LIBFUZZER))
    with tempfile.TemporaryDirectory() as work:
        shared = (ROOT / "seeds" / args.target, Path(work), args.seconds, args.core)
        (speed, share), peer = _ours(ours, *shared), _libfuzzer(theirs, *shared)
    print(f"ours {speed:,.0f}/s, libFuzzer {peer:,.0f}/s, ratio {speed / peer:.2f}; Python {share:.1%}")


if __name__ == "__main__":
    run_and_exit(main)
