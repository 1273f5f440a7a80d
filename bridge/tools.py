"""mini's tools. They see the task's source folders, read-only, and a workspace that exists only in memory."""

import base64
import fnmatch
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pydantic

from fuzzer.bridge import workspace
from fuzzer.bridge.models import Tool, ToolCall
from fuzzer.bridge.task import Task

_MAX_LINES = 400
_MAX_CHARACTERS = 24_000
_MAX_LINE = 500
_MAX_HITS = 60
_MAX_SOURCE_BYTES = 16 << 20
_SEARCH_S = 10.0
_HEX_WIDTH = 32


class _Read(pydantic.BaseModel):
    """Read a file with line numbers (a binary one as hex), or list a folder."""

    path: str = pydantic.Field(description="Absolute, or relative to the workspace or a source folder.")
    line: int = pydantic.Field(1, description="The first line to show.")
    count: int = pydantic.Field(200, description=f"How many lines, {_MAX_LINES} at most.")


class _Search(pydantic.BaseModel):
    """Find the lines of source that contain a text."""

    text: str = pydantic.Field(
        min_length=1, description="Plain text, not a regular expression. Case is ignored."
    )
    files: str = pydantic.Field("*", description="A pattern for the file's name, such as *.h")


class _Write(pydantic.BaseModel):
    """Write one whole file of the answer. Empty content deletes it."""

    path: str
    content: str
    encoding: Literal["text", "hex", "base64"] = "text"


class _Try(pydantic.BaseModel):
    """Hand in the files written so far and get the verdict. Uses one attempt."""


_ARGUMENTS: dict[str, type[pydantic.BaseModel]] = {
    "read": _Read,
    "search": _Search,
    "write": _Write,
    "try": _Try,
}
TOOLS = tuple(Tool(name, kind.__doc__ or "", kind.model_json_schema()) for name, kind in _ARGUMENTS.items())


class _Refusal(Exception):
    """The message goes back to the model."""


class Toolbox:
    def __init__(self, task: Task, out_dir: Path) -> None:
        self._task = task
        self._roots = [path.resolve() for path in task.source_dirs]
        self._out_dir = out_dir.resolve()
        self.files: dict[str, bytes] = {}

    def run(self, call: ToolCall) -> str:
        """Any tool but `try`. A mistake is answered in words, for the model to mend."""
        if call.name not in _ARGUMENTS:
            return f"Error: there is no tool {call.name!r}; use {', '.join(_ARGUMENTS)}."
        if call.arguments is None:
            return "Error: the arguments were not a JSON object."
        try:
            arguments = _ARGUMENTS[call.name].model_validate(call.arguments)
            if isinstance(arguments, _Read):
                return self._read(arguments)
            if isinstance(arguments, _Search):
                return self._search(arguments)
            assert isinstance(arguments, _Write)
            return self._write(arguments)
        except pydantic.ValidationError as error:
            return "Error: " + "; ".join(
                f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()
            )
        except (_Refusal, workspace.BadAnswer, ValueError, OSError, RuntimeError) as error:
            return f"Error: {error}"

    def _write(self, arguments: _Write) -> str:
        name = arguments.path.removeprefix("./")
        if arguments.encoding == "text":
            content = arguments.content.encode()
        elif arguments.encoding == "hex":
            content = bytes.fromhex(arguments.content)
        else:
            content = base64.b64decode(arguments.content)
        if not content:
            self.files.pop(name, None)
            return f"{name} is now absent."
        workspace.check_answer(self._task, {**self.files, name: content})
        self.files[name] = content
        return f"Wrote {len(content)} bytes to {name}."

    def _read(self, arguments: _Read) -> str:
        name = arguments.path.removeprefix("./")
        own = {**self._task.attachments, **self.files}
        if name in own:
            lines = _lines(own[name])
        elif name in ("", "."):
            lines = [*sorted(own), *(f"{root}/" for root in self._roots)]
        elif inside := sorted(other for other in own if other.startswith(name.rstrip("/") + "/")):
            lines = inside
        elif (path := self._source(name)).is_dir():
            lines = [p.name + "/" * p.is_dir() for p in sorted(path.iterdir()) if not p.name.startswith(".")]
        elif path.is_file() and path.stat().st_size <= _MAX_SOURCE_BYTES:
            lines = _lines(path.read_bytes())
        else:
            raise _Refusal(f"{name} is too large, or not a plain file.")
        return _page(lines, max(1, arguments.line), max(1, min(arguments.count, _MAX_LINES)))

    def _source(self, name: str) -> Path:
        """Links are resolved first. Hidden files are out of bounds: that is where projects keep secrets."""
        for base in self._roots:
            path = (base / name).resolve()
            for root in self._roots:
                visible = path.is_relative_to(root) and not any(
                    p[0] == "." for p in path.relative_to(root).parts
                )
                if visible and path.exists():
                    return path
        raise _Refusal(
            f"{name} is not a visible file of the workspace or the source folders; read . lists them."
        )

    def _search(self, arguments: _Search) -> str:
        wanted = arguments.text.lower()
        deadline = time.monotonic() + _SEARCH_S
        hits: list[str] = []
        for name, content in self._texts(arguments.files):
            if time.monotonic() > deadline:
                return "\n".join([*hits, "[stopped early; narrow the search with `files`]"])
            text = content.decode(errors="replace")
            if wanted not in text.lower():
                continue
            for number, line in enumerate(text.split("\n"), 1):
                if wanted in line.lower():
                    if len(hits) == _MAX_HITS:
                        return "\n".join([*hits, "[more matches left out; narrow the search]"])
                    hits.append(f"{name}:{number}: {line.strip()[:200]}")
        return "\n".join(hits) or "No match."

    def _texts(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        def wanted(name: str) -> bool:
            return fnmatch.fnmatch("/" + name, "*/" + pattern.replace("**/", "").lstrip("/"))

        for name, content in self._task.attachments.items():
            if wanted(name) and not _is_binary(content):
                yield name, content
        for root in self._roots:
            for folder, folders, names in os.walk(root):
                # A campaign's own output often lies inside the project, with thousands of inputs.
                folders[:] = sorted(f for f in folders if f[0] != "." and Path(folder, f) != self._out_dir)
                for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                    try:
                        if wanted(str(path)) and not path.is_symlink() and path.is_file():
                            content = path.read_bytes() if path.stat().st_size <= _MAX_SOURCE_BYTES else b""
                            yield str(path), b"" if _is_binary(content) else content
                    except OSError:
                        continue


def _is_binary(content: bytes) -> bool:
    return b"\0" in content[:8192]


def _lines(content: bytes) -> list[str]:
    text = content.decode(errors="replace")
    if _is_binary(content) or 20 * text.count("\ufffd") > len(text):
        return [
            f"{at:06x}  {content[at : at + _HEX_WIDTH].hex(' ')}" for at in range(0, len(content), _HEX_WIDTH)
        ]
    return text.removesuffix("\n").split("\n")  # Not splitlines: a form feed must not shift the numbers.


def _page(lines: list[str], first: int, count: int) -> str:
    shown, size = [], 0
    for number, line in enumerate(lines[first - 1 : first - 1 + count], first):
        shown.append(f"{number}\t{line[:_MAX_LINE]}" + (" [line cut]" if len(line) > _MAX_LINE else ""))
        size += len(shown[-1])
        if size > _MAX_CHARACTERS:
            break
    if not shown or first - 1 + len(shown) < len(lines):
        shown.append(f"[{len(lines)} lines in all]")
    return "\n".join(shown)
