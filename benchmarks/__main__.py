"""Compares frontier-fuzzer with AFL++ and libFuzzer on real libraries. Run it again to resume."""

import argparse
import os
import signal
import sys
from pathlib import Path

from benchmarks import builds, trials
from benchmarks._command import DEFAULT_BUILDS, add_builds_flag, positive, run_and_exit
from benchmarks.fuzzers import BUILT_IN, Mode, parse_variant
from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, available = parser.add_argument, sorted(os.sched_getaffinity(0))
    add(
        "--targets",
        nargs="+",
        choices=builds.libraries(),
        default=builds.MAIN_TARGETS,
        metavar="NAME",
        help=f"of {', '.join(builds.libraries())} (default: {', '.join(builds.MAIN_TARGETS)})",
    )
    add(
        "--fuzzers",
        nargs="*",
        choices=list(BUILT_IN),
        default=list(BUILT_IN),
        metavar="NAME",
        help=f"of {', '.join(BUILT_IN)} (default: all)",
    )
    add("--modes", nargs="+", type=Mode, choices=list(Mode), default=list(Mode), help="default: both")
    add(
        "--variant",
        action="append",
        default=[],
        metavar="NAME='VAR=VALUE --flag'",
        help="also run ours with this environment and these flags; may be repeated",
    )
    add("--trials", type=positive, default=5, metavar="N", help="default: 5")
    add("--seconds", type=positive, default=60, metavar="N", help="the length of a trial (default: 60)")
    add(
        "--cores",
        nargs="+",
        type=int,
        choices=available,
        default=available[-1:],
        metavar="ID",
        help="run one trial at a time on each (default: the last core)",
    )
    add(
        "--results", type=Path, default=DEFAULT_BUILDS / "results", metavar="DIR", help="default: %(default)s"
    )
    add_builds_flag(parser)
    add("--reuse-builds", action="store_true", help="keep builds whose recipe or compiler has since changed")
    add("--stop-after", type=positive, metavar="SECONDS", help="start no trial that would fuzz past this")
    add("--report-only", action="store_true", help="run nothing; report what is stored")
    return parser


def main() -> None:
    args = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    variants = [parse_variant(text) for text in args.variant]
    if len({variant.name for variant in variants}) < len(variants):
        raise UsageError("--variant: two have the same name; give each its own")
    # Round by round, so that a machine whose speed drifts, or a benchmark cut short, treats all alike.
    planned = [
        trials.Trial(target, mode, fuzzer, number, args.seconds)
        for number in range(1, args.trials + 1)
        for target in dict.fromkeys(args.targets)
        for mode in dict.fromkeys(args.modes)
        for fuzzer in [*(BUILT_IN[name] for name in dict.fromkeys(args.fuzzers)), *variants]
        if mode in fuzzer.modes
    ]
    results, missing = args.results.absolute(), trials.Missing()
    if not args.report_only:
        settings = trials.Settings(
            results, args.builds, sorted(set(args.cores)), args.stop_after, args.reuse_builds
        )
        missing = trials.run_all(planned, settings)
    stored = [trials.load(trial.path(results)) for trial in planned if trial.path(results).exists()]
    if not stored:
        missing.raise_failures()
        raise UsageError(f"{results}: holds no result of {args.seconds} s for these targets and fuzzers")

    from benchmarks import report  # scipy and matplotlib take a second to load

    folder, text = results / f"{args.seconds}s", report.markdown(stored)
    write_atomic(folder / "report.md", text)
    report.plot(stored, folder / "coverage.png")
    print(text)
    print(f"Wrote report.md and coverage.png in {folder}", file=sys.stderr)
    if missing.unstarted:
        print(f"{len(missing.unstarted)} trials are left; run the same command again", file=sys.stderr)
    missing.raise_failures()


if __name__ == "__main__":
    run_and_exit(main)
