"""Keeping a campaign logged in: the header that carries the token, and when to get a new one."""

import math
import re
import time

from fuzzer.rest.http.client import Client
from fuzzer.rest.http.logins import token_source
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.tokens import LoginFailed
from fuzzer.rest.settings import TOKEN_MARK, Login
from fuzzer.rest.spec import names
from fuzzer.rest.spec.operations import HEADER_NAME, Spec
from fuzzer.rest.spec.security import Security

_USED_SHARE = 0.8  # Of a token's lifetime; then it is renewed.
# Login values with these last words say who we are or what we ask for. All others are secrets.
_WHO = frozenset({"user", "name", "login", "email", "account", "identity", "identifier", "id"})
_NO_SECRETS = _WHO | {"scope", "type", "audience", "tenant", "realm", "domain"}


def own_names(login: Login) -> list[str]:
    return [value for name, value in login.values if names.last_word(name) in _WHO]


def _usual_header(security: Security) -> tuple[str, str]:
    """A bearer token, unless the description knows only an API key of another name."""
    for location, name in () if security.takes_bearer else security.keys:
        if name.lower() == "authorization":
            break
        if location in ("header", "cookie") and HEADER_NAME.fullmatch(name):
            return (name, TOKEN_MARK) if location == "header" else ("Cookie", f"{name}={TOKEN_MARK}")
    return "Authorization", f"Bearer {TOKEN_MARK}"


class Credentials:
    def __init__(self, login: Login, spec: Spec, client: Client, masker: Masker) -> None:
        for name, value in login.values:
            if names.last_word(name) not in _NO_SECRETS and value not in ("true", "false"):
                masker.add(value)
        self._client = client
        self._masker = masker
        self._log_in = token_source(login, spec, client, masker)
        self._template = login.header or _usual_header(spec.security)
        self._due = math.inf
        self.header = ("", "")  # Its name and value, once logged in.

    @property
    def expire_soon(self) -> bool:
        return time.monotonic() >= self._due

    def renew(self) -> None:
        """Raises LoginFailed."""
        token = self._log_in()
        if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", token.value):
            raise LoginFailed("the login gave a token that cannot go in a header; check --login-token")
        name, template = ("Cookie", TOKEN_MARK) if token.is_cookie else self._template
        bare = re.sub(r"(?i)^bearer +", "", token.value)
        self.header = name, template.replace(TOKEN_MARK, token.value if template == TOKEN_MARK else bare)
        self._masker.add(bare)
        self._masker.add_header(*self.header)
        self._client.use_token(*self.header)
        self._due = time.monotonic() + _USED_SHARE * token.lifetime_s
