"""AFL++'s fuzzer_stats and plot_data, and the status of the instances in an output folder."""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fuzzer.base.files import lock_folder, write_atomic
from fuzzer.output.layout import FindingKind, instances, is_ours, saved_findings, saved_inputs

PLOT_COLUMNS = (
    *("relative_time", "cycles_done", "cur_item", "corpus_count", "pending_total", "pending_favs"),
    *("map_size", "saved_crashes", "saved_hangs", "max_depth", "execs_per_sec", "total_execs", "edges_found"),
)
_MAX_STATS_BYTES = 1 << 16
_LARGEST = 2**64  # a figure past this, like one that is no number, is damage


def write_stats(instance: Path, figures: Mapping[str, object]) -> None:
    """`figures` must have an `afl_banner`, the target's name."""
    # afl-whatsup evaluates these values as shell, so no other character of the user's may get in.
    banner = re.sub(r"[^\w./+-]", "_", str(figures["afl_banner"]), flags=re.ASCII)[-60:]
    lines = (f"{key:<17} : {value}\n" for key, value in {**figures, "afl_banner": banner}.items())
    write_atomic(instance / "fuzzer_stats", "".join(lines))


def read_stats(instance: Path) -> dict[str, str]:
    """The instance's fuzzer_stats; empty if it has none."""
    try:
        with open(instance / "fuzzer_stats", errors="replace") as file:
            lines = file.read(_MAX_STATS_BYTES).splitlines()
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def read_counts(instance: Path) -> dict[str, int]:
    """Those of the instance's statistics that are whole numbers."""
    return {
        key: int(text) for key, text in read_stats(instance).items() if text.isdecimal() and len(text) < 20
    }


def is_running(instance: Path) -> bool:
    """A live fuzzer holds the folder's lock. Its process number would not do: those are reused."""
    try:
        with lock_folder(instance, shared=True, wait=False):
            return False
    except BlockingIOError:
        return True


def _instance(folder: Path) -> dict[str, Any]:
    stats, running = read_stats(folder), is_running(folder)

    def number(key: str) -> float:
        try:
            value = float(stats.get(key, "").removesuffix("%"))
        except ValueError:
            return 0.0
        return value if 0 <= value < _LARGEST else 0.0

    def count(key: str) -> int | None:
        return int(number(key)) if key in stats else None

    found_at = number("last_find")
    return {
        "name": folder.name,
        "fuzzer": "frontier-fuzzer" if is_ours(folder) else "afl++",
        "target": stats.get("afl_banner", ""),
        "running": running,
        "pid": count("fuzzer_pid") if running else None,
        "seconds": int(number("run_time")),
        "executions": int(number("execs_done")),
        "executions_per_s": (number("execs_ps_last_min") or number("execs_per_sec")) if running else 0.0,
        "edges": int(number("edges_found")),
        "total_edges": count("total_edges"),
        "frontier": count("frontier_branches"),
        "corpus": len(saved_inputs(folder / "queue")),
        "stability": round(number("stability") / 100, 4) if "stability" in stats else None,
        "seconds_since_find": max(int(time.time() - found_at), 0) if found_at else None,
        "bugs": count("bugs"),
        # Counted in the folders, because fuzzer_stats may be seconds older than the last file.
        **{kind.value: len(saved_findings(folder, kind)) for kind in FindingKind},
    }


def read_status(out: Path) -> dict[str, Any]:
    """Totals, and each instance's figures. A figure that an instance does not keep is None."""
    found = [_instance(folder) for folder in instances(out)]
    summed = ("executions", "executions_per_s", *(kind.value for kind in FindingKind))
    return {
        "running": any(instance["running"] for instance in found),
        **{key: sum(instance[key] for instance in found) for key in summed},
        "instances": found,
    }
