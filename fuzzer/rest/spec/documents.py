"""Reading YAML and JSON files, and following references between the documents of one description."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import yaml

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import decode_text, read_text
from fuzzer.rest.spec import trees


class SpecError(Exception):
    """A flaw that costs one operation, not the run."""


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    """YAML as OpenAPI defines it: keys are strings, and `no`, `1:30` and dates are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep) for key, value in node.value}


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def parse(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise UsageError(f"{name}: nested too deeply to read") from None
    except ValueError:
        pass
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{name}:{mark.line + 1}" if mark else name
        problem = getattr(error, "problem", None) or error
        raise UsageError(f"{place}: neither JSON nor YAML: {problem}") from None


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


class Documents:
    """A description and what it refers to. Without `allow_remote`, only files under its own folder."""

    def __init__(self, source: str, fetch: Callable[[str], bytes], allow_remote: bool) -> None:
        self._fetch = fetch
        self._allow_remote = allow_remote
        self._loaded: dict[str, Any] = {}
        self._failures: dict[str, str] = {}
        self.uri = urldefrag(source).url if is_url(source) else Path(source).resolve().as_uri()
        self.root = self._loaded[self.uri] = self._read(source)

    def follow(self, node: Any, base: str) -> tuple[Any, str]:
        """What `node` stands for once `$ref`s are followed, and the document that holds it."""
        for _ in range(50):
            if not (isinstance(node, dict) and isinstance(node.get("$ref"), str)):
                return node, base
            node, base = self.lookup(node["$ref"], base)
        raise SpecError("a $ref leads back to itself")

    def lookup(self, reference: str, base: str) -> tuple[Any, str]:
        document, _, fragment = reference.partition("#")
        uri = urljoin(base, document) if document else base
        if uri not in self._loaded and uri not in self._failures:
            try:
                self._loaded[uri] = self._read(self._permitted(uri, base))
            except RunError as error:
                self._failures[uri] = str(error)
        if uri in self._failures:
            raise SpecError(f"$ref {reference}: {self._failures[uri]}")
        node = trees.get(self._loaded[uri], trees.parse_pointer(unquote(fragment)))
        if node is trees.MISSING or fragment[:1] not in ("", "/"):
            raise SpecError(f"$ref {reference} points at nothing")
        return node, uri

    def _permitted(self, uri: str, base: str) -> str:
        if is_url(uri):
            if not self._allow_remote:
                raise UsageError("not fetched; add --allow-remote-refs")
            return uri
        if not uri.startswith("file:") or is_url(base):
            raise UsageError("not an address that this document may refer to")
        path = _local_path(uri)
        if not (self._allow_remote or path.is_relative_to(_local_path(self.uri).parent)):
            raise UsageError("outside the description's folder; add --allow-remote-refs")
        if not path.is_file():
            raise UsageError("no such file")
        return str(path)

    def _read(self, source: str) -> Any:
        if is_url(source):
            name = public_name(source)
            return parse(decode_text(self._fetch(source), name), name)
        return parse(read_text(Path(source)), source)


def _local_path(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path)).resolve()


def public_name(source: str) -> str:
    """`source` without the parts of a URL that can hold a secret."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", source) if is_url(source) else source
