"""What the description alone tells: which kinds of resource the paths address, and what produces each."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fuzzer.rest.spec import names, trees
from fuzzer.rest.spec.operations import PLACEHOLDER, Operation
from fuzzer.rest.spec.schemas import NAME, Schema, flatten, type_of

Shape = tuple[str, ...]  # A path's segments, with the parameters' names erased.


@dataclass(eq=False)
class Need:
    """One or more values that must come from the same thing, such as the `{owner}/{repo}` of a path."""

    labels: list[list[str]]  # For each value, the names that it goes by.
    schemas: list[Schema] = field(repr=False)
    nouns: dict[str, float]  # What the thing may be called, and how sure that is.
    links: list[tuple[Operation, tuple[trees.Pointer, ...]]] = field(default_factory=list, repr=False)

    def affinity(self, nouns: Iterable[str]) -> float:
        matches = (sure for own, sure in self.nouns.items() for noun in nouns if names.same_noun(own, noun))
        return max(matches, default=0.0)

    def add_nouns(self, nouns: Iterable[str], sure: float) -> None:
        for noun in nouns:
            self.nouns[noun] = max(sure, self.nouns.get(noun, 0.0))


@dataclass(eq=False)
class Kind:
    """The resources at one path shape, such as /shops/{}/orders/{}."""

    shape: Shape
    parent: "Kind | None" = field(repr=False)
    need: Need = field(repr=False)
    creators: list[Operation] = field(default_factory=list, repr=False)
    listers: list[Operation] = field(default_factory=list, repr=False)

    @property
    def collection(self) -> Shape:
        shape = self.shape
        while shape and "{}" in shape[-1]:
            shape = shape[:-1]
        return shape

    def lineage(self) -> list["Kind"]:
        return [*(self.parent.lineage() if self.parent else ()), self]


@dataclass(frozen=True)
class Level:
    """A run of parameters in one operation's path."""

    kind: Kind
    parameters: tuple[str, ...]


def shape_of(operation: Operation) -> Shape:
    return tuple(PLACEHOLDER.sub("{}", operation.path).strip("/").split("/"))


def names_its_resource(operation: Operation) -> bool:
    """The operation may create what it addresses, under a name that the client chooses."""
    return operation.method in ("PUT", "POST") and "{}" in shape_of(operation)[-1]


def slot_need(name: str, schema: Schema) -> Need:
    """The need of a query parameter or body field, which may or may not refer to anything."""
    need = Need([[name]], [schema], {})
    need.add_nouns(names.nouns(schema.get("description", "")[:100]), 0.3)
    need.add_nouns(names.nouns(name), 0.5)
    need.add_nouns(names.nouns(name)[-1:], 1.0)
    return need


class Graph:
    def __init__(self, operations: Iterable[Operation]) -> None:
        self.operations = list(operations)
        self.kinds: dict[Shape, Kind] = {}
        self.levels = {operation: self._levels(operation) for operation in self.operations}
        self.shapes = {operation: shape_of(operation) for operation in self.operations}
        self.nouns = {operation: self._reply_nouns(operation) for operation in self.operations}
        self._by_shape = {(op.method, shape): op for op, shape in self.shapes.items()}
        self._linked_slots: dict[
            tuple[Operation, str], list[tuple[Operation, tuple[trees.Pointer, ...]]]
        ] = {}
        for operation in self.operations:
            self._add_links(operation)
        for kind in self.kinds.values():
            self._find_producers(kind)

    def kind_of(self, operation: Operation) -> Kind | None:
        """The innermost kind in the operation's path."""
        levels = self.levels[operation]
        return levels[-1].kind if levels else None

    def is_on_item(self, operation: Operation) -> bool:
        return "{}" in self.shapes[operation][-1]

    def sibling(self, operation: Operation, method: str) -> Operation | None:
        return self._by_shape.get((method, self.shapes[operation]))

    def reader(self, kind: Kind) -> Operation | None:
        return self._by_shape.get(("GET", kind.shape))

    def slot_links(
        self, operation: Operation, name: str
    ) -> list[tuple[Operation, tuple[trees.Pointer, ...]]]:
        return self._linked_slots.get((operation, name), [])

    def _levels(self, operation: Operation) -> list[Level]:
        shape = shape_of(operation)
        schemas = {p.name: flatten(p.schema) for p in operation.parameters if p.location == "path"}
        levels: list[Level] = []
        run: list[str] = []
        for index, segment in enumerate(operation.path.strip("/").split("/")):
            run += PLACEHOLDER.findall(segment)
            if not run or "{}" in "".join(shape[index + 1 : index + 2]):
                continue
            prefix = shape[: index + 1]
            if prefix not in self.kinds:
                need = Need([[] for _ in run], [schemas[name] for name in run], {})
                self.kinds[prefix] = Kind(prefix, levels[-1].kind if levels else None, need)
            kind = self.kinds[prefix]
            for labels, name in zip(kind.need.labels, run, strict=True):
                labels += [] if name in labels else [name]
            kind.need.add_nouns(names.nouns(schemas[run[-1]].get("description", "")[:60]), 0.4)
            kind.need.add_nouns(names.nouns(run[-1])[-1:], 0.9)
            kind.need.add_nouns(map(names.head_noun, kind.collection[-1:]), 1.0)
            levels.append(Level(kind, tuple(run)))
            run = []
        return levels

    def _reply_nouns(self, operation: Operation) -> frozenset[str]:
        """What the things in a reply are called: by the path, and by the name of their schema."""
        fixed = [segment for segment in self.shapes[operation] if "{}" not in segment]
        # In /orders/search and /wiki/new the last word is a verb, and the noun comes before it.
        verb = fixed and not names.is_plural(fixed[-1]) and "{}" not in "".join(self.shapes[operation][-2:])
        found = {names.head_noun(segment) for segment in fixed[-2 if verb else -1 :]}
        for status, schema in operation.replies.items():
            if status.startswith("2"):
                schema = flatten(schema)
                schema = flatten(schema.get("items", {})) if type_of(schema) == "array" else schema
                found.update(names.nouns(schema.get(NAME, ""))[-2:])
        return frozenset(found - {"", "response"})

    def _add_links(self, producer: Operation) -> None:
        for link in producer.links:
            for consumer in self.operations:
                if link.target and link.target in (consumer.operation_id, consumer.key):
                    for level in self.levels[consumer]:
                        if all(name in link.sources for name in level.parameters):
                            pointers = tuple(link.sources[name] for name in level.parameters)
                            level.kind.need.links.append((producer, pointers))
                    for name, pointer in link.sources.items():
                        self._linked_slots.setdefault((consumer, name), []).append((producer, (pointer,)))

    def _find_producers(self, kind: Kind) -> None:
        linked = [operation for operation, _ in kind.need.links]
        ranked = []
        for operation in self.operations:
            shape, levels = self.shapes[operation], [level.kind for level in self.levels[operation]]
            if shape == kind.shape:
                rank = 2.0 if names_its_resource(operation) else 0.0
            elif kind in levels or self.is_on_item(operation) or operation.method not in ("GET", "POST"):
                rank = 0.0
            elif shape == kind.collection:
                rank = 3.0
            elif not levels or kind.parent is None or kind.parent in levels:
                rank = kind.need.affinity(self.nouns[operation])
                rank = rank - 0.01 * len(levels) if rank > 0.5 else 0.0
            else:
                rank = 0.0
            if operation in linked and kind not in levels:
                rank = 4.0
            if rank:
                ranked.append((rank, operation))
        for _, operation in sorted(ranked, key=lambda entry: -entry[0]):
            (kind.listers if operation.safe else kind.creators).append(operation)
