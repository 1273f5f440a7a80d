"""What an error reply says, wherever in it the server has put the words."""

import ast
import html
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from fuzzer.rest.http.client import Reply
from fuzzer.rest.http.masking import SECRET_KEY, Masker
from fuzzer.rest.http.steps import UNIQUE, Step
from fuzzer.rest.spec import names, trees

SAYS_NOTHING = re.compile(r"^\W*$|internal (server )?error|unexpected error|something went wrong", re.I)
_USUAL_KEYS = ("message", "detail", "error_description", "error", "errors", "title")
# The last word of a field's name, as in `errorMessage`.
_MESSAGE_WORDS = ("message", "msg", "detail", "description", "error", "err", "title", "reason", "faultstring")
_CAUSE_WORDS = ("cause", "exception")
_CODE_WORDS = ("code", "type", "kind")
_VARYING_WORDS = frozenset({"id", "time", "timestamp", "date", "path", "url", "uri", "instance", "trace"})
_QUOTED = r""""[^"]*"|(?<!\w)'[^']*'"""
_VARYING = re.compile(
    r"^\[[^\[\]]*:[^\[\]]*\]"  # A tag before the message.
    r"|\[[^\]]*:.*\]"  # Details in brackets.
    rf"|{_QUOTED}"
    r"|(?<![\w.])/\S+"  # Paths.
    r"|(?<=: )(?![A-Za-z]{3,}\.?$)\S+$"  # What follows a last colon, unless it is a plain word.
    rf"|\S*{UNIQUE.pattern}\S*|\b[0-9a-f-]{{7,}}\b|-?\d+"  # Our names, hashes and numbers.
)
_MARKUP = re.compile(r"<(script|style|head|nav)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.S | re.I)
_XML_FIELD = re.compile(r"<(?:[\w.-]+:)?([\w.-]+)(?:\s[^<>]*)?>([^<>]+)(?=</)")
_XML_ATTRIBUTE = re.compile(r"""\s(?!xmlns)(?:[\w.-]+:)?([\w.-]+)=["']([^"<>]*?)["'](?=[\s/>])""")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.S)
_TITLE = re.compile(r"<title\b[^<>]*>([^<>]*)", re.I)
_EMBEDDED = re.compile(r"""\{\s*["'].*\}""")  # JSON, or a dictionary as Python prints it.
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\r?\n(?:[ \t].*\n)+")
_LINE_CHARACTERS = 1000
_TYPE_CHARACTERS, _TAIL_CHARACTERS = 160, 60
_MOST_MESSAGES = 4
_READ_BYTES = 65536


def complaint(step: Step, masker: Masker) -> str:
    """All that the reply says, with the names of the fields that it blames."""
    body = step.reply.json
    said = [body[key] for key in _USUAL_KEYS if body.get(key)] if isinstance(body, dict) else []
    return _one_line(" ".join(map(trees.as_text, said)) or _text(step.reply), masker)


def error_type(step: Step, masker: Masker) -> str:
    """An error's message, without the ids, names and values that differ from one request to the next."""
    messages = [_one_line(_unwrapped(text), masker) for text in _messages(step.reply)[:50]]
    is_whole = all(len(message) < _LINE_CHARACTERS for message in messages)
    sent = {value for _, value in trees.walk(step.values) if isinstance(value, str) and len(value) > 2}
    for value in sorted(sent, key=lambda value: (-len(value), value)):
        echo = " ".join(value.split())[:200]
        if echo and any(echo in message for message in messages):
            pattern = rf"(?<!\w){re.escape(echo)}" + (r"\S*" if len(value) > 200 else r"(?!\w)")
            messages = [re.sub(pattern, "_", message) for message in messages]
    # A message that is all in quotes, as Python's KeyError is, would leave nothing.
    unquoted = (message[1:-1] if re.fullmatch(_QUOTED, message) else message for message in messages)
    distinct = dict.fromkeys(_VARYING.sub("_", message) for message in unquoted)
    text = " ".join([*distinct][:_MOST_MESSAGES])
    if is_whole and len(text) > _TYPE_CHARACTERS:  # In a chain of causes, the root comes last.
        return f"{text[: _TYPE_CHARACTERS - _TAIL_CHARACTERS - 3]}...{text[-_TAIL_CHARACTERS:]}"
    return text[:_TYPE_CHARACTERS]


def _unwrapped(text: str) -> str:
    """Without a traceback's frames, and with the words of a quoted reply in place of that reply."""

    def words(match: re.Match[str]) -> str:
        return " ".join(_named_messages(_literal(match[0]), is_message=False)) or match[0]

    lines = _TRACEBACK.sub("", text[:_READ_BYTES]).split("\n")
    return "\n".join(_EMBEDDED.sub(words, line[: 4 * _LINE_CHARACTERS]) for line in lines)


def _literal(text: str) -> Any:
    if (tree := trees.parse_json(text)) is not trees.MISSING:
        return tree
    with warnings.catch_warnings(action="ignore"):
        try:
            # By way of JSON, so that keys are strings and nothing but JSON's types is left.
            return trees.parse_json(json.dumps(ast.literal_eval(text)))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None


def _one_line(text: str, masker: Masker) -> str:
    return " ".join(masker.reply(text[:_READ_BYTES]).split())[:_LINE_CHARACTERS]


def _text(reply: Reply) -> str:
    text = reply.body[:_READ_BYTES].decode(errors="replace")
    if "html" not in reply.headers.get("content-type", ""):
        return text
    shown, title = _MARKUP.sub(" ", text), _TITLE.search(text)
    # Most pages repeat their title, or its end, as a heading.
    is_new = title and title[1].strip().lstrip("0123456789 ") not in shown
    return f"{title[1]} {shown}" if title and is_new else shown


def _xml_fields(text: str) -> list[dict[str, str]]:
    text = _CDATA.sub(lambda match: html.escape(match[1]), text)
    fields = _XML_FIELD.findall(text) or _XML_ATTRIBUTE.findall(text.partition("?>")[2] or text)
    return [{name: html.unescape(value)} for name, value in fields]


def _messages(reply: Reply) -> list[str]:
    # Error handlers often forget the Content-Type.
    tree = trees.parse_json(reply.body[:_READ_BYTES]) if reply.json is trees.MISSING else reply.json
    media_type = reply.headers.get("content-type", "")
    if tree is trees.MISSING and "xml" in media_type and "html" not in media_type:
        tree = _xml_fields(_text(reply)) or tree
    if tree is trees.MISSING:
        return [_text(reply)]
    named = [*_named_messages(tree, is_message=True)]
    if named and all(map(SAYS_NOTHING.search, named)):
        named += _codes(tree)
    return named or [*_other_texts(tree)]


def _codes(tree: Any) -> Iterator[str]:
    """Such as `"code": "DB_LOCKED"`, which may be all that tells two stock messages apart."""
    for pointer, value in trees.walk(tree):
        is_code = pointer and names.last_word(str(pointer[-1])) in _CODE_WORDS
        if is_code and isinstance(value, str) and re.fullmatch(r"[A-Za-z_.-]+", value):
            yield value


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
