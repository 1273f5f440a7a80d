"""Reading and writing places inside JSON values."""

import json
from collections.abc import Iterator
from typing import Any

Pointer = tuple[str | int, ...]
MISSING: Any = object()
_DEEPEST = 64


def get(tree: Any, pointer: Pointer) -> Any:
    """The value at `pointer`, or MISSING."""
    for key in pointer:
        if isinstance(tree, dict) and key in tree:
            tree = tree[key]
        elif isinstance(tree, list) and str(key).isdecimal() and int(key) < len(tree):
            tree = tree[int(key)]
        else:
            return MISSING
    return tree


def mapping(node: Any) -> dict[str, Any]:
    """`node` if it is an object, and otherwise an empty one."""
    return node if isinstance(node, dict) else {}


def replaced(tree: Any, pointer: Pointer, value: Any) -> Any:
    """A copy of `tree` with `value` at `pointer`. MISSING removes; containers on the way are made."""
    if not pointer:
        return value
    key, rest = pointer[0], pointer[1:]
    if isinstance(key, int):
        items = tree if isinstance(tree, list) else []
        child = replaced(items[key] if key < len(items) else None, rest, value)
        return items[:key] + ([] if child is MISSING else [child]) + items[key + 1 :]
    fields = dict(tree) if isinstance(tree, dict) else {}
    fields[key] = replaced(fields.get(key), rest, value)
    if fields[key] is MISSING:
        del fields[key]
    return fields


def walk(tree: Any, pointer: Pointer = ()) -> Iterator[tuple[Pointer, Any]]:
    """Every value in `tree`, each container before its content."""
    yield pointer, tree
    if isinstance(tree, dict):
        for key, child in tree.items():
            yield from walk(child, (*pointer, key))
    elif isinstance(tree, list):
        for index, child in enumerate(tree):
            yield from walk(child, (*pointer, index))


def parse_json(data: bytes | str) -> Any:
    """The value in `data`; MISSING if it is not JSON, or nests too deeply to be worked on."""
    try:
        tree = json.loads(data)
    except (ValueError, RecursionError):
        return MISSING
    level = [tree]
    for _ in range(_DEEPEST):
        inside = (
            node.values() if isinstance(node, dict) else node
            for node in level
            if isinstance(node, dict | list)
        )
        level = [child for children in inside for child in children if type(child) in (dict, list)]
        if not level:
            return tree
    return MISSING


def parse_pointer(text: str) -> Pointer:
    """A JSON Pointer such as /a/0/b."""
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in text.split("/")[1:])


def show(pointer: Pointer) -> str:
    return ".".join("*" if isinstance(key, int) else key for key in pointer)


def as_text(value: Any) -> str:
    """How a value is spelled in a URL, a header or a form."""
    return value if isinstance(value, str) else json.dumps(value)
