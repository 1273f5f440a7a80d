"""What live replies have shown: the things that exist, and which of their fields fill which need."""

import collections
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fuzzer.rest.http.masking import SECRET_KEY
from fuzzer.rest.http.steps import UNIQUE, Source, Step
from fuzzer.rest.spec import names, trees
from fuzzer.rest.spec.dependencies import Graph, Kind, Need
from fuzzer.rest.spec.operations import Operation
from fuzzer.rest.spec.schemas import Schema, type_of

_ITEMS_READ = 4  # From one list in a reply.
_THINGS_KEPT = 48  # For one origin.
_RESOURCES_KEPT = 64  # Of one kind.
_FIELDS_KEPT = 200  # Of one origin; a reply that is keyed by ids would add without end.


@dataclass(eq=False)
class Thing:
    """An object seen in a reply, together with the request that made it, if one did."""

    step: Step
    scope: "Resource | None"  # What the request was addressed to.
    fields: dict[str, tuple[trees.Pointer, Any]]
    made_by_us: bool
    twin: "Thing | None" = None  # The same object as our own request made it.
    gone: bool = False
    misses: int = 0

    def source(self, name: str) -> Source:
        """Where a replay gets the field: from the request that made the thing, if there is one."""
        pointer, value = self.fields[name]
        if self.twin and name in self.twin.fields and self.twin.fields[name][1] == value:
            return self.twin.source(name)
        return Source(self.step, pointer)


@dataclass(eq=False)
class Origin:
    """One place in one operation's replies."""

    operation: Operation
    nouns: frozenset[str]
    nested: bool
    samples: dict[str, Any] = field(default_factory=dict)  # A value of each field seen here.
    things: collections.deque[Thing] = field(default_factory=lambda: collections.deque(maxlen=_THINGS_KEPT))


@dataclass(eq=False)
class Route:
    """A guess that these fields of an origin fill a need, and how it has fared."""

    origin: Origin
    fields: tuple[str, ...]
    prior: float
    wins: int = 0
    losses: int = 0

    @property
    def weight(self) -> float:
        return float(((self.prior + self.wins) / (1 + self.wins + self.losses)) ** 4)


@dataclass(eq=False)
class Resource:
    """Values for one kind's path parameters, under their parent. The pool keeps those that have worked."""

    kind: Kind
    parent: "Resource | None"
    values: tuple[Any, ...]
    sources: tuple[Source | None, ...] = ()
    made_by: Step | None = None
    route: Route | None = None
    thing: Thing | None = None
    unused: bool = False  # Made up so that nothing has this address yet.
    confirmed: bool = False
    deleted: bool = False
    misses: int = 0  # Failures in a row of operations that work elsewhere.
    served: set[Operation] = field(default_factory=set)
    refused: collections.Counter[Operation] = field(default_factory=collections.Counter)
    changes: collections.deque[Step] = field(default_factory=lambda: collections.deque(maxlen=5))

    def lineage(self) -> list["Resource"]:
        return [*(self.parent.lineage() if self.parent else ()), self]

    @property
    def alive(self) -> bool:
        return not self.deleted and (self.parent is None or self.parent.alive)


class Pool:
    def __init__(self, graph: Graph, rng: random.Random) -> None:
        self._graph = graph
        self._rng = rng
        self._origins: dict[tuple[Operation, str], Origin] = {}
        self._news: list[Origin] = []  # An origin is added each time that it shows a new field.
        self._routes: dict[Need, dict[tuple[Origin, tuple[str, ...]], Route]] = {}
        self._news_read: dict[Need, int] = {}
        self._made: dict[tuple[str, Any], Thing] = {}
        self._links: dict[Operation, set[trees.Pointer]] = collections.defaultdict(set)
        self._resources: dict[Kind, dict[Any, Resource]] = collections.defaultdict(dict)
        for operation in graph.operations:
            for link in operation.links:
                self._links[operation].update(link.sources.values())

    def resources(self, kind: Kind) -> list[Resource]:
        return [resource for resource in self._resources[kind].values() if resource.alive]

    def known(self, resource: Resource) -> Resource:
        """The pool's own record of the same address, if it has one."""
        kept = self._resources[resource.kind].get(_address(resource))
        return kept if kept and kept.alive else resource

    def confirm(self, resource: Resource) -> None:
        kept = self._resources[resource.kind]
        resource.confirmed = True
        kept[_address(resource)] = resource
        if len(kept) > _RESOURCES_KEPT:
            del kept[
                min(kept, key=lambda key: (kept[key].alive, len(kept[key].served) - 8 * kept[key].misses))
            ]

    def lose(self, resource: Resource) -> None:
        """The resource is no longer at its address."""
        resource.deleted = True
        if resource.thing and resource.route:
            # Removing a star or a membership leaves the thing itself.
            called = names.words("/".join(resource.kind.collection))[-1:]
            if any(names.same_noun(word, noun) for word in called for noun in resource.route.origin.nouns):
                (resource.thing.twin or resource.thing).gone = True

    def forget(self, operation: Operation, resource: Resource | None) -> None:
        """A DELETE has succeeded: of one resource, or of a whole collection."""
        if resource and self._graph.is_on_item(operation):
            self.lose(resource)
            return
        shape = self._graph.shapes[operation]
        for kind in self._graph.kinds.values():
            for member in self.resources(kind) if kind.collection == shape else ():
                member.deleted = member.parent is resource
        for origin in self._origins.values():
            for thing in origin.things if self._graph.shapes[origin.operation] == shape else ():
                thing.gone |= thing.scope is resource

    def routes(self, need: Need) -> list[Route]:
        routes = self._routes.setdefault(need, {})
        for origin in dict.fromkeys(self._news[self._news_read.get(need, 0) :]):
            for fields, prior in _guesses(need, origin):
                routes.setdefault((origin, fields), Route(origin, fields, prior))
        self._news_read[need] = len(self._news)
        return list(routes.values())

    def things(self, route: Route, within: Resource | None = None) -> list[Thing]:
        """The living things of a route, but none that belongs to a sibling of `within` or of its parents."""
        fixed = {resource.kind: resource for resource in within.lineage()} if within else {}
        return [
            thing
            for thing in route.origin.things
            if not (thing.twin or thing).gone
            and all(name in thing.fields for name in route.fields)
            and (
                thing.scope is None
                or (thing.scope.alive and all(fixed.get(r.kind, r) is r for r in thing.scope.lineage()))
            )
        ]

    def harvest(self, step: Step, scope: Resource | None) -> None:
        """Remember what a successful step has shown."""
        operation = step.operation
        if operation.method == "DELETE":
            return
        on_item = self._graph.is_on_item(operation)
        if on_item:
            made = scope is not None and scope.made_by is step
        else:
            in_list = names.is_plural(self._graph.shapes[operation][-1])
            made = not operation.safe and (
                step.reply.status == 201 or (operation.method == "POST" and in_list)
            )
        document = step.document()
        sent = {} if operation.safe else _request_fields(document)
        for pointer in sorted(self._links[operation]):
            if _is_identifier(value := trees.get(document, pointer)):
                sent[_link_field(pointer)] = pointer, value
        nouns = self._graph.nouns[operation]
        for pointer, node in self._objects(step.reply.json, ("reply",)) or [(("reply",), {})]:
            keys = [
                key
                for key in pointer[1:]
                if isinstance(key, str) and names.head_noun(key) not in names.ENVELOPES
            ]
            nested = bool(keys) and not any(
                names.same_noun(names.head_noun(keys[-1]), noun) for noun in nouns
            )
            own = not nested and len(keys) <= 1
            fields = {**(sent if own else {}), **_fields(node, pointer)}
            thing = Thing(step, scope, fields, made and own)
            self._add(
                thing,
                trees.show(pointer),
                frozenset([names.head_noun(keys[-1])]) if nested else nouns,
                not own,
            )

    def _objects(self, node: Any, pointer: trees.Pointer) -> list[tuple[trees.Pointer, Any]]:
        """The objects in a reply, and the items of a list of plain names."""
        found: list[tuple[trees.Pointer, Any]] = []
        if len(pointer) > 5:
            return found
        if isinstance(node, list):
            for index in sorted(self._rng.sample(range(len(node)), min(len(node), _ITEMS_READ))):
                item = node[index]
                place = (*pointer, index)
                found += [(place, item)] if _is_identifier(item) else self._objects(item, place)
        elif isinstance(node, dict):
            found.append((pointer, node))
            for key in list(node)[:_FIELDS_KEPT]:
                if isinstance(node[key], dict | list) and not SECRET_KEY.search(key):
                    found += self._objects(node[key], (*pointer, key))
        return found

    def _add(self, thing: Thing, place: str, nouns: frozenset[str], nested: bool) -> None:
        if not thing.fields:
            return
        operation = thing.step.operation
        if (operation, place) not in self._origins and len(self._origins) > 50 * len(self._graph.operations):
            return
        origin = self._origins.setdefault((operation, place), Origin(operation, nouns, nested))
        keys = [(name, value) for name, (_, value) in thing.fields.items() if "." not in name]
        keys = [(name, value) for name, value in keys if UNIQUE.fullmatch(str(value))]
        if "id" in thing.fields:
            keys += [(f"id of {noun}", thing.fields["id"][1]) for noun in sorted(nouns)]
        for key in keys:
            if thing.made_by_us:
                self._made[key] = thing
            elif (twin := self._made.get(key)) and _same_id(twin, thing) and _same_place(twin, thing):
                thing.twin = twin
        origin.things.append(thing)
        if thing.fields.keys() - origin.samples.keys() and len(origin.samples) < _FIELDS_KEPT:
            origin.samples.update({name: value for name, (_, value) in thing.fields.items()})
            self._news.append(origin)


def _address(resource: Resource) -> Any:
    return resource.parent, tuple(map(trees.as_text, resource.values))


def _same_id(first: Thing, second: Thing) -> bool:
    ids = [thing.fields["id"][1] for thing in (first, second) if "id" in thing.fields]
    return len(set(ids)) <= 1


def _same_place(first: Thing, second: Thing) -> bool:
    """Order 1 of one shop is not order 1 of another."""
    places = {resource.kind: resource for resource in first.scope.lineage()} if first.scope else {}
    return all(places.get(r.kind, r) is r for r in (second.scope.lineage() if second.scope else ()))


def _is_identifier(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str) and 0 < len(value) <= 200 and "://" not in value)


def _link_field(pointer: trees.Pointer) -> str:
    return "$" + "/".join(map(str, pointer))


def _fields(node: Any, pointer: trees.Pointer) -> dict[str, tuple[trees.Pointer, Any]]:
    """An object's plain values, and the identifiers of the objects in it, such as `owner.login`."""
    if not isinstance(node, dict):
        return {"name" if isinstance(node, str) else "id": (pointer, node)} if _is_identifier(node) else {}
    fields: dict[str, tuple[trees.Pointer, Any]] = {}
    for key, value in node.items():
        if isinstance(value, dict):
            for inner in value.keys() & (names.IDENTIFIERS | {"_id"}):
                if _is_identifier(value[inner]) and not SECRET_KEY.search(key):
                    fields[f"{key}.{inner}"] = (*pointer, key, inner), value[inner]
        elif _is_identifier(value) and (key.lower().endswith("id") or not SECRET_KEY.search(key)):
            fields[key] = (*pointer, key), value
    return fields


def _request_fields(document: dict[str, Any]) -> dict[str, tuple[trees.Pointer, Any]]:
    """The names that the client chose, which a reply need not repeat."""
    fields = _fields(document.get("query", {}), ("query",))
    if isinstance(document.get("body"), dict):
        fields |= _fields(document["body"], ("body",))
    fields = {name: entry for name, entry in fields.items() if UNIQUE.search(str(entry[1]))}
    if document["location"]:
        fields["id"] = ("location",), document["location"]
    return fields


def _guesses(need: Need, origin: Origin) -> Iterator[tuple[tuple[str, ...], float]]:
    for producer, pointers in need.links:
        fields = tuple(map(_link_field, pointers))
        if producer is origin.operation and all(name in origin.samples for name in fields):
            yield fields, 2.0
    affinity = need.affinity(origin.nouns)
    open_slots = [slot for slot, schema in enumerate(need.schemas) if "enum" not in schema]
    if not affinity and len(open_slots) == 1:
        # `order_id` or `sha` in any reply, whatever the reply is about.
        for label in need.labels[open_slots[0]]:
            telling = names.words(label)[-1:] and names.words(label)[-1] in names.IDENTIFIERS
            if telling and (names.nouns(label) or label in names.HASHES):
                for name in sorted(origin.samples):
                    if names.words(name) == names.words(label):
                        yield (name,), 0.35
    if not affinity or not open_slots:
        return
    ranked = [
        _ranked_fields(need.labels[slot], need.schemas[slot], origin, slot == open_slots[-1])
        for slot in open_slots
    ]
    if all(ranked):
        trust = (
            affinity * (0.7 if origin.nested else 1.0) * (1.0 if origin.operation.method == "POST" else 0.9)
        )
        for outer in range(min(2, max(map(len, ranked[:-1]), default=1))):
            for last in ranked[-1][:3]:
                chosen = [*(options[min(outer, len(options) - 1)] for options in ranked[:-1]), last]
                yield tuple(name for _, name in chosen), trust * min(fit for fit, _ in chosen) * 0.8**outer


def _ranked_fields(
    labels: Sequence[str], schema: Schema, origin: Origin, own: bool
) -> list[tuple[float, str]]:
    fits = [
        (max(_fit(label, name, own) for label in labels) * _type_fit(schema, sample), name)
        for name, sample in origin.samples.items()
    ]
    return sorted((entry for entry in fits if entry[0] > 0), key=lambda entry: (-entry[0], entry[1]))


def _type_fit(schema: Schema, sample: Any) -> float:
    if type_of(schema) in ("integer", "number"):
        return 1.0 if str(sample).isdecimal() else 0.0
    return 1.0 if isinstance(sample, str) else 0.7


def _fit(label: str, name: str, own: bool) -> float:
    """How well the field `name` suits the parameter `label`. `own`: of the thing, not of its owner."""
    wanted, offered = names.words(label), names.words(name)
    if not wanted or not offered or name.startswith("$"):
        return 0.0
    if wanted == offered:
        return 1.0
    if offered[-1] not in names.IDENTIFIERS:
        return 0.0
    subject = names.nouns(name) if name != "username" else ()
    if subject and not set(subject) <= set(names.nouns(label)):
        return 0.3 if offered[-1] == wanted[-1] and offered[-1] in names.HASHES else 0.0
    if not subject and not own:
        return 0.0
    attribute = offered[-1]
    if not subject and len(offered) > 1 and name != "username":
        return 0.4  # `login_name` or `key_id`: less likely than the plain word.
    if attribute == wanted[-1]:
        return 0.95
    if wanted[-1] in ("index", "number", "no"):
        return 0.9 if attribute in ("index", "number", "iid") else 0.5 * (attribute in names.NUMBERS)
    for family in (names.NUMBERS, names.NAMES, names.HASHES):
        if wanted[-1] in family:
            return 0.7 if attribute in family else 0.35
    return 0.6 if attribute in names.NUMBERS or attribute in ("title", "path", "key", "code") else 0.85
