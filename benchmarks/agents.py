"""Continues a stalled campaign with and without an agent's recorded answers, and has llvm-cov judge both."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import ROOT, Kind, build
from benchmarks.judge import corpus_files, measure


def _fuzz(harness: Path, out: Path, seconds: int, core: int, *flags: object) -> int:
    """Returns how many mutators were loaded."""
    command = [sys.executable, "-m", "fuzzer", "-o", out, "-V", seconds, "--cpu-id", core, "--json", *flags]
    done = subprocess.run([*map(str, command), "--", harness], capture_output=True, check=True)
    return len(json.loads(done.stdout)["mutators"])


def _compare(target: str, args: argparse.Namespace, work: Path) -> str:
    harness = build(target, Kind.OURS, args.builds, accept_stale=args.reuse_builds) / "harness"
    judge = build(target, Kind.JUDGE, args.builds)
    stalled = (args.stalled or work) / target
    if not stalled.exists():
        _fuzz(harness, stalled, args.stall_seconds, 0, "-i", ROOT / "seeds" / target)

    def branches(out: Path) -> int:
        return measure(judge, corpus_files(out / "default" / "queue")).branches

    def go_on(trial: int, with_answers: bool) -> tuple[int, int]:
        out = shutil.copytree(stalled, work / f"{trial}-{with_answers}")
        agent = ("--agent", "replay", "--recordings", ROOT / "targets" / target / "recordings") * with_answers
        loaded = _fuzz(harness, out, args.seconds, (trial + with_answers) % 2, "-i", "-", "-s", trial, *agent)
        return branches(out), loaded

    # The two arms of a trial run at the same time, and change cores from trial to trial.
    with ThreadPoolExecutor(2) as pool:
        trials = [list(pool.map(go_on, (trial, trial), (False, True))) for trial in range(args.trials)]
    without, with_answers = ([trial[arm][0] for trial in trials] for arm in (0, 1))
    gain = statistics.median(with_answers) / statistics.median(without) - 1
    columns = (without, with_answers, [trial[1][1] for trial in trials])
    listed = " | ".join(", ".join(map(str, column)) for column in columns)
    return f"| {target} | {branches(stalled)} | {listed} | {gain:+.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agents", description=__doc__)
    recorded = sorted(folder.parent.name for folder in ROOT.glob("targets/*/recordings"))
    parser.add_argument("--targets", nargs="+", choices=recorded, default=recorded)
    parser.add_argument("--stall-seconds", type=positive, default=300)
    parser.add_argument(
        "--stalled", type=Path, metavar="DIR", help="keep the stalled campaigns here, and reuse them"
    )
    parser.add_argument("--seconds", type=positive, default=60)
    parser.add_argument("--trials", type=positive, default=3)
    parser.add_argument("--reuse-builds", action="store_true")
    add_builds_flag(parser)
    args = parser.parse_args()
    print(
        "| library | stalled | without | with | mutators loaded | gain of the medians |\n" + "|---" * 6 + "|"
    )
    for target in args.targets:
        with tempfile.TemporaryDirectory() as work:
            print(_compare(target, args, Path(work)), flush=True)


if __name__ == "__main__":
    run_and_exit(main)
