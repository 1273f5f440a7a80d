"""Reading from an operation's name whether it could end our access. Even a GET can.

A path is read as a verb and its subject, in any of the usual spellings: DELETE /tokens, /tokens/revoke,
/tokens:revoke, /auth.revoke, /revokeToken, /revoke/token and /?Action=RevokeToken.
"""

import dataclasses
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
_PREFIX = re.compile(r"api|rest|v\d\w*|json|xml|php|do|as[hmp]x|asp|jsp|cgi|html?")
# These say how many, or which stage, and leave the verb and its subject as they are.
_ASIDES = _set("bulk batch many multiple confirm")

_LOGOUT = re.compile(
    r"\b(log ?out|log ?off|sign ?out|end session|deauth\w*)( (all|everywhere|other|user|session))*$"
)
_WIPES = _set("flush reset wipe purge erase clear destroy truncate drop")
_ENDS_ACCESS = _set("revoke rotate deactivate invalidate regenerate uninstall suspend")
_REMOVES = _set("delete del remove disable expire close lock ban block terminate kill unassign demote rename")
_DESTROYS = _WIPES | _ENDS_ACCESS | _REMOVES
_REPLACES = _set("refresh renew roll")  # Harmless, but for a credential.
_EDITS = _set("set update change edit modify")
_VERBS = _DESTROYS | _REPLACES | _EDITS
_OFTEN_NOUNS = _set("lock block ban")  # As in GET /repos/{id}/lock and /block/{height}.
# Other verbs that show a GET to be no read. The second lot only with an object, as in /setPassword.
_ACTS = _set("create add insert update modify refresh renew cancel restart reboot shutdown")
_ACTS_ON = _set("set change send")
_SWITCHES = _WIPES - {"truncate"} | _set("delete remove revoke")
_VERB_AND_NOUN = re.compile(f"({'|'.join(sorted(_VERBS))})({'|'.join(sorted(_ACCESS))}|all|session|key)")


@dataclass(frozen=True)
class Danger:
    reason: str
    to_caller: bool  # It acts on whoever sends it, so no choice of address makes it harmless.


def _words(text: str) -> list[str]:
    found: list[str] = []
    for word in names.words(text):
        match = _VERB_AND_NOUN.fullmatch(word) or _RUN_TOGETHER.fullmatch(word)
        found += match.groups() if match else [word]
    return found


@functools.lru_cache(maxsize=8192)
def _phrases(operation: Operation) -> list[list[str]]:
    """The words of each fixed part of the path."""
    parts = re.split(r"[/.:?#=&]", PLACEHOLDER.sub("", operation.path))
    # `2fa` has no word that could be told from any other.
    found = (_words(re.sub(r"(?i)2fa|two[-_]?factor", " mfa ", p)) for p in parts if not _PREFIX.fullmatch(p))
    phrases = [words for words in found if words and words != ["action"]]
    if phrases and set(phrases[-1]) <= _ASIDES:  # /users/bulk
        phrases.pop()
    elif phrases and set(phrases[-1]) & _VERBS:  # /users:batchDelete
        phrases[-1] = [word for word in phrases[-1] if word not in _ASIDES]
    return phrases


def _ends_in_plural(operation: Operation) -> bool:
    return names.is_plural(PLACEHOLDER.sub("", operation.path))


def _verb_and_subject(operation: Operation) -> tuple[str, list[str]]:
    """The verb, if the path has one, and the words that lead up to what it acts on."""
    *earlier, last = _phrases(operation) or [[]]
    before = [word for phrase in earlier for word in phrase]
    if last[-1:] == ["all"] and earlier and earlier[-1][-1] in _VERBS:  # /sessions/revoke/all
        return before[-1], before[:-1] or last
    if last == ["all"] and earlier:  # DELETE /users/all
        return "", before
    if last and last[-1] in _VERBS:
        is_a_list = _ends_in_plural(operation)  # /users/blocks
        return ("", before + last) if is_a_list else (last[-1], before + last[:-1])
    if last and last[0] in _VERBS:
        rest = [word for word in last[1:] if word not in ("all", "my", "other")]
        return last[0], before + rest or last[1:]
    if len(earlier) == 1 and len(before) == 1 and before[0] in _DESTROYS - _OFTEN_NOUNS:  # /delete/user
        return before[0], last
    return "", before + last


def is_about_access(words: list[str]) -> bool:
    if words[-1:] == ["current"] and is_about_access(words[:-1]):  # /sessions/current
        return True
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


def _asks_about(operation: Operation) -> bool:
    """/delete-requests lists them, and /reset-status reads one."""
    last = (_phrases(operation) or [[""]])[-1]
    return last[-1] in ("request", "status", "info", "url")


def changes_by_name(operation: Operation) -> bool:
    """A GET or HEAD whose path says that it changes something, such as /files.delete."""
    if operation.method not in ("GET", "HEAD") or not _phrases(operation) or _asks_about(operation):
        return False
    first, *rest = _phrases(operation)[-1]
    if first in (_ACTS | _ACTS_ON if rest else _ACTS) and (rest or not _ends_in_plural(operation)):
        return True
    return _verb_and_subject(operation)[0] in _DESTROYS - _OFTEN_NOUNS


def is_destructive_switch(name: str) -> bool:
    """A parameter such as `?delete=true`."""
    return name.lower() in _SWITCHES


@functools.lru_cache(maxsize=8192)
def with_command(operation: Operation, command: str) -> Operation:
    """/api?action=delete as /api/delete, so that it is read like any other path."""
    return dataclasses.replace(operation, path=f"{operation.path}/{command}")


def is_logout(text: str) -> bool:
    return bool(_LOGOUT.search(" ".join(names.words(text))))


@functools.lru_cache(maxsize=8192)
def danger_of(operation: Operation) -> Danger | None:
    if operation.method == "OPTIONS":
        return None
    path = " ".join(word for phrase in _phrases(operation) for word in phrase)
    titles = (operation.operation_id, " ".join(operation.summary.split()[:2]))
    by_provider = _phrases(operation)[-2:-1] == [["logout"]] and not _asks_about(operation)  # /logout/google
    if (
        is_logout(path)
        or by_provider
        or any(is_logout(re.sub(r"(?i)^(log|sign)s", r"\1", title)) for title in titles)
    ):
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
    if not verb and operation.method in ("POST", "GET", "HEAD") and not (is_self or noun in _PASSWORDS):
        return None  # It adds one, or logs in.
    if verb in _REPLACES and not is_credential:
        return None
    if is_credential:
        return Danger("it could end our credentials", to_caller=False)
    if noun in _RIGHTS | {"policy", "binding", "assignment"}:
        return Danger("it could take our rights away", to_caller=False)
    return Danger("it could change or delete our account", to_caller=is_self)
