"""Reading from an operation's name whether it could end our access. Even a GET can.

A path is read as a verb and its subject, in any of the usual spellings: DELETE /tokens, /tokens/revoke,
/tokens:revoke, /auth.revoke, /revokeToken and /?Action=RevokeToken.
"""

import functools
import re
from dataclasses import dataclass

from fuzzer.rest.spec import names
from fuzzer.rest.spec.operations import PLACEHOLDER, Operation


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SELF = _set("me self whoami myself")
_PEOPLE = _set("user account admin administrator principal identity member membership owner userinfo")
_PASSWORDS = _set("password passwd passphrase mfa totp otp twofactor")
_CREDENTIALS = _PASSWORDS | _set("token credential apikey auth oauth oauth2 authentication login")
_RIGHTS = _set("role rolebinding permission privilege grant acl authorization rbac iam")
_ACCESS = SELF | _PEOPLE | _CREDENTIALS | _RIGHTS
# About access only when first in a path or after such a word: /user/keys, but not /cache/keys.
_MAYBE_ACCESS = _set("key secret session client profile current policy binding assignment device")
_QUALIFIERS = _ACCESS | _set("api access client security signing")
_RUN_TOGETHER = re.compile(
    r".{3,}?(rolebinding|role|account|token|credential|permission|password|session|user)"
)
_WHOLE_SERVER = _set("all everything database db system factory server instance")
_PREFIX = re.compile(r"api|rest|v\d\w*|json|xml|php|do")

_LOGOUT = re.compile(
    r"\b(log ?out|log ?off|sign ?out|end session|deauth\w*)( (all|everywhere|other|user|session))*$"
)
_WIPES = _set("flush reset wipe purge erase clear destroy truncate")
_ENDS_ACCESS = _set("revoke rotate deactivate invalidate regenerate uninstall suspend")
_REMOVES = _set("delete remove disable expire close lock ban block terminate kill unassign demote rename")
_DESTROYS = _WIPES | _ENDS_ACCESS | _REMOVES
_REPLACES = _set("refresh renew roll")  # Harmless, but for a credential.
_EDITS = _set("set update change edit modify")
_VERBS = _DESTROYS | _REPLACES | _EDITS


@dataclass(frozen=True)
class Danger:
    reason: str
    to_caller: bool  # It acts on whoever sends it, so no choice of address makes it harmless.


def _words(text: str) -> list[str]:
    return [match[1] if (match := _RUN_TOGETHER.fullmatch(word)) else word for word in names.words(text)]


@functools.lru_cache(maxsize=8192)
def _phrases(operation: Operation) -> list[list[str]]:
    """The words of each fixed part of the path."""
    parts = re.split(r"[/.:?#=&]", PLACEHOLDER.sub("", operation.path))
    # `2fa` has no word that could be told from any other.
    found = (_words(re.sub(r"(?i)2fa|two[-_]?factor", " mfa ", p)) for p in parts if not _PREFIX.fullmatch(p))
    return [words for words in found if words and words != ["action"]]


def _ends_in_plural(operation: Operation) -> bool:
    return names.is_plural(PLACEHOLDER.sub("", operation.path))


def _verb_and_subject(operation: Operation) -> tuple[str, list[str]]:
    """The verb, if the path has one, and the words that lead up to what it acts on."""
    *earlier, last = _phrases(operation) or [[]]
    before = [word for phrase in earlier for word in phrase]
    if last[-1:] == ["all"] and earlier and earlier[-1][-1] in _VERBS:  # /sessions/revoke/all
        return before[-1], before[:-1] or last
    if last and last[-1] in _VERBS:
        is_a_list = _ends_in_plural(operation)  # /users/blocks
        return ("", before + last) if is_a_list else (last[-1], before + last[:-1])
    if last and last[0] in _VERBS:
        rest = [word for word in last[1:] if word not in ("all", "my", "other")]
        return last[0], before + rest or last[1:]
    return "", before + last


def is_about_access(words: list[str]) -> bool:
    if words and words[-1] in _MAYBE_ACCESS:
        return len(words) == 1 or words[-2] in _QUALIFIERS
    return bool(words) and words[-1] in _ACCESS


def names_access(noun: str) -> bool:
    """Whether a kind of resource with this name could be our account, credentials or rights."""
    return is_about_access(_words(noun)) and noun not in (
        "policy",
        "assignment",
        "device",
        "profile",
        "secret",
    )


def mentions_access(operation: Operation) -> bool:
    """The operation is on accounts or logs in, so a value in it could pick ours."""
    subject = _verb_and_subject(operation)[1]
    return is_about_access(subject) or subject[-1:] in (["signin"], ["authenticate"])


def changes_by_name(operation: Operation) -> bool:
    """A GET or HEAD whose path says that it destroys something, such as /files.delete."""
    verb, subject = _verb_and_subject(operation)
    # As in GET /repos/{id}/lock and /block/{height}, these are nouns as often as verbs.
    is_noun = verb in ("lock", "block", "ban")
    # /delete-requests lists them, and /reset-status reads one.
    is_reading = subject[-1:] in (
        ["request"],
        ["status"],
        ["history"],
        ["log"],
        ["job"],
        ["policy"],
        ["info"],
    )
    return operation.method in ("GET", "HEAD") and verb in _DESTROYS and not (is_noun or is_reading)


def is_logout(text: str) -> bool:
    return bool(_LOGOUT.search(" ".join(names.words(text))))


@functools.lru_cache(maxsize=8192)
def danger_of(operation: Operation) -> Danger | None:
    if operation.method == "OPTIONS":
        return None
    path = " ".join(word for phrase in _phrases(operation) for word in phrase)
    titles = (operation.operation_id, " ".join(operation.summary.split()[:2]))
    if is_logout(path) or any(is_logout(re.sub(r"(?i)^(log|sign)s", r"\1", title)) for title in titles):
        return Danger("it logs us out", to_caller=True)
    if operation.safe and not changes_by_name(operation):
        return None
    verb, subject = _verb_and_subject(operation)
    noun = subject[-1] if subject else ""
    if verb in _WIPES and (not subject or noun in _WHOLE_SERVER):
        return Danger("it could wipe the server, with our account", to_caller=False)
    if (verb in _ENDS_ACCESS and noun in ("", "app", "application", "access")) or (verb, noun) == (
        "refresh",
        "",
    ):
        return Danger("it could end our credentials", to_caller=False)
    if not is_about_access(subject):
        return None
    is_self = noun in SELF | {"current"}
    is_credential = noun in _CREDENTIALS | {"key", "secret", "session", "client"}
    if not verb and operation.path.endswith("}") and not is_self:
        return None  # One item, which the path names; see `accounts.guarded_kind`.
    if not verb and operation.method == "POST" and not (is_self or noun in _PASSWORDS):
        return None  # It adds one, or logs in.
    if verb in _REPLACES and not is_credential:
        return None
    if is_credential:
        return Danger("it could end our credentials", to_caller=False)
    if noun in _RIGHTS | {"policy", "binding", "assignment"}:
        return Danger("it could take our rights away", to_caller=False)
    return Danger("it could change or delete our account", to_caller=is_self)
