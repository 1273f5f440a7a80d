"""Two Ray workers beside local -j 2, and the driver's load under many simulated workers."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks._command import add_builds_flag, positive, run_and_exit
from benchmarks.builds import ROOT, Kind, build
from fuzzer.base.errors import UsageError
from fuzzer.cluster.connection import LOCAL, connected
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import saved_inputs
from fuzzer.target.command import Target


def _executions(harness: Path, args: argparse.Namespace, validation: int, *flags: str) -> int:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fuzzer", "-i", ROOT / "seeds" / args.target, "-o", out, "--json"]
        command += ["-V", str(args.seconds), "-s", str(validation), "-j", "2", *flags, "--", harness]
        return int(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["executions"])


def _speed(harness: Path, args: argparse.Namespace) -> None:
    pairs = []
    for validation in range(args.trials):
        pairs.append(
            (_executions(harness, args, validation), _executions(harness, args, validation, "--ray", LOCAL))
        )
        print(f"local {pairs[-1][0]:,}, Ray {pairs[-1][1]:,}", file=sys.stderr)
    local, on_ray = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{args.target}: median executions, local {local:,.0f}, Ray {on_ray:,.0f}; ratio {on_ray / local:.3f}"
    )


class _Meter(Extension):
    """Watches a campaign, from when every worker has reported."""

    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._first: tuple[float, float, int] | None = None
        self.cores = self.saved_a_second = 0.0

    def poll(self, campaign: Campaign) -> None:
        now = (time.monotonic(), time.process_time(), len(campaign.output.queue.paths))
        if not self._first:
            self._first = now if all(worker.started for worker in campaign.stats.workers) else None
        elif (elapsed_s := now[0] - self._first[0]) >= self._seconds and not campaign.stop_reason:
            self.cores, self.saved_a_second = ((now[n] - self._first[n]) / elapsed_s for n in (1, 2))
            campaign.stop("measured")


def _simulate(harness: Path, args: argparse.Namespace) -> None:
    queue = [path for path in saved_inputs(args.campaign / "default" / "queue") if ",op:" in path.name]
    times = [int(found[1]) / 1000 for path in queue if (found := re.search(r"time:(\d+)", path.name))]
    if len(times) < 100:
        raise UsageError(f"{args.campaign}: too few finds; name the output folder of a real campaign")
    late = sum(at > times[-1] / 2 for at in times) / (times[-1] / 2)
    inputs = [path.read_bytes() for path in queue]
    print(
        f"Simulation. The real campaign found {len(times) / times[-1]:.0f} inputs/s, "
        f"{late:.1f} in its second half;"
    )
    print(f"they average {statistics.mean(map(len, inputs)):.0f} bytes.\n")
    print(
        "| workers | reports/s | of them new/s | saved/s | driver, cores | worst wait, s |\n"
        "|--:|--:|--:|--:|--:|--:|"
    )
    driver_core, *other_cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, other_cores)  # for Ray's own processes, and the simulated workers
    with connected(LOCAL, 1):
        from benchmarks.simulated import Crowd
        from fuzzer.cluster.pool import Cluster

        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), [driver_core])
        for copies, factor in args.loads:
            with tempfile.TemporaryDirectory() as out:
                settings = Settings(
                    Target((str(harness),)), Path(out), ROOT / "seeds" / args.target, workers=args.workers
                )
                crowd, meter = Crowd(inputs, late * factor, copies, args.workers), _Meter(args.seconds)
                Campaign(settings, lambda _: None, [Cluster(place=crowd.place), meter]).run()
            cells = (args.workers, late * factor * copies, late * factor, meter.saved_a_second)
            print(
                f"| {' | '.join(f'{n:,.0f}' for n in cells)} | {meter.cores:.2f} | "
                f"{crowd.worst_wait_s():.1f} |",
                flush=True,
            )


def _load(text: str) -> tuple[int, int]:
    factor, _, copies = text.partition("x")
    return positive(copies or "1"), positive(factor)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    actions = parser.add_subparsers(required=True)
    for name, run, seconds in (("speed", _speed, 60), ("simulate", _simulate, 8)):
        action = actions.add_parser(name)
        action.set_defaults(run=run)
        action.add_argument("target")
        action.add_argument("--seconds", type=positive, default=seconds, help="default: %(default)s")
        add_builds_flag(action)
    actions.choices["speed"].add_argument("--trials", type=positive, default=3)
    add = actions.choices["simulate"].add_argument
    add("campaign", type=Path, help="the output folder of a real one-worker campaign")
    add("--workers", type=positive, default=1000)
    add(
        "--loads",
        nargs="+",
        type=_load,
        default=[(1, 1), (10, 1), (1, 10), (1, 30), (1, 100)],
        metavar="FACTOR[xCOPIES]",
        help="new inputs come at FACTOR times the real campaign's late rate, each reported by COPIES workers",
    )
    args = parser.parse_args()
    args.run(build(args.target, Kind.OURS, args.builds) / "harness", args)


if __name__ == "__main__":
    run_and_exit(main)
