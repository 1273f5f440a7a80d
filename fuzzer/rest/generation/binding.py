"""Choosing the resource that a request is addressed to, and learning from how it went."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fuzzer.rest.generation.accounts import Identity
from fuzzer.rest.generation.pool import Pool, Resource, Route, Thing
from fuzzer.rest.generation.values import Scalars
from fuzzer.rest.http.steps import Source, Step
from fuzzer.rest.spec.dependencies import Kind, Need, names_its_resource
from fuzzer.rest.spec.operations import Operation

_LITTLE_USED = 4  # Operations served; up to here a resource costs little to lose.


@dataclass(frozen=True)
class Wish:
    """What a request wants of its resource."""

    operation: Operation
    related: Sequence[Step] = ()  # Prefer what these steps made.
    near: Resource | None = None  # Prefer this resource and its parents.
    expendable: Kind | None = None  # The request may damage a resource of this kind.
    ours_only: Kind | None = None  # A resource of this kind must be one that we made.


@dataclass
class Binder:
    _pool: Pool
    _scalars: Scalars
    _identity: Identity
    _rng: random.Random

    def available(self, kind: Kind) -> bool:
        """Whether anything is known that might be a resource of this kind."""
        if self._pool.resources(kind):
            return True
        promising = (route for route in self._pool.routes(kind.need) if route.weight > 0.002)
        return any(self._pool.things(route) for route in promising)

    def find(self, kind: Kind, wish: Wish, within: Resource | None = None) -> Resource | None:
        """A resource that is known or likely to exist, under `within` if that is given."""
        if within and within.kind is kind:
            return within
        for resource in wish.near.lineage() if wish.near else ():
            if resource.kind is kind and resource.alive and self._allowed(resource, wish, within):
                return resource
        known = [r for r in self._pool.resources(kind) if self._allowed(r, wish, within)]
        if wish.related and (made := self._made_lately(kind, wish, within)):
            return made
        if wish.related and within is None:
            for ancestor in reversed(kind.lineage()[:-1]):
                if made := self._made_lately(ancestor, wish, None):
                    return self.find(kind, wish, made)
        if wish.near and within is None:
            ancestors = [resource for resource in wish.near.lineage() if resource.kind in kind.lineage()]
            if (
                ancestors
                and ancestors[-1].kind is not kind
                and (close := self.find(kind, wish, ancestors[-1]))
            ):
                return close
        weights = [self._worth(resource, wish) for resource in known]
        # The more often the known ones have refused this operation, the more a new guess is worth.
        doubt = min((r.refused[wish.operation] + r.misses for r in known), default=0)
        if known and self._rng.random() > (0.6 if doubt else 0.12):
            return self._rng.choices(known, weights)[0]
        return self._guess(kind, wish, within) or (self._rng.choices(known, weights)[0] if known else None)

    def invent(self, kind: Kind, wish: Wish, unused: bool = False) -> Resource:
        """An address with made-up values, under a real parent where there is one.

        Unless it must be `unused`, it may be a guess at one that exists.
        """
        unused = unused or kind is wish.ours_only
        parent = (self.find(kind.parent, wish) or self.invent(kind.parent, wish)) if kind.parent else None
        values = tuple(
            self._scalars.made_up_id(labels[0], schema, guess=not unused)
            for labels, schema in zip(kind.need.labels, kind.need.schemas, strict=True)
        )
        return self._pool.known(Resource(kind, parent, values, unused=unused))

    def value_for(
        self, need: Need, within: Resource | None, related: Sequence[Step]
    ) -> tuple[Any, Source] | None:
        """A value for a query parameter or body field that seems to refer to something."""
        picked = (related and self._pick(need, within, related)) or self._pick(need, within)
        if not picked:
            return None
        route, thing = picked
        return thing.fields[route.fields[0]][1], thing.source(route.fields[0])

    def is_us(self, value: Any) -> bool:
        return self._identity.includes(value)

    def confidence(self, need: Need) -> float:
        return max((route.prior for route in self._pool.routes(need)), default=0.0)

    def is_precious(self, resource: Resource) -> bool:
        return len(resource.served) > _LITTLE_USED or resource.made_by is None

    def record(self, step: Step, resource: Resource, works_elsewhere: bool) -> None:
        """Learn from a valid request's reply which resources exist."""
        lineage = resource.lineage()
        if step.reply.ok:
            for member in lineage:
                if not member.confirmed:
                    self._pool.confirm(member)
                    if member.route:
                        member.route.wins += 1
                    elif member.unused and member is resource and names_its_resource(step.operation):
                        member.made_by = step
                member.misses = 0
                member.served.add(step.operation)
            return
        for member in lineage:
            member.refused[step.operation] += 1
        if step.reply.status in (301, 307, 308, 403, 404, 410) or step.operation.safe:
            suspect = next((member for member in lineage if not member.confirmed), resource)
            suspect.misses += works_elsewhere
            if suspect.route and suspect.thing and not suspect.confirmed:
                suspect.route.losses += 1
                suspect.thing.misses += 1

    def _made_lately(self, kind: Kind, wish: Wish, within: Resource | None) -> Resource | None:
        """The resource that the latest of the related steps has made."""
        known = [resource for resource in self._pool.resources(kind) if self._allowed(resource, wish, within)]
        options = [resource for resource in known if resource.made_by in wish.related]
        guess = self._guess(kind, wish, within, wish.related)
        options += [guess] if guess else []
        return max(options, key=lambda option: option.made_by.number if option.made_by else 0, default=None)

    def _allowed(self, resource: Resource, wish: Wish, within: Resource | None) -> bool:
        if within and within not in resource.lineage():
            return False
        if resource.kind is not wish.ours_only:
            return True
        return resource.made_by is not None and not any(map(self._identity.includes, resource.values))

    def _worth(self, resource: Resource, wish: Wish) -> float:
        """Work gathers on a few resources, so that they reach deep states; damage goes to the others."""
        use = 1.0 + len(resource.served)
        if resource.kind is wish.expendable:
            use = use**-2 * (1 if resource.made_by else 0.05)
        lineage = resource.lineage()
        misses = min(20, sum(member.misses for member in lineage))
        refusals = sum(member.refused[wish.operation] for member in lineage)
        return float(use * 0.3**misses / (1 + 2 * refusals) ** 2)

    def _pick(
        self, need: Need, within: Resource | None, only: Sequence[Step] = (), ours: bool = False
    ) -> tuple[Route, Thing] | None:
        routes = self._pool.routes(need)
        if only:
            operations = {step.operation for step in only}
            routes = [
                route for route in routes if route.origin.operation in operations and route.weight > 0.01
            ]
        elif (proven := [route for route in routes if route.wins]) and self._rng.random() < 0.8:
            routes = [route for route in proven if self._pool.things(route, within)] or routes
        # Sorting by random keys like these draws without replacement, in proportion to the weights.
        keys = {route: -route.weight if only else self._rng.expovariate(route.weight) for route in routes}
        for route in sorted(routes, key=keys.__getitem__)[:24]:
            things = [
                thing
                for thing in self._pool.things(route, within)
                if (not only or thing.step in only) and (not ours or thing.made_by_us)
            ]
            if things:
                weights = [(1 + age) * 0.1 ** min(thing.misses, 20) for age, thing in enumerate(things)]
                return route, things[-1] if only else self._rng.choices(things, weights)[0]
        return None

    def _guess(
        self, kind: Kind, wish: Wish, within: Resource | None, only: Sequence[Step] = ()
    ) -> Resource | None:
        picked = self._pick(kind.need, within, only, ours=kind is wish.ours_only)
        if picked is None:
            return None
        route, thing = picked
        parent = None
        if kind.parent:
            ancestors = kind.parent.lineage()
            shared = [r for r in (thing.scope.lineage() if thing.scope else ()) if r.kind in ancestors]
            anchors = [*shared[-1:], *([within] if within else [])]
            anchor = max(anchors, key=lambda resource: len(resource.lineage()), default=None)
            if (parent := self.find(kind.parent, wish, anchor)) is None:
                return None
        fields = list(route.fields)
        values: list[Any] = []
        sources: list[Source | None] = []
        for schema in kind.need.schemas:
            if "enum" in schema and len(fields) < len(kind.need.schemas) - len(values):
                values.append(self._rng.choice(schema["enum"]))
                sources.append(None)
            else:
                name = fields.pop(0)
                values.append(thing.fields[name][1])
                sources.append(thing.source(name))
        original = thing.twin or thing
        is_ours = original.made_by_us and all(source.step is original.step for source in sources if source)
        made_by = original.step if is_ours else None
        guess = self._pool.known(Resource(kind, parent, tuple(values), tuple(sources), made_by, route, thing))
        return guess if self._allowed(guess, wish, within) else None
