"""Starting, watching and killing child processes.

Children are started with vfork and exec, as `subprocess` does. Nothing here or above forks the interpreter or
uses `preexec_fn`: either can deadlock while another thread holds a lock.
"""

import contextlib
import functools
import os
import selectors
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

T = TypeVar("T")
# One for each process id: a program that embeds us may fork, and the thread does not survive that.
_spawner = functools.cache(lambda pid: ThreadPoolExecutor(1, "spawner"))


class Child(Protocol):
    """The part of `subprocess.Popen` that is used here."""

    pid: int
    returncode: int | None

    def wait(self) -> int: ...


def spawn_long_lived(start: Callable[[], T]) -> T:
    """Call `start` on a thread that lasts as long as this process, and on the caller's cores.

    Linux sends a child its parent-death signal when the *thread* that started it ends. A child that must
    outlive the calling thread is therefore started through this function.
    """
    cores = os.sched_getaffinity(0)

    def on_spawner() -> T:
        os.sched_setaffinity(0, cores)
        return start()

    return _spawner(os.getpid()).submit(on_spawner).result()


def end_with_parent(signal_number: int) -> None:
    """Have the kernel send this process the signal when its parent ends."""
    import ctypes

    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal_number)


def has_exited(child: Child) -> bool:
    """Leaves the child unreaped, so that its process id cannot be reused before `kill_group`."""
    return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def watch(child: Child, pipes: Sequence[int], tick_s: float) -> Iterator[list[bytes]]:
    """Yield what has arrived on each of `pipes`, at least every `tick_s`, so that callers can check limits.

    Stops once the child has exited and the pipes are drained. The child is left unreaped.
    """
    with selectors.DefaultSelector() as selector, open(os.pidfd_open(child.pid), "rb") as exited:
        for descriptor in (*pipes, exited.fileno()):
            selector.register(descriptor, selectors.EVENT_READ)
        while (ready := [key.fd for key, _ in selector.select(tick_s)]) != [exited.fileno()]:
            chunks = [os.read(pipe, 1 << 16) if pipe in ready else b"" for pipe in pipes]
            for pipe, chunk in zip(pipes, chunks, strict=True):
                if pipe in ready and not chunk:
                    selector.unregister(pipe)
            yield chunks


def kill_group(child: Child) -> None:
    """Kill a child that leads its own session, and everything that it started; then reap it."""
    if child.returncode is None:  # once it is reaped, its id may belong to another process
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def describe_exit(code: int) -> str:
    with contextlib.suppress(ValueError):
        return f"was killed by {signal.Signals(-code if code < 0 else code - 128).name}"
    return f"exited with code {code}"
