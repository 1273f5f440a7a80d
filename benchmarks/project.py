"""`fuzzer project` against an equal split of the same time, on five harnesses of libxml2.

The two run side by side, on a core each. llvm-cov counts the library's branches over all the queues. The pass
rule: the project has more in most trials.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import builds
from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import CLANG, ROOT, Kind
from benchmarks.judge import Judge, corpus_files

_SEEDS = {
    "xml": "<?xml version='1.0'?><a b='c'>d&amp;<e/></a>",
    "html": "<html><body><p class=a>b<br></body>",
    "uri": "../c?d=e#f",
    "regexp": "(a|b)*[c-e]",
    "xpath": "//b[1]/text()",
}
_TOOLS, _SOURCE = Path(sys.executable).parent, ROOT / "benchmarks" / "project.c"


def _link(compiler: str | Path, library: Path, output: Path, *flags: str | Path) -> None:
    uses = (f"-I{library}/src/include", _SOURCE, library / "src/.libs/libxml2.a", "-lm")
    environment = os.environ | {"FUZZER_CLANG": CLANG}
    subprocess.run([compiler, "-O2", "-w", *flags, *uses, "-o", output], env=environment, check=True)


def _fuzz(core: int, commands: list[list[object]]) -> None:
    for command in commands:
        words = ["taskset", "-c", core, _TOOLS / "fuzzer", *command]
        subprocess.run(list(map(str, words)), capture_output=True, check=True)


def _branches(library: Path, binary: Path, queues: dict[str, Path]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        judge = Judge(library, Path(scratch), binary=binary)
        for name, queue in queues.items():
            os.environ["HARNESS"] = name
            judge.add(corpus_files(queue))
        return judge.coverage().branches


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.project", description=__doc__)
    parser.add_argument("--trials", type=positive, default=5, help="default: 5")
    parser.add_argument("--seconds", type=positive, default=100, help="for all five harnesses (default: 100)")
    add_builds_flag(parser)
    args = parser.parse_args()
    ours, judge = (builds.build("libxml2", kind, args.builds) for kind in (Kind.OURS, Kind.JUDGE))
    ratios, cores = [], sorted(os.sched_getaffinity(0))[-2:]
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(2) as pool:
        work = Path(temporary)
        _link(CLANG, judge, work / "judge", "-fprofile-instr-generate", ROOT / "benchmarks" / "replay.c")
        for name, seed in _SEEDS.items():
            (work / "bin" / f"{name}_seed_corpus").mkdir(parents=True)
            (work / "bin" / f"{name}_seed_corpus" / "seed").write_text(seed)
            _link(_TOOLS / "fuzzer-cc", ours, work / "bin" / name, "-fsanitize=fuzzer", f"-DHARNESS={name}")
        print("| trial | project | equal split | ratio |\n|---|--:|--:|--:|")
        for trial in range(1, args.trials + 1):
            out, each_s = work / str(trial), args.seconds / len(_SEEDS)
            project: list[list[object]] = [
                ["project", work / "bin", "-o", out / "project", "-V", args.seconds]
            ]
            split: list[list[object]] = [
                [
                    "-i",
                    work / "bin" / f"{name}_seed_corpus",
                    "-o",
                    out / name,
                    "-V",
                    each_s,
                    "--",
                    work / "bin" / name,
                ]
                for name in _SEEDS
            ]
            list(pool.map(_fuzz, cores[:: 1 if trial % 2 else -1], (project, split)))
            together = _branches(
                judge, work / "judge", {name: out / "project" / name / "queue" for name in _SEEDS}
            )
            apart = _branches(
                judge, work / "judge", {name: out / name / "default" / "queue" for name in _SEEDS}
            )
            ratios.append(together / apart)
            print(f"| {trial} | {together:,} | {apart:,} | {ratios[-1]:.3f} |", flush=True)
    print(f"Median ratio {statistics.median(ratios):.3f}; ahead in {sum(r > 1 for r in ratios)} trials.")


if __name__ == "__main__":
    run_and_exit(main)
