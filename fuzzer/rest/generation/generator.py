"""Building valid requests, and learning for each field whether to send it and where to get its value."""

import enum
import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fuzzer.rest.generation.accounts import concerns_accounts
from fuzzer.rest.generation.binding import Binder
from fuzzer.rest.generation.dictionary import Dictionary
from fuzzer.rest.generation.pool import Resource
from fuzzer.rest.generation.values import Scalars, coerce, suggestions
from fuzzer.rest.http.steps import Source, Step, unique_name
from fuzzer.rest.http.wire import Values
from fuzzer.rest.spec import names, trees
from fuzzer.rest.spec.dependencies import Graph, Need, slot_need
from fuzzer.rest.spec.operations import Operation
from fuzzer.rest.spec.schemas import Schema, flatten, type_of

UNIQUE_MARK = "{unique}"  # In a model's payload, it stands for a name not used before.
_DEEPEST_OPTIONAL, _DEEPEST = 5, 12
_MOST_VALUES = 2000  # In one request.
_MOST_UNDECLARED = 3
_LACKS = re.compile(
    r"missing (?:required )?(?:field|property|key|parameter)\W{1,3}(\w[\w.]*\w)"
    r"|(?<![\w.])(?!field|is\b|are\b)([a-z_][\w.]*\w)(?: in body)?"
    r"\W{1,3}(?:is )?(?:a )?(?:[Rr]equired|missing)"
)
_MEMORY = 6.0  # Replies; a longer memory would settle on one request and stop varying it.


class Style(enum.Enum):
    MINIMAL = "only what is required"
    FLAGS = "what is required, with every switch on"
    FULL = "every field, with made-up values"
    PROVEN = "as the last request that worked"
    LEARNED = "each field by how it has fared"


class Choice(enum.Enum):
    OMIT = "omit"
    MAKE = "make up"
    SUGGESTED = "from the description"
    DICTIONARY = "from the user's dictionary"
    POOL = "from an earlier reply"


@dataclass
class Draft:
    """A request being built, with the choices behind it."""

    step: Step
    resource: Resource | None
    style: Style
    related: Sequence[Step]
    variant: int  # Which alternative of each oneOf.
    choices: dict[trees.Pointer, Choice] = field(default_factory=dict)
    size: int = 0


class Generator:
    def __init__(
        self, graph: Graph, binder: Binder, scalars: Scalars, dictionary: Dictionary, rng: random.Random
    ) -> None:
        self._graph = graph
        self._binder = binder
        self._scalars = scalars
        self._dictionary = dictionary
        self._rng = rng
        self._needs: dict[tuple[Operation, str], Need] = {}
        self._scores: dict[tuple[Operation, trees.Pointer, Choice], tuple[float, float]] = {}
        self._undeclared: dict[Operation, list[trees.Pointer]] = {}  # Fields that only errors tell of.
        self._proven: dict[Operation, tuple[int, dict[trees.Pointer, Choice]]] = {}

    def draft(
        self, operation: Operation, resource: Resource | None, style: Style, related: Sequence[Step] = ()
    ) -> Draft:
        if style is Style.PROVEN and operation not in self._proven:
            style = Style.MINIMAL
        variant = self._rng.randrange(60) if style is Style.LEARNED else 0
        variant = self._proven[operation][0] if style is Style.PROVEN else variant
        step = Step(operation, {})
        draft = Draft(step, resource, style, related, variant)
        self._address(step, resource)
        for parameter in operation.parameters:
            if parameter.location != "path":
                pointer = (parameter.location, parameter.name)
                value = self.value(draft, pointer, parameter.schema, parameter.required)
                if value is not trees.MISSING:
                    step.values.setdefault(parameter.location, {})[parameter.name] = value
        if operation.bodies:
            body = operation.bodies[variant // 7 % len(operation.bodies)]
            # Descriptions often forget to call a body required, and hardly a server minds getting one.
            step.values["body"] = self.value(draft, ("body",), body.schema, required=True)
            step.values["media_type"] = body.media_type
            for place in self._undeclared.get(operation, ()) if isinstance(step.values["body"], dict) else ():
                step.values = trees.replaced(step.values, place, self._scalars.make(str(place[-1]), {}))
        return draft

    def overlay(self, draft: Draft, payload: Values) -> None:
        """Put a model's values over ours. A required field that it left out keeps our value."""
        step = draft.step
        payload = json.loads(json.dumps(payload).replace(UNIQUE_MARK, unique_name(self._rng)))
        for location, given in payload.items():
            if location == "body" and not step.operation.bodies:
                continue
            merge = isinstance(given, dict) and isinstance(step.values.get(location, {}), dict)
            places = [((location, key), given[key]) for key in given] if merge else [((location,), given)]
            for place, value in places:
                set_value(step, place, value)
        draft.choices.clear()

    def learn(self, draft: Draft, complaint: str) -> None:
        """Credit the choices with a success; blame a refusal on the fields that it names, or else on all."""
        operation, status = draft.step.operation, draft.step.reply.status
        if draft.step.reply.ok and draft.choices:
            self._proven[operation] = draft.variant, draft.choices
        elif status in (0, 401, 405, 429) or (
            draft.resource and not draft.resource.confirmed and status == 404
        ):
            return
        if status in (400, 422):
            self._note_undeclared(draft, complaint)
        said = "".join(names.words(complaint))
        named = {
            pointer
            for pointer in draft.choices
            if isinstance(pointer[-1], str)
            and len(pointer) > 1
            and len(word := "".join(names.words(pointer[-1]))) > 2
            and word in said
        }
        for pointer, choice in draft.choices.items():
            wins, losses = self._scores.get((operation, pointer, choice), (0.0, 0.0))
            if draft.step.reply.ok:
                wins += 1
            elif pointer in named:
                losses += 3
            elif not named:
                losses += 0.25 if choice is Choice.OMIT else 0.5
            scale = min(1.0, _MEMORY / max(1.0, wins + losses))
            self._scores[operation, pointer, choice] = wins * scale, losses * scale

    def _note_undeclared(self, draft: Draft, complaint: str) -> None:
        known = self._undeclared.setdefault(draft.step.operation, [])
        if len(known) < _MOST_UNDECLARED and (match := _LACKS.search(complaint)):
            place = ("body", *(match[1] or match[2]).removeprefix("body.").split("."))
            declared = {names.words(str(pointer[-1])) for pointer in draft.choices}
            inside_object = isinstance(trees.get(draft.step.values, place[:-1]), dict)
            if inside_object and place not in known and names.words(place[-1]) not in declared:
                known.append(place)

    def value(self, draft: Draft, pointer: trees.Pointer, schema: Schema, required: bool) -> Any:
        """A value for one place in the request, or MISSING to leave it out."""
        schema = flatten(schema, draft.variant)
        draft.size += 1
        if len(pointer) > (_DEEPEST if required else _DEEPEST_OPTIONAL) or draft.size > _MOST_VALUES:
            return None if required else trees.MISSING
        name = next(key for key in reversed(pointer) if isinstance(key, str))
        choice = draft.choices[pointer] = self._choose(draft, pointer, name, schema, required)
        if choice is Choice.OMIT:
            return trees.MISSING
        if choice is Choice.SUGGESTED:
            return self._rng.choice(suggestions(schema))
        if choice is Choice.DICTIONARY:
            return coerce(self._rng.choice(self._words(name, schema)), schema)
        if choice is Choice.POOL:
            need = self._need(draft.step.operation, name, schema)
            nearby = self._nearby(draft, name) if self._rng.random() < 0.8 else None
            found = nearby or self._binder.value_for(need, draft.resource, draft.related)
            if found and not (
                self._binder.is_us(found[0]) and concerns_accounts(self._graph, draft.step.operation)
            ):
                draft.step.sources[pointer] = found[1]
                return coerce(found[0], schema)
        if "enum" in schema or "const" in schema or type_of(schema) not in ("object", "array"):
            if draft.style is Style.FLAGS and type_of(schema) == "boolean" and not required:
                return True
            return self._scalars.make(name, schema)
        return (self._object if type_of(schema) == "object" else self._array)(draft, pointer, schema)

    def _nearby(self, draft: Draft, name: str) -> tuple[Any, Source] | None:
        """A value of this name from the address itself, such as the version that an update must quote."""
        step, thing = draft.step, draft.resource.thing if draft.resource else None
        if source := step.sources.get(("path", name)):
            return step.values["path"][name], source
        if thing and name in thing.fields and self._graph.is_on_item(step.operation):
            return thing.fields[name][1], thing.source(name)
        return None

    def _object(self, draft: Draft, pointer: trees.Pointer, schema: Schema) -> dict[str, Any]:
        properties = dict.fromkeys(schema.get("required", ()), {}) | schema.get("properties", {})  # noqa: RUF024
        result = {}
        for name, child in properties.items():
            if not child.get("readOnly"):
                value = self.value(draft, (*pointer, name), child, name in schema.get("required", ()))
                if value is not trees.MISSING:
                    result[name] = value
        extra = schema.get("additionalProperties", {})
        if not properties and extra is not False:
            # A free-form map: its description may quote the keys that it needs.
            keys = re.findall(r"""["'`](\w{2,30})["'`]""", schema.get("description", ""))
            # Outside a body, an empty object is the same as none.
            least = max(draft.style is Style.LEARNED or pointer[0] != "body", schema.get("minProperties", 0))
            for name in keys or [f"key{number or ''}" for number in range(min(least, 20))]:
                result[name] = self.value(draft, (*pointer, name), extra, required=True)
        if not result and properties and len(pointer) == 2 and pointer[0] != "body":
            name = next(iter(properties))
            result[name] = self.value(draft, (*pointer, name), properties[name], required=True)
        return result

    def _array(self, draft: Draft, pointer: trees.Pointer, schema: Schema) -> list[Any]:
        usual = (
            0
            if len(pointer) > _DEEPEST_OPTIONAL
            else 1 + (draft.style is Style.LEARNED and self._rng.random() < 0.2)
        )
        count = min(max(usual, schema.get("minItems", 0)), schema.get("maxItems", 100), 100)
        schemas = schema.get("prefixItems") or [schema.get("items", {})] * count
        return [self.value(draft, (*pointer, i), item, required=True) for i, item in enumerate(schemas)]

    def _choose(
        self, draft: Draft, pointer: trees.Pointer, name: str, schema: Schema, required: bool
    ) -> Choice:
        operation = draft.step.operation
        if not required and draft.style in (Style.MINIMAL, Style.FLAGS):
            switch = draft.style is Style.FLAGS and type_of(schema) == "boolean"
            return Choice.MAKE if switch else Choice.OMIT
        if draft.style is Style.FULL:
            return Choice.MAKE
        priors = {Choice.MAKE: 1.0}
        if not required:
            # Requests with many optional fields fail for one bad value; send a few at a time.
            priors[Choice.OMIT] = 2.0
        if suggestions(schema):
            priors[Choice.SUGGESTED] = 1.3
        if self._words(name, schema):
            priors[Choice.DICTIONARY] = 2.5 if self._dictionary.values(name) else 0.7
        if type_of(schema) in ("string", "integer") and "enum" not in schema and len(pointer) > 1:
            confidence = self._binder.confidence(self._need(operation, name, schema))
            confidence = max(confidence, 0.6 * bool(self._nearby(draft, name)))
            is_new = "new" in names.words(name) or names.head_noun(name) in self._graph.nouns[operation]
            if confidence:
                priors[Choice.POOL] = 0.4 if is_new and operation.method == "POST" else 0.5 + 2 * confidence
        if draft.style is Style.PROVEN:
            proven = self._proven[operation][1].get(pointer, Choice.MAKE if required else Choice.OMIT)
            if proven in priors:
                return proven

        def sample(choice: Choice) -> float:
            wins, losses = self._scores.get((operation, pointer, choice), (0.0, 0.0))
            if draft.style is Style.LEARNED:
                return self._rng.betavariate(priors[choice] + wins, 1 + losses)
            return (priors[choice] + wins) / (priors[choice] + wins + 1 + losses)

        return max(priors, key=sample)

    def _words(self, name: str, schema: Schema) -> list[Any]:
        return self._dictionary.values(name) or self._dictionary.values(
            schema.get("format", ""), type_of(schema)
        )

    def _need(self, operation: Operation, name: str, schema: Schema) -> Need:
        if (operation, name) not in self._needs:
            need = self._needs[operation, name] = slot_need(name, schema)
            need.links += self._graph.slot_links(operation, name)
            if not names.nouns(name):
                need.add_nouns(self._graph.nouns[operation] if operation.method != "POST" else (), 0.5)
        return self._needs[operation, name]

    def _address(self, step: Step, resource: Resource | None) -> None:
        for level, member in zip(
            self._graph.levels[step.operation], resource.lineage() if resource else (), strict=True
        ):
            step.values.setdefault("path", {}).update(zip(level.parameters, member.values, strict=True))
            sources: dict[str, Source | None] = dict(zip(level.parameters, member.sources, strict=False))
            step.sources.update({("path", name): source for name, source in sources.items() if source})
            if member.made_by:
                step.after.append(member.made_by)


def set_value(step: Step, pointer: trees.Pointer, value: Any) -> None:
    """Put a value of our own at `pointer`, or with MISSING remove the one there."""
    step.values = trees.replaced(step.values, pointer, value)
    step.sources = {
        place: source for place, source in step.sources.items() if place[: len(pointer)] != pointer
    }
