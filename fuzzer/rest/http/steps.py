"""One request of a sequence, with the earlier steps that its values came from."""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fuzzer.rest.http.client import Reply
from fuzzer.rest.http.wire import Values
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import Operation

# Every name that we make up holds one of these, so a replay can find it and make up another.
# It is also valid hex and base64, and fits the last group of a UUID.
UNIQUE = re.compile(r"fade[0-9a-f]{8}")


def unique_name(rng: random.Random) -> str:
    return f"fade{rng.getrandbits(32):08x}"


@dataclass(frozen=True)
class Source:
    """A place in an earlier step. Pointers start at a request location, "reply" or "reply_header"."""

    step: "Step"
    pointer: trees.Pointer


@dataclass(eq=False)
class Step:
    operation: Operation
    values: Values
    sources: dict[trees.Pointer, Source] = field(default_factory=dict)  # By the place in `values` they fill.
    after: list["Step"] = field(default_factory=list)  # Needed first, though no value comes from them.
    fault: str = ""  # Empty for a request that is meant to be valid.
    fault_at: trees.Pointer = ()
    number: int = 0  # Its place among all requests, once sent.
    reply: Reply = field(default_factory=lambda: Reply(0, 0.0))

    def document(self) -> dict[str, Any]:
        """What a Source's pointer points into."""
        location = self.reply.headers.get("location", "").partition("?")[0].rstrip("/").rpartition("/")[2]
        return {
            **self.values,
            "reply": self.reply.json,
            "reply_header": self.reply.headers,
            "location": location,
        }

    def needs(self) -> list["Step"]:
        return [*(source.step for source in self.sources.values()), *self.after]


def prerequisites(steps: Iterable[Step]) -> list[Step]:
    """`steps` and all that they need, in the order sent."""
    found: dict[Step, None] = {}
    pending = list(steps)
    while pending:
        step = pending.pop()
        if step not in found:
            found[step] = None
            pending += step.needs()
    return sorted(found, key=lambda step: step.number)


def sequence_of(step: Step) -> list[Step]:
    return [*prerequisites(step.needs()), step]
