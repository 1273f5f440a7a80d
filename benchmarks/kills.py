"""Kill -9 a campaign at random moments and resume it: `python -m benchmarks.kills -i SEEDS -- TARGET`."""

import argparse
import contextlib
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks._command import positive, run_and_exit
from fuzzer.base.errors import RunError
from fuzzer.base.records import read_record
from fuzzer.output.afl_stats import is_running
from fuzzer.output.layout import FindingKind, saved_inputs

_MARK = "FUZZER_KILLS_MARK"


def survivors(variable: str, value: str, patience_s: float = 5) -> list[str]:
    """The processes with this in their environment that have not ended within `patience_s`."""
    deadline = time.monotonic() + patience_s
    while True:
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(variable) == value:
                    found.append(f"{process.pid} {' '.join(process.cmdline())}")
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.05)


def saved(instance: Path) -> dict[Path, bytes]:
    folders = ("queue", *(kind.value for kind in FindingKind))
    return {path: path.read_bytes() for name in folders for path in saved_inputs(instance / name)}


def check_folder(instance: Path, earlier: dict[Path, bytes]) -> dict[Path, bytes]:
    """Returns what is saved, having checked that it includes `earlier` and that nothing is half there."""
    now = saved(instance)
    for path, data in earlier.items():
        if now.get(path) != data:
            raise RunError(f"{path}: {'changed' if path in now else 'lost'}")
    for name in ("queue", *(kind.value for kind in FindingKind)):
        numbers = [int(path.name[3:9]) for path in saved_inputs(instance / name)]
        if numbers != list(range(len(numbers))):
            raise RunError(f"{instance / name}: the ids are not contiguous")
    for path in instance.glob("*.json"):
        read_record(path, dict, "a kill must never do that")
    for path in instance.glob("fuzzer_stats"):
        if not re.search(r"^afl_version .*\n\Z", path.read_text(), re.M):
            raise RunError(f"{path}: cut short")
    for path in instance.glob("plot_data"):
        if any(row.count(",") != 12 or row[-1] != "\n" for row in path.read_text().splitlines(True)):
            raise RunError(f"{path}: has half a row")
    return now


def kill_and_resume(
    seeds: str, out: Path, flags_and_target: Sequence[str], delays_s: Sequence[float]
) -> dict[Path, bytes]:
    """Returns what was saved in the end. A delay counts from when the campaign first writes."""
    instance, kept = out / "default", dict[Path, bytes]()

    def start(*flags: str) -> "subprocess.Popen[bytes]":
        inputs = "-" if saved_inputs(instance / "queue") else seeds
        return subprocess.Popen(
            [sys.executable, "-m", "fuzzer", "-i", inputs, "-o", str(out), *flags, *flags_and_target],
            env={**os.environ, _MARK: str(out)},
            stdout=subprocess.DEVNULL,
        )

    for delay_s in delays_s:
        with start() as campaign:
            while campaign.poll() is None and not (instance.is_dir() and is_running(instance)):
                time.sleep(0.005)
            time.sleep(delay_s)
            # Read while it writes: a file that could be seen half written would differ afterwards.
            kept = saved(instance) | kept
            campaign.kill()
        if campaign.returncode != -9:
            raise RunError(f"the campaign ended by itself, with code {campaign.returncode}")
        if left := survivors(_MARK, str(out)):
            raise RunError(f"processes were left: {', '.join(left)}")
        kept = check_folder(instance, kept)
    if code := start("-E", "0").wait():
        raise RunError(f"the last resume ended with code {code}")
    if left := [path.name for path in out.rglob(".*") if path.name != ".pending" or any(path.iterdir())]:
        raise RunError(f"files were left: {', '.join(left)}")
    return check_folder(instance, kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-i", dest="seeds", required=True, metavar="SEEDS")
    parser.add_argument("-j", dest="workers", type=positive, default=1)
    parser.add_argument("--kills", type=positive, default=50)
    parser.add_argument("--within-s", type=positive, default=2, help="the latest moment for a kill")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("command", nargs="+", metavar="TARGET")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    delays_s = [rng.uniform(0, args.within_s) for _ in range(args.kills)]
    with tempfile.TemporaryDirectory(prefix="kills-") as out:
        kept = kill_and_resume(
            args.seeds, Path(out), ["-j", str(args.workers), "--", *args.command], delays_s
        )
    crashes = sum(path.parent.name == "crashes" for path in kept)
    print(f"{args.kills} kills: {len(kept)} inputs saved, {crashes} of them crashes; none lost or changed")


if __name__ == "__main__":
    run_and_exit(main)
