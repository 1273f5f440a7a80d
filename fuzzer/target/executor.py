"""The executor: runs inputs on a target through the C core, and queues an event for each that matters.

It makes no choices. Stages decide what to run, and the evaluator decides what to keep.
"""

import contextlib
import enum
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.base.text import Notify
from fuzzer.target.arrays import Bytes
from fuzzer.target.cfg import Graph
from fuzzer.target.command import Target
from fuzzer.target.comparisons import Comparisons
from fuzzer.target.elf import Module, read_module
from fuzzer.target.features import HIT_COUNTS, Features
from fuzzer.target.forkserver import ForkServer
from fuzzer.target.havoc import HavocMutator
from fuzzer.target.native import ffi, lib, pointer, view

_VARIANTS = ("fast", "full", "trace")


class RunStatus(enum.IntEnum):
    """How one run ended."""

    COMPLETED = lib.FF_COMPLETED
    CRASHED = lib.FF_CRASHED
    HUNG = lib.FF_HUNG
    OUT_OF_MEMORY = lib.FF_OUT_OF_MEMORY
    INTERRUPTED = lib.FF_HALTED
    SERVER_LOST = lib.FF_LOST

    @classmethod
    def _missing_(cls, value: object) -> "RunStatus":
        return cls.SERVER_LOST  # a status that no single run can have: the target wrote over it


class EventKind(enum.IntEnum):
    CRASH = lib.FF_EVENT_CRASH
    HANG = lib.FF_EVENT_HANG
    OUT_OF_MEMORY = lib.FF_EVENT_OUT_OF_MEMORY
    COVERAGE = lib.FF_EVENT_COVERAGE
    CLOSER = lib.FF_EVENT_CLOSER


@dataclass(frozen=True, slots=True)
class Event:
    """An input that the C core found interesting."""

    kind: int  # an EventKind
    data: bytes
    # What was new: packed hit counts (COVERAGE), cmp sites (CLOSER), or else a failure's place and counters.
    keys: list[int]
    status: int = 0  # of a crash, as from waitpid; 0 if the target corrupted the shared memory
    history: bytes = b""  # of a crash: the batch's earlier inputs, packed


class Executor:
    """One thread at a time may use it. `other_builds` maps "full" or "trace" to a build of that variant."""

    def __init__(
        self,
        target: Target,
        scratch: Path,
        max_input: int = lib.FF_MAX_INPUT,
        other_builds: Mapping[str, str] | None = None,
        notify: Notify = lambda _: None,
    ) -> None:
        self._c: Any = ffi.new("struct ff_executor *")
        self._c.max_input = self.max_input = max_input
        self._c.execution_limit, self._c.batch_limit = 2**64 - 1, lib.FF_MAX_BATCH
        self.graph, self.comparisons, self.havoc = Graph(), Comparisons(self._c), HavocMutator(self._c)
        self.numbering = 0  # equal in executors that have loaded the same modules in the same order
        self.last_status = RunStatus.COMPLETED
        # Sized for the largest target and never moved, because a library may be loaded during a batch.
        self._faults = [np.zeros(lib.FF_FAULT_PLACES + lib.FF_MAX_EDGES, np.uint8) for _ in range(3)]
        self._c.faults = [pointer("uint8_t", seen) for seen in self._faults]
        self._packed = np.empty(lib.FF_MAX_EDGES, np.uint32)
        self._packed_pointer = pointer("uint32_t", self._packed)
        with contextlib.ExitStack() as closing:
            closing.callback(lib.ff_executor_close, self._c)
            self._servers: list[ForkServer] = []  # by variant; usually one server runs all three
            for variant in _VARIANTS:
                program = (other_builds or {}).get(variant)
                if self._servers and not program:
                    self._servers.append(self._servers[0])
                    continue
                build = target.with_program(program) if program else target
                build.check()
                self._servers.append(ForkServer(build, scratch, max_input, notify))
                closing.callback(self._servers[-1].close)
            self._c.targets = [server.c for server in self._servers]
            self.server, self._fast = self._servers[0], self._servers[0].c
            # The hit-count buckets that the target treats as old, as in `Seen.buckets`.
            self.runner_seen: Bytes = view(self._fast.runner_seen, lib.FF_MAX_EDGES, np.uint8)
            self._edges: Bytes = view(self._servers[lib.FF_FULL].c.edges, lib.FF_MAX_EDGES, np.uint8)
            self.refresh()
            self.close = closing.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Limits. The calls that run many inputs return early once `must_stop` holds.

    @property
    def timeout_ms(self) -> int:
        return int(self._fast.timeout_ms)

    def set_timeout(self, timeout_ms: int) -> None:
        for server in self._servers:
            server.c.timeout_ms = timeout_ms

    def stop_on(self, flag: memoryview) -> None:
        """Give up any batch once this byte, which another process may write, is not 0."""
        self._stop_flag = np.frombuffer(flag, np.uint8)
        for server in self._servers:
            server.c.interrupt = pointer("uint8_t", self._stop_flag)

    def limit_executions(self, total: int) -> None:
        self._c.execution_limit = total

    def limit_batches(self, inputs: int) -> None:
        self._c.batch_limit = inputs

    def limit_time(self, seconds: float | None) -> None:
        self._c.deadline_ns = 0 if seconds is None else lib.ff_now_ns() + int(seconds * 1e9)

    @property
    def must_stop(self) -> bool:
        return bool(lib.ff_must_stop(self._c))

    @property
    def executions(self) -> int:
        return int(self._c.executions)

    # Running inputs.

    def _run(self, data: bytes, variant: int) -> RunStatus:
        server = self._servers[variant]
        if server.c.lost:
            self._revive(server)
        self.last_status = RunStatus(lib.ff_probe(self._c, data, len(data), variant))
        if server.c.shm_corrupted:
            self._revive(server)  # so that the caller reads empty maps, and not garbage
        return self.last_status

    def run(self, data: bytes) -> RunStatus:
        """Run one input on the fast variant. Like any run, it may queue events."""
        return self._run(data, lib.FF_FAST)

    def replay(self, data: bytes) -> RunStatus:
        """`run`, for a caller that wants no events. Those already queued are dropped too."""
        status = self.run(data)
        lib.ff_clear_events(self._c)
        return status

    def edges(self, data: bytes) -> Bytes:
        """Run the full variant. The result has a 1 for each edge taken, and is valid until the next run."""
        self._run(data, lib.FF_FULL)
        return self._edges[: len(self.graph.edges)]

    def all_edges(self, data: bytes) -> Bytes:
        """`edges`, including those of a library that this input is the first to load."""
        edges = self.edges(data)
        return self.edges(data) if self.refresh() else edges

    def run_packed(self, packed: bytes) -> int:
        """Run a packed batch, and return how many of its bytes were consumed."""
        return int(lib.ff_run_packed(self._c, packed, len(packed)))

    def run_harness_mutator(self, data: bytes, count: int) -> None:
        lib.ff_run_custom(self._c, data, len(data), count)

    def trim(self, data: bytes, exact: Features, hit: Features, runs: int) -> bytes:
        """Shorten `data` while it keeps the buckets in `exact` and still hits the counters in `hit`."""
        keep, buffer = np.concatenate([exact.packed(), hit.packed()]), ffi.new("uint8_t[]", data)
        size = lib.ff_trim(self._c, buffer, len(data), pointer("uint32_t", keep), len(keep), len(exact), runs)
        return bytes(ffi.buffer(buffer, size))

    def restart_runner(self) -> None:
        """Start the next input from the fork point, without the state that earlier inputs left."""
        lib.ff_target_end_runner(self._fast)

    # What the last run of the fast variant left behind.

    @property
    def accepted(self) -> bool:
        """Whether it ran to its end, and the harness did not reject the input by returning -1."""
        return self.last_status is RunStatus.COMPLETED and not self._fast.rejected

    @property
    def last_run_s(self) -> float:
        return float(self._fast.run_ns / 1e9)

    @property
    def last_crash(self) -> tuple[int, int]:
        """Its wait status, and the faulting instruction's offset within its page."""
        return self._fast.status, self._fast.crash_place

    @property
    def counter_count(self) -> int:
        return int(self._fast.counter_count)

    def hit_counts(self) -> Features:
        count = lib.ff_features(self._fast.counters, self._fast.counter_count, self._packed_pointer)
        return Features(HIT_COUNTS, self._packed[:count] >> 3, self._packed[:count].astype(np.uint8) & 7)

    def unrepeated(self, reported: list[int]) -> dict[int, int]:
        """The counters that are not in the bucket that a COVERAGE event reported, each with its count."""
        counts = self._fast.counters
        return {n >> 3: counts[n >> 3] for n in reported if lib.ff_bucket(counts[n >> 3]) != 1 << (n & 7)}

    def path_hash(self) -> int:
        return int(lib.ff_path_hash(self._fast.counters, self._fast.counter_count))

    # Events.

    @property
    def has_events(self) -> bool:
        return bool(self._c.event_count)

    def take_events(self) -> list[Event]:
        events = [
            Event(
                event.kind,
                ffi.buffer(event.data, event.size)[:],
                ffi.unpack(event.keys, event.key_count),
                event.status,
                ffi.buffer(event.history, event.history_size)[:] if event.history_size else b"",
            )
            for event in (self._c.events[index] for index in range(self._c.event_count))
        ]
        lib.ff_clear_events(self._c)
        return events

    def forget_failure(self, event: Event) -> None:
        """Let a later failure with the same keys be queued again."""
        self._faults[event.kind][event.keys] = 0

    # Keeping up with the target.

    def _revive(self, server: ForkServer) -> None:
        wipes_bounds = server.c.shm_corrupted and server is self.server
        server.revive()
        if wipes_bounds:
            lib.ff_restore_distance_bounds(self._c)

    def refresh(self) -> bool:
        """Restart lost servers and read newly loaded modules. Returns whether the graph grew."""
        for server in self._servers:
            if server.c.lost:
                self._revive(server)
        known = len(self.graph.paths)
        if self._fast.module_count == known:
            return False
        for index, path in enumerate(self.server.module_paths()[known:], known):
            module = read_module(path)
            self._check_module(index, path, module)
            self.graph.add(path, module)
            self.numbering = zlib.crc32(module.tables["functions"]["key_low"].tobytes(), self.numbering)
        self.comparisons.describe(self.graph)
        return True

    def _check_module(self, index: int, path: str, module: Module) -> None:
        """The file must be the one that is running, and each variant's build must be of the same code."""
        if len(module.tables["edges"]) != self.server.module_sizes()[index]:
            raise UsageError(f"{path}: changed while it was running; resume with -i -")
        for number, (variant, server) in enumerate(zip(_VARIANTS, self._servers, strict=True)):
            paths = server.module_paths()
            if index >= len(paths):
                continue
            build = module if server is self.server else read_module(paths[index])
            if not build.variants >> number & 1:
                remedy = f"name a build that has it with --{variant}, or " if number else ""
                raise UsageError(
                    f"{paths[index]}: has no {variant} variant; {remedy}build without FUZZER_INST_MODE"
                )
            if not np.array_equal(
                build.tables["functions"]["key_low"], module.tables["functions"]["key_low"]
            ):
                raise UsageError(f"{paths[index]}: not built from the same source and flags as {path}")
