"""The ways to get a token: an OAuth2 flow, one of the API's operations, or the user's own command."""

import base64
import subprocess
from collections.abc import Callable
from urllib.parse import quote, urlencode, urlsplit

from fuzzer.base.errors import UsageError
from fuzzer.base.process import describe_exit, kill_group
from fuzzer.rest.http.client import Client, Reply, parse_target
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.tokens import LoginFailed, Token, find_token
from fuzzer.rest.http.wire import Request, Values, encode, quoted_path
from fuzzer.rest.settings import OAUTH2, Login
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.operations import FORM, Operation, Spec
from fuzzer.rest.spec.schemas import Schema, flatten, type_of

_COMMAND_TIMEOUT_S = 60
_GRANT_NEEDS = {"password": ("username", "password"), "client_credentials": ("client_id", "client_secret")}


def token_source(login: Login, spec: Spec, client: Client, masker: Masker) -> Callable[[], Token]:
    """A function that logs in each time it is called. Mistakes in the flags are raised here."""
    if login.command:
        return lambda: _run_command(login)
    if login.method == OAUTH2:
        return _OAuth2(login, spec, client, masker).log_in
    operation = _operation_named(login.method, spec)
    request = encode(operation, _login_values(operation, dict(login.values)))

    def log_in() -> Token:
        reply = client.send_login(client.url_of(request), request)
        # A login form answers with a redirect and a cookie.
        if not (reply.ok or (reply.status in (302, 303) and reply.cookies)):
            raise LoginFailed(f"{operation.key}: {_refusal(reply, masker)}")
        return find_token(reply, login.token_at)

    return log_in


def _refusal(reply: Reply, masker: Masker) -> str:
    if not reply.status:
        trouble = reply.trouble.value if reply.trouble else ""
        return f"could not log in: {trouble} {reply.detail}".strip() + "; is the server running?"
    said = " ".join(masker.reply(reply.body[:65536].decode(errors="replace")).split())[:200]
    return f"could not log in: HTTP {reply.status} {said}".strip() + "; check --login-value"


def _run_command(login: Login) -> Token:
    # Its standard error stays the user's, so that nothing in it can reach a log.
    with subprocess.Popen(
        ["/bin/sh", "-c", login.command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        try:
            output = child.communicate(timeout=_COMMAND_TIMEOUT_S)[0]
        except subprocess.TimeoutExpired:
            raise LoginFailed(f"--login-command: still running after {_COMMAND_TIMEOUT_S} s") from None
        finally:
            kill_group(child)
    if child.returncode:
        raise LoginFailed(f"--login-command {describe_exit(child.returncode)}")
    try:
        return find_token(Reply(200, 0.0, body=output), login.token_at)
    except LoginFailed:
        if isinstance(trees.parse_json(output), dict):
            raise
        raise LoginFailed("--login-command must print the token alone, or JSON that holds it") from None


def _operation_named(name: str, spec: Spec) -> Operation:
    for operation in spec.described:
        if name in (operation.key, operation.operation_id):
            return operation
    raise UsageError(
        f"--login {name}: give {OAUTH2}, an operation such as 'POST /login', or an operation's id"
    )


def _typed(text: str, schema: Schema) -> object:
    parsed = trees.MISSING if type_of(flatten(schema)) == "string" else trees.parse_json(text)
    return text if parsed is trees.MISSING else parsed


def _login_values(operation: Operation, given: dict[str, str]) -> Values:
    """Each of `given` as the parameter of its name, or else as a field of the body."""
    values: Values = {}
    body = flatten(operation.bodies[0].schema) if operation.bodies else {}
    required = [((p.location, p.name), p.schema) for p in operation.parameters if p.required]
    required += [
        (("body", name), body.get("properties", {}).get(name, {})) for name in body.get("required", ())
    ]
    for name, text in given.items():
        if parameter := next((p for p in operation.parameters if p.name == name), None):
            values = trees.replaced(values, (parameter.location, name), _typed(text, parameter.schema))
            continue
        if operation.safe:
            raise UsageError(f"--login-value {name}: {operation.key} has no such parameter")
        path, schema = [name] if name in body.get("properties", {}) else name.split("."), body
        for key in path:
            schema = flatten(schema).get("properties", {}).get(key, {})
        values = trees.replaced(values, ("body", *path), _typed(text, schema))
    for place, schema in required:
        if trees.get(values, place) is trees.MISSING:
            schema = flatten(schema)
            fixed = [schema[key] for key in ("const", "default") if key in schema] or schema.get("enum", ())
            if not fixed:
                raise UsageError(f"--login {operation.key} needs --login-value {place[1]}=VALUE")
            values = trees.replaced(values, place, fixed[0])
    if "body" in values:
        values["media_type"] = operation.bodies[0].media_type if operation.bodies else "application/json"
    return values


class _OAuth2:
    """The password and client credentials grants of RFC 6749, and its refresh tokens."""

    def __init__(self, login: Login, spec: Spec, client: Client, masker: Masker) -> None:
        self._client, self._masker, self._token_at = client, masker, login.token_at
        fields = dict(login.values)
        grant = "password" if fields.keys() & set(_GRANT_NEEDS["password"]) else "client_credentials"
        if not all(name in fields for name in _GRANT_NEEDS[grant]):
            raise UsageError(
                f"--login {OAUTH2} needs a --login-value for username and password, "
                "or for client_id and client_secret"
            )
        flow = next((flow for flow in spec.security.flows if flow.grant == grant), None)
        if login.token_url:
            parse_target(login.token_url, "--token-url")
            self._token_url = self._refresh_url = login.token_url
        elif flow:
            self._token_url = self._on_target(flow.token_url, spec)
            self._refresh_url = self._on_target(flow.refresh_url, spec)
        else:
            raise UsageError(f"--login {OAUTH2}: the description has no {grant} flow; give --token-url")
        self._client_id = {
            name: fields.pop(name) for name in ("client_id", "client_secret") if name in fields
        }
        fields = {"grant_type": grant, "scope": " ".join(flow.scopes if flow else ()), **fields}
        self._fields = {name: value for name, value in fields.items() if value or name != "scope"}
        # Servers take a client's secret as Basic authentication or in the form, and don't say which.
        self._as_basic = [True, False] if "client_secret" in self._client_id else [False]
        self._refresh_token = ""

    def _on_target(self, url: str, spec: Spec) -> str:
        """The same path on the target's server. A host that the description names gets no request."""
        try:
            parts = urlsplit(url)
        except ValueError:
            raise UsageError(f"the description's token URL {url} is not a URL; give --token-url") from None
        path = quoted_path(parts.path) + f"?{quote(parts.query, safe='=&%')}" * bool(parts.query)
        if spec.base_path and path.startswith(f"{spec.base_path}/"):
            return self._client.base_url + path.removeprefix(spec.base_path)
        is_operation = any(operation.path == parts.path for operation in spec.described)
        if is_operation or not path.startswith("/"):
            return f"{self._client.base_url}/{path.lstrip('/')}"
        return self._client.origin + path

    def log_in(self) -> Token:
        reply = None
        if self._refresh_token:
            refresh = {"grant_type": "refresh_token", "refresh_token": self._refresh_token}
            reply = self._post(self._refresh_url, refresh)
        if not (reply and reply.ok):
            self._refresh_token = ""
            reply = self._post(self._token_url, self._fields)
        if not reply.ok:
            elsewhere = ", and --token-url if tokens come from another server" * (reply.status in (404, 405))
            raise LoginFailed(f"{self._token_url}: {_refusal(reply, self._masker)}{elsewhere}")
        if isinstance(refresh_token := trees.get(trees.parse_json(reply.body), ("refresh_token",)), str):
            self._refresh_token = refresh_token
            self._masker.add(refresh_token)
        return find_token(reply, self._token_at)

    def _post(self, url: str, fields: dict[str, str]) -> Reply:
        for as_basic in self._as_basic:
            headers, form = {"Content-Type": FORM}, fields if as_basic else fields | self._client_id
            if as_basic:
                pair = ":".join(_quoted(self._client_id.get(n, "")) for n in ("client_id", "client_secret"))
                headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
                self._masker.add_header("Authorization", headers["Authorization"])
            body = urlencode(form, quote_via=quote, errors="surrogateescape").encode()
            reply = self._client.send_login(url, Request("POST", "", headers, body))
            if reply.ok:
                self._as_basic = [as_basic]
            if reply.status not in (400, 401, 403, 422):
                break
        return reply


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")
