"""Finding an answer in the code blocks of a reply, for models that do not call tools."""

import re
from collections.abc import Iterator

from bridge import workspace
from bridge.task import Task

_OPENING = re.compile(r"( *)(`{3,}|~{3,})([^`]*)")
_SUFFIXES = {
    "rust": "rs",
    "python": "py",
    "python3": "py",
    "c++": "cc",
    "cpp": "cc",
    "cxx": "cc",
    "yml": "yaml",
}


def files_in(reply: str, task: Task) -> dict[str, bytes]:
    """Blocks that name their file; failing those, the longest block whose language fits an answer."""
    named: dict[str, bytes] = {}
    guessed: list[tuple[bool, int, str, bytes]] = []
    for before, label, body in _blocks(re.sub(r"(?s)\A\s*<think>.*?</think>", "", reply)):
        content = body.encode(errors="replace")
        words = [word.rstrip(".") for word in re.findall(r"[\w./+-]+", f"{label} {before}")]
        names = [w for w in words if workspace.is_plain_name(w) and workspace.is_answer(task, w)]
        if not body.strip():
            continue
        if names:
            named[names[0]] = content
        elif name := _name_for(label.partition(" ")[0].lower(), task):
            guessed.append((bool(label), len(content), name, content))
    if named or not guessed:
        return named
    *_, name, content = max(guessed)
    return {name: content}


def _name_for(language: str, task: Task) -> str | None:
    suffix = _SUFFIXES.get(language, language)
    for pattern in task.answers:
        name = pattern.replace("**/", "").replace("*", "answer")
        ending = name.rpartition(".")[2]
        if (not language or _SUFFIXES.get(ending, ending) == suffix) and workspace.is_answer(task, name):
            return name
    return None


def _blocks(reply: str) -> Iterator[tuple[str, str, str]]:
    """The line before, the label and the body of each block. One that is never closed was cut off."""
    lines = iter(reply.replace("\r\n", "\n").split("\n"))
    before = ""
    for line in lines:
        opening = _OPENING.fullmatch(line)
        if opening is None:
            before = line if line.strip() else before
            continue
        indent, marks, label = opening.groups()
        body: list[str] = []
        for inner in lines:
            if inner.strip().startswith(marks) and not inner.strip().strip(marks[0]):
                yield before, label.strip(), "".join(body)
                break
            body.append(inner.removeprefix(indent) + "\n")
        before = ""
