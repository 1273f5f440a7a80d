"""The target's control-flow graph: edges, cmp sites and branches, numbered as the runtime numbers them."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fuzzer.target.arrays import Bytes, Words, grown
from fuzzer.target.elf import NONE, NUMBERS, ROWS, TEXT_COLUMNS, Module, Table
from fuzzer.target.native import ffi, lib, pointer
from fuzzer.target.sources import is_system_file


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int
    column: int = 0
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class SideSet:
    """Copies of one side of a branch: their edges, the edges that end in the branch, and its cmp sites."""

    side_edges: list[int]
    branch_edges: list[int]
    sites: list[int]

    def reached_by(self, edges: Bytes) -> bool:
        return any(edges[edge] for edge in self.branch_edges)

    def taken_by(self, edges: Bytes) -> bool:
        return any(edges[edge] for edge in self.side_edges)


def _offsets(sorted_keys: NDArray[np.uint32], count: int) -> Words:
    """Where each key's run begins, and the end."""
    return np.searchsorted(sorted_keys, np.arange(count + 1)).astype(np.uint32)


def _hash(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:12]


class Graph:
    """Grows by a module each time the target loads one; numbers once given never change."""

    def __init__(self) -> None:
        self._tables = {name: np.empty(0, row) for name, row in ROWS.items()}
        self._text = np.empty(0, np.uint32)
        self._units = np.empty(0, np.intp)
        self._place_ids: dict[int, str] = {}
        self.paths: list[str] = []
        self.is_graphless = np.empty(0, bool)  # for each edge: nothing is known of the paths to it or from it
        self.graphless_paths: list[str] = []  # the modules that have such edges
        self._site_functions = np.empty(0, np.intp)
        self._index()

    def add(self, path: str, module: Module) -> None:
        sizes = {name: len(table) for name, table in self._tables.items()}
        for name, rows in module.tables.items():
            table = rows.copy()
            for column in table.dtype.names or ():
                if column in TEXT_COLUMNS:
                    table[column] += len(self._text)
                elif column in NUMBERS:
                    table[column][table[column] != NONE] += sizes[NUMBERS[column]]
            self._tables[name] = np.concatenate([self._tables[name], table])
        self._text = np.concatenate([self._text, module.text])
        self._units = np.concatenate([self._units, module.unit_of_function + self._units.max(initial=0)])
        self.paths.append(path)
        self.is_graphless = grown(self.is_graphless, len(self._tables["edges"]), not module.has_graph)
        if not module.has_graph and len(module.tables["edges"]) and path not in self.graphless_paths:
            self.graphless_paths.append(path)
        counts = module.tables["functions"]["sites"]
        owners = np.concatenate(
            [self._site_functions, sizes["functions"] + np.arange(len(counts)).repeat(counts)]
        )
        self._site_functions = grown(owners, len(self._tables["sites"]), -1)
        self._index()

    def _index(self) -> None:
        self.functions: Table = self._tables["functions"]
        self.edges: Table = self._tables["edges"]
        self.sites: Table = self._tables["sites"]
        self.branches: Table = self._tables["branches"]
        self.sides: Table = self._tables["sides"]
        self.lines: Table = self._tables["lines"]
        self.entries = (np.cumsum(self.functions["edges"]) - self.functions["edges"]).astype(np.uint32)
        self.first_side = _offsets(self.sides["branch"], len(self.branches))
        self.case_values = self.sides["case_high"].astype(np.uint64) << np.uint64(32) | self.sides["case_low"]
        self.side_of_edge = np.full(len(self.edges), NONE, np.uint32)
        self.side_of_edge[self.sides["edge"]] = np.arange(len(self.sides))
        self._calls: tuple[Words, Words] | None = None
        self._next: tuple[Words, Words] | None = None
        self._lines: NDArray[np.intp] | None = None
        self._sides_by_id: dict[str, list[int]] | None = None
        self._by_position: tuple[NDArray[np.uint64], NDArray[np.intp]] | None = None
        self._by_name: dict[str, list[int]] | None = None
        self._addresses_taken: tuple[Words, Words] | None = None
        self._copies: dict[str, list[int]] = {}
        self._side_ids: dict[int, str] = {}

    def raw(self, offset: int) -> bytes:
        size = int(self._text[offset])
        return self._text[offset + 1 : offset + 1 + (size + 3) // 4].tobytes()[:size]

    def text(self, offset: int) -> str:
        return self.raw(offset).decode(errors="replace")

    def source_files(self) -> set[str]:
        names = map(self.text, np.unique(self.edges["file"]).tolist())
        return {os.path.normpath(name) for name in names if name}

    def function_of(self, edge: int) -> int:
        return int(np.searchsorted(self.entries, edge, "right")) - 1

    def functions_of(self, edges: NDArray[np.intp] | Words) -> NDArray[np.intp]:
        return np.searchsorted(self.entries, edges, "right") - 1

    def edge_place(self, edge: int) -> Place:
        row = self.edges[edge]
        name = self.text(self.functions["name"][self.function_of(edge)])
        return Place(os.path.normpath(self.text(row["file"])), int(row["line"]), 0, name)

    def functions_by_name(self) -> dict[str, list[int]]:
        if self._by_name is None:
            self._by_name = {}
            for function, name in enumerate(self.functions["name"].tolist()):
                self._by_name.setdefault(self.text(name), []).append(function)
        return self._by_name

    def functions_run(self, covered: Bytes) -> set[str]:
        """The names of those whose first block is among the `covered` edges."""
        return {name for name, own in self.functions_by_name().items() if covered[self.entries[own]].any()}

    def site_functions(self) -> NDArray[np.intp]:
        """For each cmp site, the function that holds it; -1 for those of SanitizerCoverage's hooks."""
        return self._site_functions

    def entry_file(self) -> str:
        """The source of the harness, or of a plain program's `main`; empty if that is not instrumented."""
        by_name = self.functions_by_name()
        found = by_name.get("LLVMFuzzerTestOneInput") or by_name.get("main")
        return self.function_place(found[0]).file if found else ""

    def edges_in(self, is_chosen: Callable[[str], bool]) -> NDArray[np.bool_]:
        """For each edge, whether its source file is one of those chosen."""
        offsets, inverse = np.unique(self.edges["file"], return_inverse=True)
        return np.array([is_chosen(os.path.normpath(self.text(one))) for one in offsets.tolist()], bool)[
            inverse
        ]

    def own_lines(self, function: int) -> Table:
        """The function's rows of `lines`, less those of the functions that were inlined into it."""
        entry, name = int(self.entries[function]), self.text(self.functions["name"][function])
        first, end = self.lines["edge"].searchsorted([entry, entry + int(self.functions["edges"][function])])
        rows = self.lines[first:end]
        owners = {one: self.text(one).rpartition(":")[0] for one in np.unique(rows["function"]).tolist()}
        # A mangled name holds the function's own name after its length.
        own = [
            one
            for one, short in owners.items()
            if short and (short == name or f"{len(short)}{short}" in name)
        ]
        return rows[np.isin(rows["function"], own)]

    def function_place(self, function: int) -> Place:
        """Where it is defined. Its first block may begin with a line that was inlined from elsewhere."""
        first = self.edge_place(int(self.entries[function]))
        if not len(rows := self.own_lines(function)):
            return first
        line = int(self.text(rows["function"][0]).rpartition(":")[2])
        return Place(os.path.normpath(self.text(rows["file"][0])), line, 0, first.function)

    def shared_numbers(self, edges: NDArray[np.intp]) -> NDArray[np.int64]:
        """Numbers for these edges that are the same in every program that has their code."""
        owners = self.functions_of(edges)
        keys = self.functions["key_low"][owners].astype(np.int64)
        return np.asarray((keys << 24) + edges - self.entries[owners])

    def branch_place(self, branch: int) -> Place:
        _, _, file, line, column, function = self.branches[branch].item()
        return Place(os.path.normpath(self.text(file)), line, column, self.text(function))

    def side_label(self, side: int) -> str:
        label = self.text(self.sides["label"][side])
        return f"case {int(self.case_values[side]):#x}" if label == "case" else label

    def _place_id(self, side: int) -> str:
        if side not in self._place_ids:
            place = self.branch_place(int(self.sides["branch"][side]))
            name = os.path.basename(place.file)
            self._place_ids[side] = _hash(
                name, place.function, place.line, place.column, self.side_label(side)
            )
        return self._place_ids[side]

    def _at_same_place(self, side: int) -> list[int]:
        """The copies that inlining and unrolling made. Only the sides at that line and column are hashed."""
        if (place_id := self._place_id(side)) not in self._copies:
            if self._by_position is None:
                branches = self.branches[self.sides["branch"]]
                keys = branches["line"].astype(np.uint64) << np.uint64(32) | branches["column"]
                order = np.argsort(keys, kind="stable")
                self._by_position = keys[order], order
            keys, order = self._by_position
            _, _, _, line, column, _ = self.branches[self.sides["branch"][side]].item()
            start, end = keys.searchsorted(np.array([0, 1], np.uint64) + np.uint64(line << 32 | column))
            for other in order[start:end].tolist():
                self._copies.setdefault(self._place_id(other), []).append(other)
        return self._copies[place_id]

    def _magic(self, side: int) -> bytes:
        """The constant of two bytes or more that the side's comparison tests for equality, if any."""
        site = self.branches["site"][self.sides["branch"][side]]
        if site == NONE or self.sites["flags"][site] & lib.FF_SITE_ORDERED:
            return b""
        constant = self.raw(self.sites["constant"][site])
        return constant if len(constant.rstrip(b"\0")) > 1 else b""

    def side_id(self, side: int) -> str:
        """The public name of a side. It survives a rebuild.

        Copies made by inlining share it, unless they look for different constants.
        """
        if side not in self._side_ids:
            magics = {copy: self._magic(copy) for copy in self._at_same_place(side)}
            differ, place_id = len(set(magics.values())) > 1, self._place_id(side)
            for copy, magic in magics.items():
                self._side_ids[copy] = _hash(place_id, magic.hex()) if differ and magic else place_id
        return self._side_ids[side]

    def sides_named(self, side_id: str) -> list[int]:
        """An id that names no copies in particular, as all did in the first release, stands for them all."""
        if self._sides_by_id is None:
            by_place: dict[str, list[int]] = {}
            by_id: dict[str, list[int]] = {}
            for side in range(len(self.sides)):
                by_place.setdefault(self._place_id(side), []).append(side)
                by_id.setdefault(self.side_id(side), []).append(side)
            self._sides_by_id = by_id | by_place
        return self._sides_by_id.get(side_id, [])

    def copies_of(self, side: int) -> list[int]:
        """The same as `sides_named(side_id(side))`, without naming every side."""
        side_id, copies = self.side_id(side), self._at_same_place(side)
        return (
            copies if side_id == self._place_id(side) else [c for c in copies if self.side_id(c) == side_id]
        )

    def locate(self, sides: list[int]) -> "SideSet":
        branches = self.branches[self.sides["branch"][sides]]
        sites = sorted({site for site in branches["site"].tolist() if site != NONE})
        return SideSet(self.sides["edge"][sides].tolist(), branches["edge"].tolist(), sites)

    def calls(self) -> tuple[Words, Words]:
        """Calling edges, and the functions that they call. A static function is seen only in its own unit."""
        if self._calls is None:
            named: dict[tuple[int, bytes], int] = {}
            scopes = np.where(self.functions["local"], self._units, -1).tolist()
            for index, (scope, name) in enumerate(zip(scopes, self.functions["name"].tolist(), strict=True)):
                named.setdefault((scope, self.raw(name)), index)
            rows = self._tables["calls"]
            # A name's offset belongs to one unit, so each distinct offset needs looking up only once.
            offsets, first, inverse = np.unique(rows["name"], return_index=True, return_inverse=True)
            units = self._units[self.functions_of(rows["edge"][first])].tolist()
            names = map(self.raw, offsets.tolist())
            found = [named.get((u, n), named.get((-1, n), NONE)) for u, n in zip(units, names, strict=True)]
            callees = np.array(found, np.uint32)[inverse]
            self._calls = rows["edge"][callees != NONE], callees[callees != NONE]
        return self._calls

    def addresses_taken(self) -> tuple[Words, Words]:
        """The part of `calls` that only names the function, without calling it."""
        if self._addresses_taken is None:
            self._addresses_taken = self._find_addresses_taken()
        return self._addresses_taken

    def _find_addresses_taken(self) -> tuple[Words, Words]:
        callers, callees = self.calls()
        pointed_to = {self.raw(name) for name in self._tables["pointers"]["name"].tolist()}
        names = [self.raw(name) for name in self.functions["name"].tolist()]
        rows = np.flatnonzero(np.array([name in pointed_to for name in names], bool)[callees])
        lines = self.lines[np.isin(self.lines["edge"], callers[rows])]
        called = {(edge, self.raw(name)) for edge, name in lines[["edge", "name"]].tolist()}
        rows = rows[np.array([(callers[row], names[callees[row]]) not in called for row in rows], bool)]
        return callers[rows], callees[rows]

    def callee_names(self, edge: int) -> list[str]:
        """What the block calls, instrumented or not. A name that begins with * stands for a pointer."""
        rows = self._tables["calls"]
        start, end = rows["edge"].searchsorted([edge, edge + 1])
        return [self.text(name) for name in rows["name"][start:end].tolist()]

    def tests_a_result(self, site: int) -> bool:
        """Whether the comparison is of what a call returned or wrote."""
        return bool(self.sites["flags"][site] & lib.FF_SITE_RESULT)

    def is_library_detail(self, side: int) -> bool:
        """Whether the side is the guard of a C++ static variable, or stays within a system header."""
        branch = int(self.sides["branch"][side])
        edges = int(self.branches["edge"][branch]), int(self.sides["edge"][side])
        if any("__cxa_guard_acquire" in self.callee_names(edge) for edge in edges):
            return True
        places = self.branch_place(branch), self.edge_place(int(self.sides["edge"][side]))
        return all(is_system_file(place.file) for place in places)

    def _indirect_calls(self) -> tuple[Words, Words]:
        """Flows from calls through a pointer to the functions of that type whose address is taken.

        They pass through one extra node for each type, numbered after the edges.
        """
        entries: dict[bytes, list[int]] = {}
        for name, entry in zip(self.functions["name"].tolist(), self.entries.tolist(), strict=True):
            entries.setdefault(self.raw(name), []).append(entry)
        nodes: dict[bytes, int] = {}
        flows = set()
        for name, signature in self._tables["pointers"].tolist():
            node = nodes.setdefault(self.raw(signature), len(self.edges) + len(nodes))
            flows |= {(node, entry) for entry in entries.get(self.raw(name), ())}
        rows = self._tables["calls"]
        for edge, name in rows[self._text[(rows["name"] + 1) % len(self._text)] & 0xFF == ord("*")].tolist():
            flows |= {(edge, nodes[self.raw(name)])} if self.raw(name) in nodes else set()
        pairs = np.array(sorted(flows), np.uint32).reshape(-1, 2)
        return pairs[:, 0], pairs[:, 1]

    def unseen_weights(self, covered: Bytes) -> Words:
        """Inlining, unrolling and vectorising copy code. A copy of a line that has run counts for little."""
        if self._lines is None:
            keys = self.edges["file"].astype(np.uint64) << np.uint64(32) | self.edges["line"]
            self._lines = np.unique(keys, return_inverse=True)[1]
        has_run = np.zeros(len(self.edges), bool)
        has_run[self._lines[(covered > 0) & (self.edges["weight"] > 0) & (self.edges["line"] > 0)]] = True
        weights: Words = np.where(has_run[self._lines], self.edges["weight"] // 16, self.edges["weight"])
        return weights

    def successors(self) -> tuple[Words, Words]:
        """Where each node's successors begin, and those successors: blocks, callees and kinds of pointer.

        The nodes are the edges, and after them one for each type of function that a pointer may call.
        """
        if self._next is None:
            callers, callees = self.calls()
            froms, tos = self._indirect_calls()
            sources = np.concatenate([self._tables["flows"]["edge"], callers, froms])
            order = np.argsort(sources, kind="stable")
            following = np.concatenate([self._tables["flows"]["next"], self.entries[callees], tos])[order]
            nodes = max(len(self.edges), int(froms.max(initial=0)) + 1, int(tos.max(initial=0)) + 1)
            self._next = _offsets(sources[order], nodes), following
        return self._next

    def weigh_behind(self, covered: Bytes, starts: Words) -> tuple[Words, NDArray[np.float32]]:
        """Uncovered instructions behind each of the edges `starts`: all, and each one's own share."""
        nodes, starts = len(self.successors()[0]) - 1, np.ascontiguousarray(starts)
        weights, covered = grown(self.unseen_weights(covered), nodes), grown(covered, nodes)
        arrays = [pointer("uint32_t", array) for array in (*self.successors(), weights)]
        flow = ffi.new("struct ff_flow_graph *", (nodes, *arrays, pointer("uint8_t", covered)))
        total, share = np.zeros(len(starts), np.uint32), np.zeros(len(starts), np.float32)
        lib.ff_weigh_behind(
            flow,
            pointer("uint32_t", starts),
            len(starts),
            pointer("uint32_t", total),
            pointer("float", share),
        )
        return total, share

    def compared_constants(self) -> list[bytes]:
        """The strings that the program compares with, and its wider numbers in both byte orders."""
        tokens: dict[bytes, None] = {}
        numbers = {value.to_bytes(8, "little") for value in np.unique(self.case_values).tolist()}
        sites = self.sites[self.sites["flags"] & lib.FF_SITE_HOOKED == 0]
        for kind, offset in sorted(set(zip(sites["kind"].tolist(), sites["constant"].tolist(), strict=True))):
            if kind == lib.FF_SITE_INTEGER:
                numbers.add(self.raw(offset))
            elif len(self.raw(offset)) > 1:
                tokens[self.raw(offset)] = None
        for number in sorted(numbers):
            if sum(byte not in (0, 1, 0x7F, 0x80, 0xFF) for byte in number) >= 2:
                short = number.rstrip(b"\0")
                tokens.update({short: None, short[::-1]: None})
        return list(tokens)

    def words(self) -> list[bytes]:
        return list(dict.fromkeys(map(self.raw, self._tables["words"]["word"].tolist())))
