"""Python's handle on the C executor: the running targets, their graph, and the arrays that C reads."""

import contextlib
import dataclasses
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fuzzer.base.errors import UsageError
from fuzzer.target.cfg import Graph
from fuzzer.target.command import Target
from fuzzer.target.elf import NONE, read_module
from fuzzer.target.forkserver import ForkServer
from fuzzer.target.native import Bytes, Words, ffi, lib, pointer, view

VARIANTS = ("fast", "full", "trace")
_SITE = np.dtype(
    [(name, "u1") for name in ("kind", "bytes", "flags", "open")]
    + [("first_case", "u4"), ("case_count", "u4")]
)
_RECORD = np.dtype([("site", "u4"), ("turn", "u4"), ("left", "u8"), ("right", "u8")])


@dataclass(frozen=True, slots=True)
class Event:
    kind: int
    data: bytes
    news: list[int]
    status: int
    history: bytes


@dataclass(frozen=True, slots=True)
class Comparison:
    """A site's operands in one run. Numbers are little-endian, in the site's width."""

    kind: str  # integer, float or memory
    left: bytes
    right: bytes
    distance: int
    signed: bool = False

    def show(self, operand: bytes) -> str:
        if self.kind == "memory":
            return repr(operand)[1:]
        if self.kind == "float":
            return repr(struct.unpack("<f" if len(operand) == 4 else "<d", operand)[0])
        value = int.from_bytes(operand, "little", signed=self.signed)
        return str(value) if abs(value) < 10 else hex(value)


def grown(array: Any, size: int, fill: float = 0) -> Any:
    return np.concatenate([array, np.full(size - len(array), fill, array.dtype)])


class Executor:
    """`other_builds` maps "full" or "trace" to a program that has that variant alone."""

    def __init__(
        self,
        target: Target,
        scratch: Path,
        max_input: int,
        other_builds: dict[str, str] | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.c: Any = ffi.new("struct ff_executor *")
        self.c.max_input = max_input
        self.c.execution_limit = 2**64 - 1
        self.c.batch_limit = lib.FF_MAX_BATCH
        self.graph = Graph()
        self.numbering = 0  # equal in workers that have loaded the same modules in the same order
        self.last_outcome: int = lib.FF_COMPLETED
        self.least_distances = np.zeros(0, np.uint64)
        self.sites = np.zeros(0, _SITE)
        self.case_open = np.zeros(0, np.uint8)
        # Sparse until written, and never moved: a library may be loaded in the middle of a batch.
        self.faults = [np.zeros(lib.FF_FAULT_PLACES + lib.FF_MAX_EDGES, np.uint8) for _ in range(3)]
        self.c.faults = [pointer("uint8_t", seen) for seen in self.faults]
        self._features = np.empty(lib.FF_MAX_EDGES, np.uint32)
        self._features_pointer = pointer("uint32_t", self._features)
        self._closing = contextlib.ExitStack()
        with self._closing:
            self._closing.callback(lib.ff_clear_events, self.c)
            self.servers: list[ForkServer] = []
            for variant in VARIANTS:
                program = (other_builds or {}).get(variant)
                build = dataclasses.replace(target, argv=(program, *target.argv[1:])) if program else target
                if program or not self.servers:
                    build.check()
                    self.servers.append(ForkServer(build, scratch, max_input, notify))
                    self._closing.callback(self.servers[-1].close)
                else:
                    self.servers.append(self.servers[0])
            self.c.targets = [server.c for server in self.servers]
            self.fast = self.servers[0]
            self.known: Bytes = view(self.fast.c.known, lib.FF_MAX_EDGES, np.uint8)
            self._edges: Bytes = view(self.servers[lib.FF_FULL].c.edges, lib.FF_MAX_EDGES, np.uint8)
            self.refresh()
            self._closing = self._closing.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.close()

    def set_timeout(self, timeout_ms: int) -> None:
        for server in self.servers:
            server.c.timeout_ms = timeout_ms

    def _revive(self, server: ForkServer) -> None:
        wipes_gates = server.c.shm_corrupted and server is self.fast
        server.revive()
        if wipes_gates:
            lib.ff_restore_distance_bounds(self.c)

    def refresh(self) -> bool:
        """Restart lost servers and read newly loaded modules. Returns whether the graph grew."""
        for server in self.servers:
            if server.c.lost:
                self._revive(server)
        known = len(self.graph.paths)
        if self.fast.c.module_count == known:
            return False
        sizes = self.fast.module_sizes()
        for index, path in enumerate(self.fast.module_paths()[known:], known):
            module = read_module(path)
            if len(module.tables["edges"]) != sizes[index]:
                raise UsageError(f"{path}: changed while it was running; resume with -i -")
            for number, (variant, server) in enumerate(zip(VARIANTS, self.servers, strict=True)):
                paths = server.module_paths()
                if index >= len(paths):
                    continue
                build = module if server is self.fast else read_module(paths[index])
                if not build.variants >> number & 1:
                    remedy = f"name a build that has it with --{variant}, or " if number else ""
                    raise UsageError(
                        f"{paths[index]}: has no {variant} variant; {remedy}build without FUZZER_INST_MODE"
                    )
                if not np.array_equal(
                    build.tables["functions"]["key_low"], module.tables["functions"]["key_low"]
                ):
                    raise UsageError(f"{paths[index]}: not built from the same source and flags as {path}")
            self.graph.add(path, module)
            self.numbering = zlib.crc32(module.tables["functions"]["key_low"].tobytes(), self.numbering)
        self._describe_sites()
        return True

    def _describe_sites(self) -> None:
        graph = self.graph
        sites = np.zeros(len(graph.sites), _SITE)
        for column in ("kind", "bytes", "flags"):
            sites[column] = graph.sites[column]
        branches = np.flatnonzero(graph.branches["site"] != NONE)
        decided = graph.branches["site"][branches]
        # What a comparison that feeds no branch directly decides is unknown, so it always stays of interest.
        sites["open"] = 1
        sites["open"][decided] = 0
        sites["open"][: len(self.sites)] = self.sites["open"]
        for branch in branches[graph.sites["kind"][decided] == lib.FF_SITE_SWITCH].tolist():
            first, end = graph.first_side[branch : branch + 2].tolist()
            end -= end > first and graph.side_label(end - 1) == "default"
            site = graph.branches["site"][branch]
            sites["first_case"][site], sites["case_count"][site] = first, end - first
        self.sites = sites
        self.least_distances = grown(self.least_distances, len(sites))
        self.case_open = grown(self.case_open, len(graph.sides), 1)
        self._case_values = graph.case_values
        self.c.sites, self.c.site_count = pointer("struct ff_site", sites), len(sites)
        self.c.least_distances = pointer("uint64_t", self.least_distances)
        self.c.case_open = pointer("uint8_t", self.case_open)
        self.c.case_values = pointer("uint64_t", self._case_values)

    def take_events(self) -> list[Event]:
        events = [
            Event(
                event.kind,
                ffi.buffer(event.data, event.size)[:],
                ffi.unpack(event.news, event.key_count),
                event.status,
                ffi.buffer(event.history, event.history_size)[:] if event.history_size else b"",
            )
            for event in (self.c.events[index] for index in range(self.c.event_count))
        ]
        lib.ff_clear_events(self.c)
        return events

    def run(self, data: bytes, variant: int = lib.FF_FAST) -> int:
        """Run one input, and return its `ff_outcome`."""
        server = self.servers[variant]
        if server.c.lost:
            self._revive(server)
        self.last_outcome = int(lib.ff_probe(self.c, data, len(data), variant))
        if server.c.shm_corrupted:
            self._revive(server)  # so that the caller reads empty maps, and not garbage
        return self.last_outcome

    def features(self) -> Words:
        """What the last fast run hit, each as `counter << 3 | bucket`."""
        count = lib.ff_features(self.fast.c.counters, self.fast.c.counter_count, self._features_pointer)
        return self._features[:count].copy()

    def edges(self, data: bytes) -> Bytes:
        """Run the full variant. The result has a 1 for each edge taken, and is valid until the next run."""
        self.run(data, lib.FF_FULL)
        return self._edges[: len(self.graph.edges)]

    def trace(self, data: bytes, budget: int, only: Sequence[int] | None = None) -> Any:
        """Run the trace variant. The records are valid until the next trace."""
        sites = ffi.NULL if only is None else ffi.new("uint32_t[]", list(only))
        lib.ff_trace(self.c, data, len(data), budget, sites, len(only or ()))
        return view(self.c.records, self.c.record_count, _RECORD)

    def comparison(self, index: int) -> Comparison:
        """Record `index` of the last trace."""
        record = self.c.records + index
        site = self.c.sites[record.site]
        distance = lib.ff_distance(self.c, record)
        if site.kind >= lib.FF_SITE_MEMORY:
            both = self.c.byte_records[record.left]
            left, right = ffi.buffer(both.left, both.left_size)[:], ffi.buffer(both.right, both.right_size)[:]
            return Comparison("memory", left, right, distance)
        mask = (1 << 8 * site.bytes) - 1
        left, right = ((value & mask).to_bytes(site.bytes, "little") for value in (record.left, record.right))
        kind = "float" if site.kind == lib.FF_SITE_FLOAT else "integer"
        return Comparison(kind, left, right, distance, bool(site.flags & lib.FF_SITE_SIGNED))

    def closest_comparisons(self, data: bytes, sites: Sequence[int]) -> dict[int, Comparison]:
        """For each of `sites` that `data` reaches, the time that its operands were closest."""
        self.trace(data, 255, sites)
        indexes = ffi.new("uint32_t[]", len(sites))
        count = lib.ff_closest_records(self.c, indexes, len(sites))
        return {self.c.records[index].site: self.comparison(index) for index in indexes[0:count]}

    def hot_bytes(self, data: bytes, site: int, effort: int) -> list[int]:
        """The offsets whose change moves the site's operands."""
        offsets = ffi.new("uint32_t[]", 64)
        return sorted(offsets[0 : lib.ff_hot_bytes(self.c, data, len(data), site, effort, offsets, 64)])

    def havoc_batch(self, data: bytes, capacity: int, count: int) -> bytes:
        """Up to `count` mutants of `data`, packed and not run."""
        room = np.empty(min(count * (capacity + 4), (1 << 20) + capacity), np.uint8)
        size = lib.ff_pack_havoc(
            self.c, data, len(data), capacity, count, pointer("uint8_t", room), len(room)
        )
        return room[:size].tobytes()
