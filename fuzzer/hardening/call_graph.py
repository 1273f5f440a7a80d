"""Who calls whom in a compiler's source, which need not be configured or built.

A name is resolved as the language would: first in the caller's class, then in its file, and then among the
functions that are not static. Macros are expanded. A call through a table or a target hook leads to each
function that the source stores in a member of that name. Types are not known, so overloads are one function.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.hardening import c_source, retrieval
from fuzzer.hardening.retrieval import Passage

_NAME = r"(?:[A-Za-z_]\w*::)*[A-Za-z_]\w*"
# What precedes a name, the name, and whether it is called.
_USE = re.compile(rf"(\.|->)?\s*\b({_NAME})(\s*(?:<[\w\s:,*&]*>\s*)?\()?")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?((?:\\\n|[^\n])*)", re.MULTILINE)
_STORED = re.compile(rf"(?:\.|->)\s*(\w+)\s*=\s*&?({_NAME})\s*[;,}}]")
# More methods of one name than this, and a call of it says nothing about which.
_MAX_METHODS = 8


@dataclass(frozen=True, order=True)
class Node:
    name: str
    path: str


@dataclass(frozen=True)
class _Use:
    name: str
    is_member: bool
    is_called: bool


def _uses(code: str) -> set[_Use]:
    return {_Use(name, bool(access), bool(call)) for access, name, call in set(_USE.findall(code))}


class CallGraph:
    def __init__(self, functions: Sequence[Passage], roots: Iterable[Path]) -> None:
        self._named: dict[str, set[Node]] = defaultdict(set)
        self._methods: dict[str, set[Node]] = defaultdict(set)
        self._static: set[Node] = set()
        # Each macro's definitions: the file, and what it uses.
        self._macros: dict[str, list[tuple[str, set[_Use]]]] = defaultdict(list)
        self._stored: dict[str, set[Node]] = defaultdict(set)  # By the member that points to them.
        self._callees: dict[Node, set[Node]] = defaultdict(set)
        self._callers: dict[Node, set[Node]] = defaultdict(set)
        for function in functions:
            node = Node(function.function, function.path)
            self._named[node.name].add(node)
            if "::" in node.name:
                self._methods[node.name.rpartition("::")[2]].add(node)
            if function.is_static:
                self._static.add(node)
        for path in retrieval.code_files(roots):
            self._read_file(str(path), c_source.without_words(retrieval.read_code(path)))
        for function in functions:
            caller = Node(function.function, function.path)
            body = c_source.code_only(function.text).partition("{")[2]
            for use in self._expanded(_uses(body), caller.path):
                for callee in self._resolve(use, caller) if use.is_called else ():
                    self._callees[caller].add(callee)
                    self._callers[callee].add(caller)

    def _read_file(self, path: str, code: str) -> None:
        for name, parameters, body in _MACRO.findall(code):
            own = set(re.findall(r"\w+", parameters))
            self._macros[name].append((path, {use for use in _uses(body) if use.name not in own}))
            # gcc fills targetm.stack_protect_guard from TARGET_STACK_PROTECT_GUARD, and lang_hooks likewise.
            if hook := re.fullmatch(r"(?:TARGET|LANG_HOOKS)_(\w+)", name):
                self._stored[hook[1].lower()] |= self._visible(body.strip("\\\n\t "), path)
        for member, name in _STORED.findall(code):
            self._stored[member] |= self._visible(name, path)

    def _visible(self, name: str, path: str) -> set[Node]:
        found = self._named.get(name, set())
        if own := {node for node in found if node.path == path}:
            return own
        return {node for node in found if node not in self._static or retrieval.is_header(node.path)}

    def _expanded(self, uses: set[_Use], path: str) -> Iterator[_Use]:
        pending, seen = list(uses), set(uses)
        while pending:
            yield (use := pending.pop())
            known = self._macros.get(use.name, [])
            own = [inner for where, inner in known if where == path]
            for inner in own or [inner for where, inner in known if retrieval.is_header(where)]:
                # A macro that is only another name is called when it is.
                renamed = {
                    _Use(u.name, u.is_member, True) for u in inner if use.is_called and len(inner) == 1
                }
                pending += (inner | renamed) - seen
                seen |= inner | renamed

    def _resolve(self, use: _Use, caller: Node) -> set[Node]:
        if use.is_member:
            methods = self._methods.get(use.name, set())
            return self._stored.get(use.name, set()) | (methods if len(methods) <= _MAX_METHODS else set())
        scope = caller.name.rpartition("::")[0]
        in_class = self._named.get(f"{scope}::{use.name}")
        # A qualifier that no definition spells out is a namespace's.
        return (
            in_class
            or self._visible(use.name, caller.path)
            or self._visible(use.name.rpartition("::")[2], caller.path)
        )

    def callees(self, node: Node, depth: int = 1) -> list[Node]:
        """What it calls, in up to `depth` steps; nearest first."""
        return _reachable(self._callees, node, depth)

    def callers(self, node: Node, depth: int = 1) -> list[Node]:
        return _reachable(self._callers, node, depth)


def _reachable(edges: dict[Node, set[Node]], start: Node, depth: int) -> list[Node]:
    found: dict[Node, None] = {}
    layer = {start}
    for _ in range(depth):
        layer = {other for node in layer for other in edges.get(node, ())} - found.keys()
        found |= dict.fromkeys(sorted(layer))
    return list(found)
