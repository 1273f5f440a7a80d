"""What the names in an API mean: splitting them into words, and telling things from their attributes."""

import functools
import re

# Words for the attribute that identifies a thing, as opposed to words for the thing.
NUMBERS = frozenset({"id", "uid", "uuid", "guid", "pk", "number", "index", "no", "iid"})
NAMES = frozenset({"name", "login", "username", "slug", "key", "code", "handle", "title", "path"})
HASHES = frozenset({"sha", "hash", "digest"})
IDENTIFIERS = NUMBERS | NAMES | HASHES
# Keys that wrap a reply's content and say nothing about it.
ENVELOPES = frozenset(
    {"data", "item", "result", "value", "record", "content", "entry", "embedded", "payload"}
)
PEOPLE = frozenset(
    {
        "user",
        "username",
        "account",
        "member",
        "owner",
        "author",
        "assignee",
        "principal",
        "reviewer",
        "collaborator",
    }
)
_FILLERS = re.compile(
    "a|an|and|api|as|be|by|create|for|from|get|i[fnst]|list|new|old|o[fnr]|th(at|e|is)|to|with"
)
_COMPOUND = re.compile(r"(.{3,})(name|path)")


def singular(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    if word.endswith(("ches", "shes", "sses", "xes", "tuses")):
        return word[:-2]
    return word[:-1] if word.endswith("s") and not word.endswith(("ss", "us", "is")) else word


def _raw_words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z][a-z0-9]*|[^\W\d_]+", text)]


@functools.lru_cache(maxsize=16384)
def words(text: str) -> tuple[str, ...]:
    """`userIds`, `user_ids` and `user-id` all give (user, id); `filename` gives (file, name)."""
    found: list[str] = []
    for word in map(singular, _raw_words(text)):
        compound = _COMPOUND.fullmatch(word)
        found += compound.groups() if compound else [word]
    return tuple(found)


def last_word(text: str) -> str:
    return (words(text) or ("",))[-1]


def is_plural(text: str) -> bool:
    return any(singular(word) != word for word in _raw_words(text)[-1:])


@functools.lru_cache(maxsize=16384)
def nouns(text: str) -> tuple[str, ...]:
    """The words of `text` that can name a thing, with every role that a person plays as `user`."""
    meaningful = [word for word in words(text) if not _FILLERS.fullmatch(word)]
    return tuple("user" if word in PEOPLE else word for word in meaningful if word not in IDENTIFIERS)


def head_noun(text: str) -> str:
    """The thing that a name is about: `push_mirrors` gives mirror. A bare `keys` gives key."""
    return (nouns(text) or words(text) or ("",))[-1]


def same_noun(first: str, second: str) -> bool:
    """Equal, or one is a usual abbreviation of the other (repo, org, app)."""
    short, long = sorted((first, second), key=len)
    return short == long or (len(short) >= 3 and len(long) >= len(short) + 5 and long.startswith(short))
