"""Finding an answer in the code blocks of a reply, for models that do not call tools."""

import re
from collections.abc import Iterator

from fuzzer.bridge import workspace
from fuzzer.bridge.task import Task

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
        language = label.partition(" ")[0].lower()
        if not body.strip():
            continue
        if names and (_is_heading(names[0], before) or names[0] in label or _fits(names[0], language)):
            named[names[0]] = content
        elif name := _name_for(language, task):
            guessed.append((bool(label), len(content), name, content))
    if named or not guessed:
        return named
    *_, name, content = max(guessed)
    return {name: content}


def _is_heading(name: str, line: str) -> bool:
    """A name in a sentence proves less: the block may be the command that builds that file."""
    return len(re.findall(r"\w+", line.replace(name, ""))) <= 2


def _fits(name: str, language: str) -> bool:
    ending = name.rpartition(".")[2]
    same = _SUFFIXES.get(ending, ending) == _SUFFIXES.get(language, language)
    return name != workspace.IMPOSSIBLE and (same or not language)


def _name_for(language: str, task: Task) -> str | None:
    names = (pattern.replace("**/", "").replace("*", "answer") for pattern in task.answers)
    return next((name for name in names if _fits(name, language) and workspace.is_answer(task, name)), None)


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
