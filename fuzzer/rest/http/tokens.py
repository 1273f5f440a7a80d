"""Finding the token in what a login gave back, and how long it lasts."""

import base64
import math
import time
from dataclasses import dataclass, field
from typing import Any

from fuzzer.base.errors import RunError
from fuzzer.rest.http.client import Reply
from fuzzer.rest.spec import names, trees

# Without case or punctuation, the likeliest first.
_TOKEN_FIELDS = (
    *("accesstoken", "token", "jwt", "authtoken", "accessjwt", "bearertoken", "sessiontoken", "clienttoken"),
    *("idtoken", "access", "apikey", "key"),
)
_TOKEN_HEADERS = ("authorization", "x-auth-token", "x-access-token", "x-subject-token")


class LoginFailed(RunError):
    pass


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    lifetime_s: float = math.inf
    is_cookie: bool = False  # `value` is a whole Cookie header.


def jwt_claims(token: str) -> dict[str, Any]:
    """Empty unless `token` is a JSON Web Token. The signature is not checked."""
    if token.count(".") != 2:
        return {}
    try:
        return trees.mapping(trees.parse_json(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except ValueError:
        return {}


def token_of(value: str, expires_in: object = None) -> Token:
    if str(expires_in).replace(".", "", 1).isdecimal() and float(str(expires_in)) > 0:
        return Token(value, float(str(expires_in)))
    expiry = jwt_claims(value).get("exp")
    # An expiry in the past means that the clocks differ. The server will say when the token is over.
    if isinstance(expiry, int | float) and time.time() < expiry < 2**63:
        return Token(value, expiry - time.time())
    return Token(value)


def find_token(reply: Reply, place: str) -> Token:
    """The token at `place`, a header or a dotted field. With no place, wherever tokens usually are."""
    body = trees.parse_json(reply.body)
    fields: dict[str, Any] = {}
    for pointer, value in sorted(trees.walk(body), key=lambda entry: len(entry[0])):
        if pointer and type(value) in (str, int, float):
            fields.setdefault("".join(names.words(str(pointer[-1]))), value)
    if place:
        candidates = [trees.get(body, tuple(place.split("."))), reply.headers.get(place.lower())]
    else:
        usual = ("".join(names.words(name)) for name in _TOKEN_FIELDS)
        candidates = [*map(fields.get, usual), *map(reply.headers.get, _TOKEN_HEADERS)]
    if value := next((one for one in candidates if isinstance(one, str) and one), None):
        return token_of(value, fields.get("".join(names.words("expires_in"))))
    cookies = [cookie for cookie in reply.cookies if cookie.partition("=")[2].strip('"')]
    if cookies and (not place or any(cookie.startswith(f"{place}=") for cookie in cookies)):
        return Token("; ".join(cookies), is_cookie=True)
    bare = reply.body.decode(errors="replace").strip() if body is trees.MISSING else body
    if not place and isinstance(bare, str) and len(bare.removeprefix("Bearer ").split()) == 1:
        return token_of(bare)
    seen = [trees.show(pointer) for pointer, value in trees.walk(body) if pointer and isinstance(value, str)]
    raise LoginFailed(
        f"the login gave no {place or 'token'} (its fields: {', '.join(seen[:12]) or 'none'}); "
        "name the field or header with --login-token"
    )
