"""Sending a sequence again on new resources, and making it as short as will still show a flaw."""

import dataclasses
import random
from collections.abc import Callable, Iterator
from typing import Any

from fuzzer.rest.generation.generator import set_value
from fuzzer.rest.http.steps import UNIQUE, Source, Step, unique_name
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.dependencies import names_its_resource
from fuzzer.rest.spec.schemas import flatten

Shows = Callable[[list[Step]], bool]
_UNUSED_NUMBER = 987654321


class SetUpFailed(Exception):
    """A step before the last did not do what it did before. The message says which."""

    def __init__(self, number: int, step: Step) -> None:
        reply = step.reply
        what = "no longer gave a value that is needed" if reply.ok else f"gave {reply.status or 'no reply'}"
        super().__init__(f"step {number}, {step.operation.key}, {what}")


def check_set_up(before: list[Step], again: list[Step]) -> None:
    for number, (old, new) in enumerate(zip(before[:-1], again, strict=False), start=1):
        if old.reply.ok and not new.reply.ok:
            raise SetUpFailed(number, new)


def copy_of(steps: list[Step]) -> list[Step]:
    """Copies that refer to one another. A value from a step that is left out comes to name nothing."""
    copies: dict[Step, Step] = {}
    for step in steps:
        after = [copies[earlier] for earlier in step.after if earlier in copies]
        copy = copies[step] = dataclasses.replace(step, sources={}, after=after)
        for place, source in step.sources.items():
            if source.step in copies:
                copy.sources[place] = Source(copies[source.step], source.pointer)
            else:
                is_number = str(old := trees.get(step.values, place)).isdecimal()
                unused = like(old, _UNUSED_NUMBER) if is_number else "fade00000000"
                copy.values = trees.replaced(copy.values, place, unused)
    return list(copies.values())


def like(old: Any, new: Any) -> Any:
    """`new`, as text or a number if `old` was."""
    if isinstance(old, str):
        return trees.as_text(new)
    return int(new) if isinstance(new, str) and new.isdecimal() else new


class Replayer:
    def __init__(self, send: Callable[[Step], None], rng: random.Random) -> None:
        self._send = send
        self._rng = rng

    def run(self, steps: list[Step], reuse: int = 0) -> list[Step]:
        """The steps as sent again under new names. Raises SetUpFailed if one lacks what a later one needs.

        The first `reuse` steps are not sent: what they made last time is used again.
        """
        new_names = {name: name for step in steps[:reuse] for name in UNIQUE.findall(str(step.values))}

        def renamed(tree: Any) -> Any:
            if isinstance(tree, dict):
                return {key: renamed(value) for key, value in tree.items()}
            if isinstance(tree, list):
                return [renamed(item) for item in tree]
            if isinstance(tree, str):
                return UNIQUE.sub(lambda old: new_names.setdefault(old[0], unique_name(self._rng)), tree)
            return tree

        copies = copy_of(steps)
        for step in copies[reuse:]:
            step.values = renamed(step.values)
            for place, source in step.sources.items():
                value = trees.get(source.step.document(), source.pointer)
                if not source.step.reply.ok or type(value) not in (str, int):
                    raise SetUpFailed(copies.index(source.step) + 1, source.step)
                old = trees.get(step.values, place)
                step.values = trees.replaced(step.values, place, like(old, value))
            self._send(step)
        return copies

    def shrink(self, steps: list[Step], shows: Shows, keep: int) -> Iterator[list[Step]]:
        """Ever smaller sequences that still show the flaw. `steps` was just run; its last `keep` stay."""
        size = max(1, len(steps) - keep)
        while size:
            start = 0
            while start < len(steps) - keep:
                end = min(start + size, len(steps) - keep)
                droppable = all(map(_can_drop, steps[start:end]))
                if droppable and (smaller := self._attempt(steps[:start] + steps[end:], shows, start)):
                    yield (steps := smaller)
                else:
                    start = end
            size = 0 if size == 1 else max(1, min(size, len(steps) - keep) // 2)

        pending = [_optional_places(steps)]
        while pending:
            if not (places := pending.pop()):
                continue
            if smaller := self._attempt(_without(steps, places), shows, places[0][0]):
                yield (steps := smaller)
            elif len(places) > 1:
                pending += [places[len(places) // 2 :], places[: len(places) // 2]]

    def _attempt(self, candidate: list[Step], shows: Shows, unchanged: int) -> list[Step] | None:
        """Most candidates fail, and making resources is slow: so try the old ones first where we can."""
        leaves_no_trace = all(step.operation.safe or not step.reply.ok for step in candidate[unchanged:])
        for reuse in (unchanged, 0) if unchanged and leaves_no_trace else (0,):
            try:
                result = self.run(candidate, reuse)
            except SetUpFailed:
                return None
            if not shows(result):
                return None
        return result


def stripped(steps: list[Step]) -> list[Step] | None:
    """The steps without their optional values; None if they have none."""
    places = _optional_places(steps)
    return _without(steps, places) if places else None


def _optional_places(steps: list[Step]) -> list[tuple[int, trees.Pointer]]:
    return [(index, place) for index, step in enumerate(steps) for place in _optional(step)]


def _without(steps: list[Step], places: list[tuple[int, trees.Pointer]]) -> list[Step]:
    copies = copy_of(steps)
    for index, place in places:
        step = copies[index]
        set_value(step, place, trees.MISSING)
        if step.fault_at[: len(place)] == place:
            step.fault, step.fault_at = "", ()
    return copies


def _can_drop(step: Step) -> bool:
    """What was made under a name that can't be renewed is still there, so its step only seems needless."""
    if not names_its_resource(step.operation):
        return True
    name, value = list(step.values["path"].items())[-1]
    return ("path", name) in step.sources or bool(UNIQUE.search(str(value)))


def _optional(step: Step) -> list[trees.Pointer]:
    operation = step.operation
    places: list[trees.Pointer] = [
        (p.location, p.name)
        for p in operation.parameters
        if not p.required and p.name in step.values.get(p.location, ())
    ]
    if isinstance(body := step.values.get("body"), dict) and operation.bodies:
        required = flatten(operation.bodies[0].schema).get("required", ())
        places += [("body", name) for name in body if name not in required]
    return places
