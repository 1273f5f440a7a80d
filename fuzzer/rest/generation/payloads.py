"""Model-written request values: asking for them, checking them, and the file that keeps them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.base.records import check_record, write_record
from fuzzer.bridge import prompts
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.rest.http.wire import Values
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import parse
from fuzzer.rest.spec.operations import LOCATIONS, Operation, Spec
from fuzzer.rest.spec.schemas import outline

Payloads = dict[str, list[Values]]  # By operation key.
ANSWER = "answer.json"
_MOST_PER_OPERATION = 20


class BadAnswer(Exception):
    """The message says what to mend."""


def takes_values(operation: Operation) -> bool:
    return bool(operation.bodies) or any(p.required and p.location != "path" for p in operation.parameters)


def describe(operation: Operation, brief: bool = False) -> str:
    """An operation in a line or two, for a prompt."""
    if brief:
        fields = outline(operation.bodies[0].schema, 1) if operation.bodies else None
        return f"{operation.key} {' '.join(fields) if isinstance(fields, dict) else ''}"[:300].strip()
    inputs: dict[str, Any] = {}
    for parameter in operation.parameters:
        if parameter.location != "path":
            name = parameter.name + "*" * parameter.required
            inputs.setdefault(parameter.location, {})[name] = outline(parameter.schema, 1)
    if operation.bodies:
        inputs["body"] = outline(operation.bodies[0].schema, 2)
    summary = " ".join(operation.summary.split())
    return f"{operation.key}: {summary}" + (f"\n  {json.dumps(inputs)[:2500]}" if inputs else "")


def check_values(operation: Operation, values: Any) -> Values:
    if not isinstance(values, dict) or values.keys() - {*LOCATIONS, "body"}:
        raise BadAnswer(
            f"{operation.key}: values must be an object with only path, query, header, cookie, body"
        )
    declared = {(parameter.location, parameter.name) for parameter in operation.parameters}
    for location in values.keys() - {"body"}:
        if not isinstance(values[location], dict):
            raise BadAnswer(f"{operation.key}: `{location}` must be an object")
        for name, value in values[location].items():
            if (location, name) not in declared:
                raise BadAnswer(f"{operation.key} has no {location} parameter `{name}`")
            if location == "path" and type(value) not in (str, int):
                raise BadAnswer(f"{operation.key}: the path parameter `{name}` must be text or a number")
    return values


def check_payloads(tree: Any, operations: Mapping[str, Operation]) -> Payloads:
    if not isinstance(tree, dict) or not tree:
        raise BadAnswer('expected an object such as {"POST /things": [{"body": {}}]}')
    for key, entries in tree.items():
        if key not in operations:
            raise BadAnswer(f"`{key}` is not one of the operations")
        if not isinstance(entries, list):
            raise BadAnswer(f"{key}: expected a list of payloads")
    return {key: [check_values(operations[key], v) for v in tree[key][:_MOST_PER_OPERATION]] for key in tree}


def read_answer(candidate: Candidate) -> Any:
    tree = trees.parse_json(candidate.get(ANSWER, b""))
    if tree is trees.MISSING:
        raise BadAnswer(f"{ANSWER} is not valid JSON")
    return tree


def trial(check: Callable[[Any], object]) -> Callable[[Candidate], Verdict]:
    def try_candidate(candidate: Candidate) -> Verdict:
        try:
            check(read_answer(candidate))
        except BadAnswer as error:
            return Verdict(False, str(error))
        return Verdict(True, "The answer is well formed.")

    return try_candidate


def payload_task(
    title: str, operations: Sequence[Operation], count: int, earlier: Payloads | None = None
) -> Task:
    described = "\n".join(map(describe, operations))
    written = json.dumps(earlier) if earlier else ""
    prompt = prompts.render(
        "payloads", __file__, title=title, operations=described, count=count, earlier=written
    )
    key = hashlib.sha256(ascii(([operation.key for operation in operations], written)).encode()).hexdigest()[
        :12
    ]
    return Task("rest-payloads", key, f"Payloads for {len(operations)} operations", prompt, (ANSWER,))


@dataclass(frozen=True)
class _File:
    payloads: dict[str, Any]


def save(path: Path, payloads: Payloads, written_by: str) -> None:
    write_record(path, {"origin": "model-written", "written_by": written_by, "payloads": payloads}, indent=1)


def load(path: Path) -> Payloads:
    stored = parse(read_text(path), str(path))  # a user may have rewritten it as YAML
    return check_record(stored, _File, path, "make the file with `fuzzer rest payloads`").payloads


def load_for(path: Path, spec: Spec) -> dict[Operation, list[Values]]:
    """The file's payloads for the operations that the filters have left."""
    selected = {key: entries for key, entries in load(path).items() if key in spec.operations}
    if not selected:
        raise UsageError(
            f"{path}: none of its operations is in this campaign; is it for another description?"
        )
    try:
        checked = check_payloads(selected, spec.operations)
    except BadAnswer as error:
        raise UsageError(f"{path}: {error}") from None
    return {spec.operations[key]: entries for key, entries in checked.items()}
