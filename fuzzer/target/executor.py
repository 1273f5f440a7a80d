"""The executor: runs inputs on a target through the C core, and queues an event for each that matters.

It makes no choices. Stages decide what to run, and the evaluator decides what to keep.
"""

import contextlib
import enum
import zlib
from collections.abc import Iterator, Mapping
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
from fuzzer.target.events import Event, EventKind, Fault, read_event, read_fault
from fuzzer.target.features import HIT_COUNTS, Features
from fuzzer.target.forkserver import ForkServer
from fuzzer.target.havoc import HavocMutator
from fuzzer.target.native import ffi, lib, pointer, view
from fuzzer.target.sancov import describe_module

_VARIANTS = ("fast", "full", "trace")
_LOG_BYTES = 64 << 20
_PATTERN_INPUT_BYTES = 256 << 10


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


_FAULT_KINDS = {
    RunStatus.CRASHED: EventKind.CRASH,
    RunStatus.HUNG: EventKind.HANG,
    RunStatus.OUT_OF_MEMORY: EventKind.OUT_OF_MEMORY,
}


class Executor:
    """One thread at a time may use it. `other_builds` maps "full" or "trace" to a build of that variant.

    Another process may write the byte `stop`. Once it is not 0, any batch or start-up is given up.
    The source lines of SanitizerCoverage's edges take a while to look up, and are there only `with_lines`.
    """

    def __init__(
        self,
        target: Target,
        scratch: Path,
        max_input: int = lib.FF_MAX_INPUT,
        other_builds: Mapping[str, str] | None = None,
        notify: Notify = lambda _: None,
        stop: memoryview | None = None,
        with_lines: bool = False,
    ) -> None:
        self._with_lines = with_lines
        self._c: Any = ffi.new("struct ff_executor *")
        self._c.max_input = self.max_input = max_input
        self._c.execution_limit, self._c.batch_limit = 2**64 - 1, lib.FF_MAX_BATCH
        self.graph, self.comparisons, self.havoc = Graph(), Comparisons(self._c), HavocMutator(self._c)
        self.numbering = 0  # equal in executors that have loaded the same modules in the same order
        self.last_status = RunStatus.COMPLETED
        self.warm_up_input: bytes | None = None  # every runner starts as if it had run this
        # Sized for the largest target and never moved, because a library may be loaded during a batch.
        self._failed_counters = [np.zeros(lib.FF_MAX_EDGES, np.uint8) for _ in self._c.failed_counters]
        self._c.failed_counters = [pointer("uint8_t", seen) for seen in self._failed_counters]
        self._held: list[Event] = []  # taken from the C core, and not yet by the caller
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
                self._servers.append(ForkServer(build, scratch, max_input, notify, stop))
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

    @contextlib.contextmanager
    def timeout(self, timeout_ms: int) -> Iterator[None]:
        usual_ms = self.timeout_ms
        self.set_timeout(timeout_ms)
        try:
            yield
        finally:
            self.set_timeout(usual_ms)

    @contextlib.contextmanager
    def ignoring_stop(self) -> Iterator[None]:
        """For the little work that is done after the stop flag has been set."""
        flags = [server.c.interrupt for server in self._servers]
        for server in self._servers:
            server.c.interrupt = ffi.NULL
        try:
            yield
        finally:
            for server, flag in zip(self._servers, flags, strict=True):
                server.c.interrupt = flag

    def allow_only_ascii(self) -> None:
        """From now on, every input is turned into ASCII before it runs, and its events hold that."""
        self._c.only_ascii = True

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

    @property
    def exits(self) -> int:
        """How many of those were EXIT events, queued or not."""
        return int(self._c.exits)

    @property
    def failures(self) -> tuple[int, int]:
        """How many of those were crashes, and how many hangs."""
        return self._c.crashes, self._c.hangs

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
        self.take_events()
        return status

    def edges(self, data: bytes) -> Bytes:
        """Run the full variant. The result has a 1 for each edge taken, and is valid until the next run."""
        self._run(data, lib.FF_FULL)
        return self._edges[: len(self.graph.edges)]

    def all_edges(self, data: bytes) -> Bytes:
        """`edges`, including those of a library that this input is the first to load."""
        edges = self.edges(data)
        return self.edges(data) if self.refresh() else edges

    def start_up_edges(self) -> Bytes:
        """The edges that run before the first input, as in constructors. It starts the target twice more."""
        server = self._servers[lib.FF_FULL]
        self._edges[: len(self.graph.edges)] = 0
        lib.ff_set_start_variant(server.c, lib.FF_FULL)
        server.start()
        edges = self._edges[: len(self.graph.edges)].copy()
        lib.ff_set_start_variant(server.c, lib.FF_FAST)
        server.start()
        return edges

    def run_packed(self, packed: bytes) -> int:
        """Run a packed batch, and return how many of its bytes were consumed."""
        return int(lib.ff_run_packed(self._c, packed, len(packed)))

    def run_sequence(self, packed: bytes) -> tuple[Fault | None, int]:
        """Run packed inputs in one new runner, and queue no events. Returns how it failed, and on which."""
        self._revive_lost()
        finished = ffi.new("uint32_t *")
        self.last_status = RunStatus(lib.ff_run_sequence(self._c, packed, len(packed), finished))
        fault = self.last_fault
        self._revive_lost()
        return fault, finished[0]

    def keep_history(self) -> None:
        """From now on a crash's history is all that its runner ran, at the cost of a copy of each input."""
        if not self._fast.log:
            self.restart_runner()
            self._log = np.empty(_LOG_BYTES + 2 * self.max_input, np.uint8)
            self._fast.log, self._fast.log_room = pointer("uint8_t", self._log), len(self._log)

    def want_unfreed(self, inputs: int) -> None:
        """Ask for that many UNFREED events for each number of blocks, besides those with new coverage."""
        lib.ff_want_leaks(self._fast, inputs)

    def collect_patterns(self) -> None:
        """From now on, keep each input that hits a set of counters that none before it did."""
        self._patterns = np.zeros(lib.FF_PATTERN_BYTES, np.uint8)
        self._pattern_inputs = np.empty(_PATTERN_INPUT_BYTES, np.uint8)
        self._c.patterns = pointer("uint8_t", self._patterns)
        self._c.pattern_inputs = pointer("uint8_t", self._pattern_inputs)
        self._c.pattern_room = len(self._pattern_inputs)
        lib.ff_hash_patterns(self._fast)

    def take_patterns(self) -> bytes:
        """The inputs kept since the last call, packed."""
        size, self._c.pattern_size = self._c.pattern_size, 0
        return self._pattern_inputs[:size].tobytes() if size else b""

    def warm_up(self, data: bytes) -> None:
        """Have a harness's server run `data`, so that no runner pays for a slow first call, if it can."""
        lib.ff_set_warm_up(self._fast, data, len(data))
        with self.dropping_events():
            status = self.run(data)
        if status is RunStatus.COMPLETED:
            self.warm_up_input = data
            return
        lib.ff_set_warm_up(self._fast, ffi.NULL, 0)
        self.server.start()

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
    def last_fault(self) -> Fault | None:
        exited = self.last_status is RunStatus.COMPLETED and self._fast.exited
        kind = EventKind.EXIT if exited else _FAULT_KINDS.get(self.last_status)
        return None if kind is None else read_fault(kind, self._fast.status, self._fast.fault, self._fast)

    @property
    def unfreed(self) -> int:
        """How many more blocks it allocated than it freed, once `want_unfreed` has been called."""
        return int(self._fast.unfreed)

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
        return bool(self._c.event_count or self._held)

    def take_events(self) -> list[Event]:
        queued = [read_event(self._c.events[index], self._fast) for index in range(self._c.event_count)]
        lib.ff_clear_events(self._c)
        events, self._held = self._held + queued, []
        return events

    def forget_failure(self, event: Event, counters: bool = True) -> None:
        """Let a later failure with the same stack be queued again; and one with the same new `counters`."""
        self._c.known_faults[event.hash % lib.FF_KNOWN_FAULTS] = 0
        if counters:
            self._failed_counters[event.kind][event.keys] = 0

    @contextlib.contextmanager
    def dropping_events(self) -> Iterator[None]:
        """For experiments whose results must not count, such as a run with a checksum test bypassed."""
        earlier = self.take_events()
        yield
        for event in self.take_events():
            if event.hash:
                self.forget_failure(event)
        self._held = earlier

    # Keeping up with the target.

    def _revive(self, server: ForkServer) -> None:
        wipes_bounds = server.c.shm_corrupted and server is self.server
        server.revive()
        if wipes_bounds:
            lib.ff_restore_distance_bounds(self._c)

    def _revive_lost(self) -> None:
        for server in self._servers:
            if server.c.lost:
                self._revive(server)

    def refresh(self) -> bool:
        """Restart lost servers and read newly loaded modules. Returns whether the graph grew."""
        self._revive_lost()
        known = len(self.graph.paths)
        if self._fast.module_count == known:
            return False
        for index, path in enumerate(self.server.module_paths()[known:], known):
            if (share := self._fast.modules[index]).kind == lib.FF_MODULE_PASS:
                self._check_module(index, path, module := read_module(path))
            else:
                offsets = view(self._fast.edge_offsets + share.first_edge, share.edges, np.uint32).copy()
                module = describe_module(path, offsets, share.sites, self._with_lines)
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
