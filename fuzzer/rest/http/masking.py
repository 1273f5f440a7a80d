"""Keeping credentials out of everything that is written or shown to a model."""

import base64
import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

MASK = "[masked]"
SECRET_KEY = re.compile(r"secret|passw|token|api.?key|private.?key|authorization|cookie|credential", re.I)
_SECRET_FIELD = re.compile(
    rf'("[\w-]{{0,40}}(?:{SECRET_KEY.pattern})[\w-]{{0,40}}"\s*:\s*")(?:[^"\\]|\\.)+', re.I
)
_LONGEST_WORD = 16
_SHORTEST = 4  # Masking a shorter value would garble ordinary text and hide nothing.


def basic_credentials(value: str) -> tuple[str, str] | None:
    """The user and password in an `Authorization: Basic` value."""
    scheme, _, encoded = value.partition(" ")
    try:
        user, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return None
    return (user, password) if scheme.lower() == "basic" else None


class Masker:
    def __init__(self, auth_headers: Sequence[tuple[str, str]], public: str = "") -> None:
        """A word in `public` stays: with the password `admin`, masking /admin would only give it away."""
        self._public = public
        self._secrets: list[str] = []
        for name, value in auth_headers:
            self.add_header(name, value)

    def add_header(self, name: str, value: str) -> None:
        self.add(value)
        self.add(value.partition(" ")[2])
        for cookie in value.split(";") if name.lower() == "cookie" else ():
            self.add(cookie.partition("=")[2].strip())
        if credentials := basic_credentials(value):
            self.add(credentials[1])

    def add(self, secret: str) -> None:
        if len(secret) < _SHORTEST or (len(secret) <= _LONGEST_WORD and secret in self._public):
            return
        in_url = quote(secret, safe="", errors="backslashreplace")
        spellings = (secret, in_url, json.dumps(secret)[1:-1], secret.replace("/", "\\/"))
        self._secrets = sorted(dict.fromkeys([*self._secrets, *spellings]), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def reply(self, text: str) -> str:
        """Also hides what the server hands out under a name such as `token`."""
        return _SECRET_FIELD.sub(rf"\1{MASK}", self.text(text))

    def tree(self, tree: Any) -> Any:
        if isinstance(tree, dict):
            return {key: self.tree(value) for key, value in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.tree(item) for item in tree]
        return self.text(tree) if isinstance(tree, str) else tree
