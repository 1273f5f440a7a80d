"""Calls that depend on their arguments alone, as Ray tasks. Ray repeats one whose node dies."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from fuzzer.base.errors import RunError
from fuzzer.cluster.bundle import Bundle, Unpacked
from fuzzer.cluster.bundler import Bundler
from fuzzer.cluster.release import check_release, explain, release
from fuzzer.findings.build import Build

P = ParamSpec("P")
T = TypeVar("T")
_POLL_S = 0.2
_PIECES = 4  # for each slot, so that a slow node does not hold up the rest


def _call(drivers: str, function: Callable[..., T], args: Any, kwargs: Any) -> T:
    check_release(drivers)
    return function(*args, **kwargs)


class Shards(ThreadPoolExecutor):
    """An executor whose calls run on the cluster, at most `slots` at a time."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots, "shard")
        self.slots = slots
        self._task: Any = ray.remote(_call).options(max_retries=-1, scheduling_strategy="SPREAD")
        self._closing = threading.Event()

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(self._run, function, args, kwargs)

    def _run(self, function: Callable[..., T], args: Any, kwargs: Any) -> T:
        result = self._task.remote(release(), function, args, kwargs)
        while not ray.wait([result], timeout=_POLL_S)[0]:
            if self._closing.is_set():
                raise CancelledError
        try:
            value: T = ray.get(result)
        except RayError as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, RunError):
                raise type(error.cause)(f"on a node: {error.cause}") from None
            raise RunError(f"on a node: {explain(error)}") from None
        return value

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._closing.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def _on_node(
    run: Callable[[Build, Sequence[bytes]], list[T]], bundle: Bundle, build: Build, inputs: Sequence[bytes]
) -> list[T]:
    with contextlib.closing(Unpacked(bundle)) as files:
        return run(dataclasses.replace(build, target=files.target(build.target)), inputs)


def sharded(
    run: Callable[[Build, Sequence[bytes]], list[T]], shards: Shards, shipped: Sequence[Path]
) -> Callable[[Build, Sequence[bytes]], list[T]]:
    """`run` gives a result for each input. This sends it the build, and shares the inputs out."""
    packed: dict[Build, tuple[Bundle, Build]] = {}

    def run_on_nodes(build: Build, inputs: Sequence[bytes]) -> list[T]:
        if build not in packed:
            bundler = Bundler(build.target, shipped)
            travelling = dataclasses.replace(build, target=bundler.add_target(build.target))
            packed[build] = bundler.close(), travelling
        job = functools.partial(_on_node, run, *packed[build])
        size = max(-(-len(inputs) // (_PIECES * shards.slots)), 1)
        pieces = [shards.submit(job, inputs[at : at + size]) for at in range(0, len(inputs), size)]
        return [result for piece in pieces for result in piece.result()]

    return run_on_nodes
