"""A target's comparisons: tracing their operands, bounding their distances, and the searches on them.

A cmp site is one comparison in the code, numbered as in the graph.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.target.arrays import grown
from fuzzer.target.cfg import Graph
from fuzzer.target.elf import NONE
from fuzzer.target.native import ffi, lib, pointer, view

FAR = 2**64 - 2  # a bound that any distance is below
_BYPASS = 2**64 - 1
_EQUAL, _UNEQUAL = 1, 2
_MOST_PATCHES, _MOST_STRETCHES = 4096, 8
_SITE = np.dtype(
    [(name, "u1") for name in ("kind", "bytes", "flags", "open")]
    + [("first_case", "u4"), ("case_count", "u4")]
)
_RECORD = np.dtype([("site", "u4"), ("turn", "u4"), ("left", "u8"), ("right", "u8")])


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


class Comparisons:
    """Part of an `Executor`. It owns the arrays that the C core reads about cmp sites."""

    def __init__(self, c: Any) -> None:
        self._c = c
        self._sites = np.zeros(0, _SITE)
        self._patches = ffi.new("struct ff_patch[]", _MOST_PATCHES)
        self._stretch_tries = np.zeros(0, np.uint8)
        self._outcomes = np.zeros(0, np.uint8)  # for each hooked site, _EQUAL and _UNEQUAL once they are seen
        self.bounds = np.zeros(0, np.uint64)  # for each site; change one with `set_bound`
        self.untaken = np.zeros(0, np.uint8)  # for each side; a switch's distance is to its untaken cases

    def describe(self, graph: Graph) -> None:
        """Extend the arrays to a graph that has grown."""
        sites = np.zeros(len(graph.sites), _SITE)
        for column in ("kind", "bytes", "flags"):
            sites[column] = graph.sites[column]
        branches = np.flatnonzero(graph.branches["site"] != NONE)
        decided = graph.branches["site"][branches]
        # A site that feeds no branch directly may decide anything, so it stays open for good.
        sites["open"] = 1
        sites["open"][decided] = 0
        sites["open"][: len(self._sites)] = self._sites["open"]
        for branch in branches[graph.sites["kind"][decided] == lib.FF_SITE_SWITCH].tolist():
            first, end = graph.first_side[branch : branch + 2].tolist()
            end -= end > first and graph.side_label(end - 1) == "default"
            site = graph.branches["site"][branch]
            sites["first_case"][site], sites["case_count"][site] = first, end - first
        self._sites, self._case_values = sites, graph.case_values
        self.bounds, self.untaken = grown(self.bounds, len(sites)), grown(self.untaken, len(graph.sides), 1)
        self._c.sites, self._c.site_count = pointer("struct ff_site", sites), len(sites)
        self._c.least_distances = pointer("uint64_t", self.bounds)
        self._c.case_open = pointer("uint8_t", self.untaken)
        self._c.case_values = pointer("uint64_t", self._case_values)
        self._fault_sites = np.flatnonzero(sites["flags"] & lib.FF_SITE_FAULT).astype(np.uint32)
        self._has_hooks = bool((sites["flags"] & lib.FF_SITE_HOOKED).any())
        self._outcomes = grown(self._outcomes, len(sites))
        self._stretch_tries = grown(self._stretch_tries, len(sites))
        self._c.fault_sites = pointer("uint32_t", self._fault_sites)
        self._c.fault_site_count = len(self._fault_sites)
        self._c.stretch_tries = pointer("uint8_t", self._stretch_tries)

    def set_open(self, site: int, is_open: bool) -> None:
        """Say whether the site decides a branch with an untaken side. Input-to-state tries those first."""
        self._c.sites[site].open = is_open

    def set_bound(self, site: int, distance: int) -> None:
        """Ask for an event when an input's distance at `site` is below this. 0 stops the measuring."""
        self.bounds[site] = distance
        if self._c.sites[site].flags & lib.FF_SITE_BOUNDED:
            lib.ff_set_distance_bound(self._c, site, distance)

    def set_bypass(self, site: int, bypassed: bool) -> None:
        """Make an equality test pass whatever its operands are, or work normally again."""
        lib.ff_set_distance_bound(self._c, site, _BYPASS if bypassed else 0)

    def trace(self, data: bytes, budget: int, only: Sequence[int] | None = None) -> Any:
        """Run the trace variant, with up to `budget` records a site. They are valid until the next trace."""
        sites = ffi.NULL if only is None else ffi.new("uint32_t[]", list(only))
        lib.ff_trace(self._c, data, len(data), budget, sites, len(only or ()))
        return view(self._c.records, self._c.record_count, _RECORD)

    def _comparison(self, index: int) -> Comparison:
        """Record `index` of the last trace."""
        record = self._c.records + index
        site = self._c.sites[record.site]
        distance = lib.ff_distance(self._c, record)
        if site.kind >= lib.FF_SITE_MEMORY:
            both = self._c.byte_records[record.left]
            left, right = ffi.buffer(both.left, both.left_size)[:], ffi.buffer(both.right, both.right_size)[:]
            return Comparison("memory", left, right, distance)
        mask = (1 << 8 * site.bytes) - 1
        left, right = ((value & mask).to_bytes(site.bytes, "little") for value in (record.left, record.right))
        kind = "float" if site.kind == lib.FF_SITE_FLOAT else "integer"
        return Comparison(kind, left, right, distance, bool(site.flags & lib.FF_SITE_SIGNED))

    def operands(self, data: bytes, budget: int, sites: Sequence[int]) -> Iterator[tuple[int, Comparison]]:
        """What `sites` compare when the target runs `data`, in order."""
        traced = self.trace(data, budget, sites)["site"].tolist()
        return ((site, self._comparison(index)) for index, site in enumerate(traced))

    def varying_sites(self, inputs: Iterable[bytes], sites: Sequence[int], budget: int = 1) -> set[int]:
        """Those of `sites` whose first `budget` pairs of operands are not the same in every input."""
        first, varying = dict[int, Comparison](), set[int]()
        for data in inputs:
            if not (steady := [site for site in sites if site not in varying]):
                break
            for site, comparison in self.operands(data, budget, steady):
                if first.setdefault(site, comparison) != comparison:
                    varying.add(site)
        return varying

    def closest(self, data: bytes, sites: Sequence[int]) -> dict[int, Comparison]:
        """For each of `sites` that `data` reaches, the comparison with the smallest distance."""
        self.trace(data, 255, sites)
        indexes = ffi.new("uint32_t[]", len(sites))
        count = lib.ff_closest_records(self._c, indexes, len(sites))
        return {self._c.records[index].site: self._comparison(index) for index in indexes[0:count]}

    def wide_equalities(self, data: bytes) -> list[tuple[int, int, int]]:
        """The site and operands of each test that can be bypassed and has a value as large as a checksum."""
        records = self.trace(data, 2)
        sites = self._sites[records["site"]]
        wide = np.maximum(records["left"], records["right"]) > np.where(sites["bytes"] > 2, 0xFFFF, 0xFF)
        chosen = records[wide & (sites["flags"] & lib.FF_SITE_BYPASSABLE > 0)]
        return [(site, left, right) for site, _, left, right in chosen.tolist()]

    def repair(self, data: bytes, sites: Sequence[int]) -> tuple[bytes, int]:
        """Rewrite stored values until `sites` compare equal. Also returns a site that would not, or NONE."""
        buffer, failed = ffi.new("uint8_t[]", data), ffi.new("uint32_t *")
        lib.ff_repair(self._c, buffer, len(data), sites, len(sites), failed)
        return ffi.buffer(buffer, len(data))[:], failed[0]

    def note_distances(self, data: bytes) -> None:
        """Queue an event if `data` comes closer at a site that the fast variant cannot measure."""
        self.trace(data, 48)
        lib.ff_note_distances(self._c, data, len(data))

    def hot_bytes(self, data: bytes, site: int, runs: int) -> list[int]:
        """The offsets whose change moves the site's distance."""
        found = lib.ff_find_influence(self._c, data, len(data), site, runs)
        return sorted(found.hot[0 : found.hot_count])

    def descend(self, data: bytes, site: int, probing_runs: int, runs: int) -> list[int]:
        """Find the site's `hot_bytes`, search on them for a smaller distance, and return them."""
        found = ffi.new(
            "struct ff_influence *", lib.ff_find_influence(self._c, data, len(data), site, probing_runs)
        )
        if found.hot_count or found.guard_count > 1:
            lib.ff_descend(self._c, data, len(data), site, found, runs)
        return sorted(found.hot[0 : found.hot_count])

    def plan_patches(self, data: bytes, colorization_runs: int, most: int, encodings: bool) -> int:
        """Input-to-state: list patches that put a wanted operand into `data`. Returns how many there are."""
        self._c.plain_operands, room = not encodings, min(most, _MOST_PATCHES)
        count = lib.ff_input_to_state_patches(
            self._c, data, len(data), colorization_runs, self._patches, room
        )
        if self._has_hooks:
            self._settle_hooked_sites()
        return int(count)

    def _settle_hooked_sites(self) -> None:
        """No graph says which have an untaken side. One that has met equal and unequal numbers has none."""
        records = view(self._c.records, self._c.record_count, _RECORD)
        sites = self._sites[records["site"]]
        records = records[(sites["flags"] & lib.FF_SITE_HOOKED > 0) & (sites["kind"] == lib.FF_SITE_INTEGER)]
        are_equal, numbers = records["left"] == records["right"], records["site"]
        self._outcomes[numbers[are_equal]] |= _EQUAL
        self._outcomes[numbers[~are_equal]] |= _UNEQUAL
        self._sites["open"][numbers] = self._outcomes[numbers] != _EQUAL | _UNEQUAL

    def run_patches(self, data: bytes, first: int, end: int) -> int:
        """Run the planned patches in that range, each on its own. Returns the first that did not run."""
        return first + int(lib.ff_run_patches(self._c, data, len(data), self._patches + first, end - first))

    # Fault sites, which compare an index, a length or a divisor with the value at which it would fault.

    @property
    def has_fault_sites(self) -> bool:
        return bool(self._c.fault_site_count)

    def bounded_fault_sites(self) -> list[int]:
        """Those that the fast variant can measure."""
        wanted = lib.FF_SITE_FAULT | lib.FF_SITE_BOUNDED
        return [int(site) for site in np.flatnonzero(self._sites["flags"] & wanted == wanted)]

    def faulting_sites(self, data: bytes) -> list[int]:
        """Those at which `data` reaches the limit."""
        if not self.has_fault_sites:
            return []
        lib.ff_trace(self._c, data, len(data), 1, self._c.fault_sites, self._c.fault_site_count)
        records = (self._c.records + index for index in range(self._c.record_count))
        return [record.site for record in records if not lib.ff_distance(self._c, record)]

    def retire_fault_site(self, site: int) -> None:
        self.set_bound(site, 0)
        self.set_open(site, False)
        self._stretch_tries[site] = 255

    def stretches(self, data: bytes, pieces: int) -> list[bytes]:
        """Try that many pieces of `data`. Returns it with each that should cause a fault, repeated enough."""
        planned = ffi.new("struct ff_stretch[]", _MOST_STRETCHES)
        count = lib.ff_plan_stretches(self._c, data, len(data), pieces, planned, len(planned))
        return [
            data[: one.at] + data[one.at : one.at + one.size] * one.copies + data[one.at :]
            for one in planned[0:count]
        ]
