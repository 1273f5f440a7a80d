"""Finding cores that no other fuzzer is pinned to."""

import contextlib
import os
import socket

import psutil

from fuzzer.base.errors import UsageError


def _pinned_elsewhere() -> set[int]:
    taken = set()
    for process in psutil.process_iter(["cpu_affinity", "cmdline"]):
        # Kernel threads are pinned too, and have no command line.
        if (
            process.info["cmdline"]
            and len(process.info["cpu_affinity"] or ()) == 1
            and process.pid != os.getpid()
        ):
            taken.update(process.info["cpu_affinity"])
    return taken


def _claim(core: int, claims: contextlib.ExitStack) -> bool:
    """Two campaigns that start at once see the same free core. Only one can bind this abstract socket."""
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0frontier-fuzzer-core-{core}")
    except OSError:
        holder.close()
        return False
    claims.enter_context(holder)
    return True


def check_cores(count: int, first: int | None) -> None:
    allowed = os.sched_getaffinity(0)
    if first is not None and not allowed.issuperset(range(first, first + count)):
        wanted = f"core {first}" if count == 1 else f"cores {first} to {first + count - 1}"
        raise UsageError(f"--cpu-id: {wanted} cannot be had; this process may use {sorted(allowed)}")


def claim_cores(count: int, first: int | None, claims: contextlib.ExitStack) -> list[int | None]:
    """A core for each worker, or None once none is free. With `first`, that core and those after it."""
    if first is not None:
        os.sched_setaffinity(0, range(first, first + count))
        return list(range(first, first + count))
    allowed = os.sched_getaffinity(0)
    if len(allowed) == 1:
        return [*allowed] * count
    free = (core for core in sorted(allowed - _pinned_elsewhere(), reverse=True) if _claim(core, claims))
    return [next(free, None) for _ in range(count)]
