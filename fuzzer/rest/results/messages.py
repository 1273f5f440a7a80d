"""What an error reply says, wherever in it the server has put the words."""

import html
import re
from collections.abc import Iterator
from typing import Any

from fuzzer.rest.http.client import Reply
from fuzzer.rest.http.masking import SECRET_KEY, Masker
from fuzzer.rest.http.steps import UNIQUE, Step
from fuzzer.rest.spec import names, trees

_USUAL_KEYS = ("message", "detail", "error_description", "error", "errors", "title")
# The last word of a field's name, as in `errorMessage`.
_MESSAGE_WORDS = ("message", "msg", "detail", "description", "error", "err", "title", "reason", "faultstring")
_CAUSE_WORDS = ("cause", "exception")
_VARYING_WORDS = frozenset({"id", "time", "timestamp", "date", "path", "url", "uri", "instance", "trace"})
_QUOTED = r""""[^"]*"|(?<!\w)'[^']*'"""
_VARYING = re.compile(
    r"\[[^\]]*:.*\]"  # Details in brackets.
    rf"|{_QUOTED}"
    r"|(?<![\w.])/\S+"  # Paths.
    r"|(?<=: )\S+$"  # A last word after a colon.
    rf"|\S*{UNIQUE.pattern}\S*|\b[0-9a-f-]{{7,}}\b|-?\d+"  # Our names, hashes and numbers.
)
_MARKUP = re.compile(r"<(script|style|head|nav)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.S | re.I)
_XML_FIELD = re.compile(r"<(?:[\w.-]+:)?([\w.-]+)(?:\s[^<>]*)?>([^<>]+)(?=</)")
_MOST_MESSAGES = 4
_READ_BYTES = 65536


def complaint(step: Step, masker: Masker) -> str:
    """All that the reply says, with the names of the fields that it blames."""
    body = step.reply.json
    said = [body[key] for key in _USUAL_KEYS if body.get(key)] if isinstance(body, dict) else []
    return _one_line(" ".join(map(trees.as_text, said)) or _text(step.reply), masker)


def error_type(step: Step, masker: Masker) -> str:
    """An error's message, without the ids, names and values that differ from one request to the next."""
    messages = [_one_line(text, masker) for text in _messages(step.reply)[:50]]
    sent = {value for _, value in trees.walk(step.values) if isinstance(value, str) and len(value) > 2}
    for value in sorted(sent, key=lambda value: (-len(value), value)):
        echo = " ".join(value.split())[:200]
        if echo and any(echo in message for message in messages):
            pattern = rf"(?<!\w){re.escape(echo)}" + (r"\S*" if len(value) > 200 else r"(?!\w)")
            messages = [re.sub(pattern, "_", message) for message in messages]
    # A message that is all in quotes, as Python's KeyError is, would leave nothing.
    unquoted = (message[1:-1] if re.fullmatch(_QUOTED, message) else message for message in messages)
    distinct = dict.fromkeys(_VARYING.sub("_", message) for message in unquoted)
    return " ".join([*distinct][:_MOST_MESSAGES])[:160]


def _one_line(text: str, masker: Masker) -> str:
    return " ".join(masker.reply(text[:_READ_BYTES]).split())[:1000]


def _text(reply: Reply) -> str:
    text = reply.body[:_READ_BYTES].decode(errors="replace")
    return _MARKUP.sub(" ", text) if "html" in reply.headers.get("content-type", "") else text


def _messages(reply: Reply) -> list[str]:
    # Error handlers often forget the Content-Type.
    tree = trees.parse_json(reply.body[:_READ_BYTES]) if reply.json is trees.MISSING else reply.json
    media_type = reply.headers.get("content-type", "")
    if tree is trees.MISSING and "xml" in media_type and "html" not in media_type:
        tree = [{name: html.unescape(text)} for name, text in _XML_FIELD.findall(_text(reply))] or tree
    if tree is trees.MISSING:
        return [_text(reply)]
    return [*_named_messages(tree, is_message=True)] or [*_other_texts(tree)]


def _named_messages(node: Any, is_message: bool) -> Iterator[str]:
    """The texts under names such as `message`, at any depth."""
    if isinstance(node, str) and is_message and node.strip():
        # A gateway passes on the JSON of the service behind it as text.
        inner = trees.parse_json(node) if node.lstrip().startswith(("{", "[")) else trees.MISSING
        yield from (
            [node] if inner is trees.MISSING else [*_named_messages(inner, True)] or _other_texts(inner)
        )
    elif isinstance(node, list):
        for item in node[:50]:
            yield from _named_messages(item, is_message)
    elif isinstance(node, dict):
        order = {word: rank for rank, word in enumerate(_MESSAGE_WORDS + _CAUSE_WORDS)}
        for key in sorted(node, key=lambda key: order.get(names.last_word(key), len(order))):
            named = names.last_word(key) in order
            found = [*_named_messages(node[key], named)]
            # {"errors": {"name": ["is taken"]}} has its texts under names that we can't know.
            yield from found or (_other_texts(node[key]) if named else ())


def _other_texts(tree: Any) -> Iterator[str]:
    for pointer, value in trees.walk(tree):
        key = next((key for key in reversed(pointer) if isinstance(key, str)), "")
        if isinstance(value, str) and value.strip() and names.last_word(key) not in _VARYING_WORDS:
            yield key if SECRET_KEY.search(key) else f"{key} {value}".strip()
