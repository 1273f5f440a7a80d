"""Starting children that live as long as this process, whichever thread asks for them."""

import functools
import os
import queue
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future

_Start = Callable[[], "subprocess.Popen[bytes]"]
_Requests = queue.SimpleQueue[tuple[_Start, "Future[subprocess.Popen[bytes]]"]]


def spawn(start: _Start) -> "subprocess.Popen[bytes]":
    """Call `start` on a thread that never ends: PDEATHSIG fires when the spawning *thread* does."""
    child: Future[subprocess.Popen[bytes]] = Future()
    _spawner(os.getpid()).put((start, child))
    return child.result()


@functools.cache
def _spawner(pid: int) -> _Requests:
    """One for each process id, since a fork inherits the queue but not its thread."""
    requests: _Requests = queue.SimpleQueue()
    threading.Thread(target=_serve, args=(requests,), name="spawner", daemon=True).start()
    return requests


def _serve(requests: _Requests) -> None:
    while True:
        start, child = requests.get()
        try:
            child.set_result(start())
        except Exception as error:
            child.set_exception(error)
        del start, child
