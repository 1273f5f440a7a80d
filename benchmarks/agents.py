"""Continues a stalled campaign with and without an agent's recorded answers, and has llvm-cov judge both.

The pass rule: the geometric mean of the libraries' ratios of median branches is 2 or more, and at least four
requests in five gain coverage.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import CLANG, ROOT, Kind, build
from benchmarks.judge import Judge, corpus_files
from fuzzer.output.written import harness_folders, read_harness


def _fuzz(harness: Path, out: Path, seconds: int, core: int, *flags: object) -> str:
    """Returns what each request that had an answer gained."""
    command = [sys.executable, "-m", "fuzzer", "-o", out, "-V", seconds, "--cpu-id", core, "--json", *flags]
    done = subprocess.run([*map(str, command), "--", harness], capture_output=True, check=True)
    answered = (one for one in json.loads(done.stdout)["requests"] if one["recorded"])
    return " ".join(f"{one['kind']} +{one['edges']}" for one in answered if one["kind"] != "review")


def _for_judge(folder: Path, ours: Path, judge: Path, scratch: Path) -> Path:
    """A written harness, linked with the judge's build of the library."""
    for step in read_harness(folder).rebuild.split(" && "):
        _, *words = shlex.split(step.replace(str(ours), str(judge)))
        words = [word for word in words if word != "-fsanitize=fuzzer"]
        if "-c" not in words:
            words[-1] = str(program := scratch / f"harness-{folder.name}")
            words += [str(ROOT / "benchmarks" / "replay.c"), "-fprofile-instr-generate", "-lstdc++", "-lm"]
        subprocess.run([CLANG, "-w", *words], check=True)
    return program


def _branches(out: Path, ours: Path, judge_build: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        judge = Judge(judge_build, Path(scratch))
        judge.add(corpus_files(out / "default" / "queue"))
        for folder in harness_folders(out / "default"):
            if (queue := out / f"default.written-{folder.name}" / "queue").is_dir():
                judge.use(_for_judge(folder, ours, judge_build, Path(scratch)))
                judge.add(corpus_files(queue))
        return judge.coverage().branches


def _compare(target: str, args: argparse.Namespace, work: Path) -> float:
    ours = build(target, Kind.OURS, args.builds, accept_stale=args.reuse_builds)
    judge = build(target, Kind.JUDGE, args.builds, accept_stale=args.reuse_builds)
    stalled = (args.stalled or work) / target
    if not stalled.exists():
        _fuzz(ours / "harness", stalled, args.stall_seconds, 0, "-i", ROOT / "seeds" / target)

    def go_on(trial: int, with_answers: bool) -> tuple[Path, str]:
        out = shutil.copytree(stalled, work / f"{trial}-{with_answers}")
        agent = ("--agent", "replay", "--recordings", ROOT / "targets" / target / "recordings") * with_answers
        flags = ("-i", "-", "-s", trial, *agent)
        return out, _fuzz(ours / "harness", out, args.seconds, (trial + with_answers) % 2, *flags)

    # The two arms of a trial run at the same time, and change cores from trial to trial.
    with ThreadPoolExecutor(2) as pool:
        trials = [list(pool.map(go_on, (trial, trial), (False, True))) for trial in range(args.trials)]
        without, with_answers = (
            list(pool.map(lambda run: _branches(run[0], ours, judge), arm))
            for arm in zip(*trials, strict=True)
        )
    ratio = statistics.median(with_answers) / statistics.median(without)
    listed = " | ".join(", ".join(f"{count:,}" for count in column) for column in (without, with_answers))
    gains = "; ".join(trial[1][1] for trial in trials)
    print(
        f"| {target} | {_branches(stalled, ours, judge):,} | {listed} | {ratio:.2f} | {gains} |", flush=True
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agents", description=__doc__)
    recorded = sorted(folder.parent.name for folder in ROOT.glob("targets/*/recordings"))
    parser.add_argument("--targets", nargs="+", choices=recorded, default=["libexif", "libtiff", "libyaml"])
    parser.add_argument("--stall-seconds", type=positive, default=120)
    parser.add_argument(
        "--stalled", type=Path, metavar="DIR", help="keep the stalled campaigns here, and reuse them"
    )
    parser.add_argument("--seconds", type=positive, default=75)
    parser.add_argument("--trials", type=positive, default=2)
    parser.add_argument("--reuse-builds", action="store_true")
    add_builds_flag(parser)
    args = parser.parse_args()
    print("| library | stalled | without | with | ratio | edges gained in each trial |\n" + "|---" * 6 + "|")
    ratios = []
    for target in args.targets:
        with tempfile.TemporaryDirectory() as work:
            ratios.append(_compare(target, args, Path(work)))
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    run_and_exit(main)
