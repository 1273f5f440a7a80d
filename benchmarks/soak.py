"""Memory and descriptors over a long campaign: `python -m benchmarks.soak -i SEEDS -- TARGET`."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks._command import positive, run_and_exit
from fuzzer.base.errors import RunError
from fuzzer.output.afl_stats import read_status

_SAMPLES = 30
_GROWTH_ALLOWED = 1.10


@dataclass(frozen=True)
class Usage:
    resident_mb: float
    descriptors: int
    processes: int


def measure(campaign: psutil.Process) -> Usage:
    """Of the campaign and all under it. The median of a few looks leaves out processes that come and go."""
    looks = []
    for _ in range(5):
        resident = descriptors = 0
        processes = [campaign, *campaign.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
                descriptors += process.num_fds()
        looks.append(Usage(resident / 2**20, descriptors, len(processes)))
        time.sleep(0.05)
    return sorted(looks, key=lambda usage: usage.resident_mb)[len(looks) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-i", dest="seeds", required=True, metavar="SEEDS")
    parser.add_argument("--minutes", type=positive, default=30)
    parser.add_argument("command", nargs="+", metavar="TARGET")
    args = parser.parse_args()
    samples = []
    with tempfile.TemporaryDirectory(prefix="soak-") as out:
        command = [sys.executable, "-m", "fuzzer", "-i", args.seeds, "-o", out, "--", *args.command]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as campaign:
            started = time.monotonic()
            print("minute  resident MB  descriptors  processes  corpus  executions")
            try:
                for number in range(1, _SAMPLES + 1):
                    minute = args.minutes * number / _SAMPLES
                    time.sleep(max(started + 60 * minute - time.monotonic(), 0))
                    if campaign.poll() is not None:
                        raise RunError(f"the campaign ended early, with code {campaign.returncode}")
                    usage, (status,) = measure(campaign), read_status(Path(out))["instances"]
                    samples.append(usage)
                    print(
                        f"{minute:6.1f} {usage.resident_mb:12.1f} {usage.descriptors:12} "
                        f"{usage.processes:10} {status['corpus']:7} {status['executions']:11}",
                        flush=True,
                    )
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    campaign.terminate()
    # The first third is left out: the corpus, which is held in memory, grows fastest then.
    # Medians, because one input may hold much memory for a moment.
    middle, last = samples[_SAMPLES // 3 : 2 * _SAMPLES // 3], samples[2 * _SAMPLES // 3 :]
    for figure in ("resident_mb", "descriptors"):
        before, after = (
            statistics.median(getattr(usage, figure) for usage in part) for part in (middle, last)
        )
        print(f"{figure}: a median of {before:.0f} in the middle third, {after:.0f} in the last")
        if after > before * _GROWTH_ALLOWED:
            raise RunError(f"{figure} grew by over {_GROWTH_ALLOWED - 1:.0%}")


if __name__ == "__main__":
    run_and_exit(main)
