"""The one way out to the network: it talks to the target and --token-url alone, within the limits."""

import email.utils
import enum
import math
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.version import __version__
from fuzzer.rest.http.wire import Request, quoted_path, rebase
from fuzzer.rest.settings import Settings
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import public_name
from fuzzer.rest.spec.operations import is_json

_LARGEST_SPEC_BYTES = 64 << 20
_LARGEST_LOGIN_BYTES = 1 << 20
_DEFAULT_HEADERS = {
    "User-Agent": f"frontier-fuzzer/{__version__}",
    "Accept": "application/json, */*;q=0.5",
    "Accept-Encoding": "identity",
}


class Trouble(enum.Enum):
    TIMEOUT = "timeout"
    REFUSED = "no connection"
    BROKEN = "broken connection"
    TOO_LARGE = "reply too large"


@dataclass(frozen=True)
class Reply:
    status: int  # 0 when no status line came.
    seconds: float
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    json: Any = trees.MISSING
    trouble: Trouble | None = None
    detail: str = ""
    cookies: tuple[str, ...] = field(default=(), repr=False)  # Those that it sets, as NAME=VALUE.

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


class BudgetSpent(Exception):
    """No further request may be sent. The message is the limit that was reached."""


class Budget:
    def __init__(self, max_requests: float = math.inf, seconds: float = math.inf) -> None:
        self.max_requests = max_requests
        self.seconds = seconds
        self.requests = 0
        self.start()

    def start(self) -> None:
        self._start = time.monotonic()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start

    @property
    def left_s(self) -> float:
        return self.seconds - self.elapsed_s

    @property
    def used(self) -> float:
        """The share that is gone, of whichever limit is nearer."""
        return max(self.requests / self.max_requests, self.elapsed_s / self.seconds)

    def check(self) -> None:
        if self.requests >= self.max_requests:
            raise BudgetSpent("request budget")
        if self.left_s <= 0:
            raise BudgetSpent("time budget")


def parse_target(target: str, flag: str = "--target") -> httpx.URL:
    try:
        url = httpx.URL(target)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise UsageError(f"{flag}: not a URL; give one such as http://localhost:8000")
    if url.userinfo or url.query or url.fragment:
        raise UsageError(f"{flag}: give only scheme, host, port and path; credentials go in --auth-header")
    return url


def _transport() -> httpx.HTTPTransport:
    # A bare transport follows no redirect, keeps no cookie and reads no proxy setting.
    return httpx.HTTPTransport(verify=ssl.create_default_context(), trust_env=False)


def _exchange(
    transport: httpx.HTTPTransport, request: httpx.Request, timeout_s: float, limit_bytes: int
) -> Reply:
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), timeout_s)
    start = time.monotonic()
    status, headers, body, trouble, detail = 0, {}, bytearray(), None, ""
    cookies: tuple[str, ...] = ()
    try:
        response = transport.handle_request(request)
        try:
            status, headers = response.status_code, dict(response.headers)
            cookies = tuple(
                line.partition(";")[0].strip() for line in response.headers.get_list("set-cookie")
            )
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > limit_bytes:
                    trouble = Trouble.TOO_LARGE
                    del body[limit_bytes:]
                elif time.monotonic() - start > timeout_s:
                    trouble = Trouble.TIMEOUT
                if trouble:
                    break
        finally:
            response.close()
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        trouble, detail = Trouble.REFUSED, str(error)
    except httpx.TimeoutException:
        trouble = Trouble.TIMEOUT
    except httpx.RequestError as error:
        trouble, detail = Trouble.BROKEN, str(error)
    parsed = trees.MISSING
    if not trouble and is_json(headers.get("content-type", "")):
        parsed = trees.parse_json(bytes(body))
    return Reply(status, time.monotonic() - start, headers, bytes(body), parsed, trouble, detail, cookies)


def fetch_document(address: str, target: httpx.URL | None, auth_headers: Sequence[tuple[str, str]]) -> bytes:
    """A description by URL. Credentials go with it only if it is on the target's own server."""
    name = public_name(address)
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL as error:
        raise UsageError(f"{name}: not a URL: {error}") from None
    ours = target is not None and (url.scheme, url.netloc) == (target.scheme, target.netloc)
    request = httpx.Request("GET", url, headers={**_DEFAULT_HEADERS, **dict(auth_headers if ours else ())})
    with _transport() as transport:
        reply = _exchange(transport, request, 30, _LARGEST_SPEC_BYTES)
    if reply.trouble:
        raise RunError(f"{name}: {reply.trouble.value} {reply.detail}".strip() + "; is the server running?")
    if 300 <= reply.status < 400:
        elsewhere = public_name(reply.headers.get("location", "")).partition("?")[0]
        raise UsageError(
            f"{name}: redirects to {elsewhere}, and redirects are not followed; give the final URL"
        )
    if not reply.ok:
        raise UsageError(f"{name}: HTTP {reply.status}; check the URL, or save the description to a file")
    return reply.body


def _retry_after_s(reply: Reply) -> float | None:
    if reply.status not in (429, 503):
        return None
    text = reply.headers.get("retry-after", "").strip()
    if text.isdecimal():
        return float(text)
    try:
        return max(0.0, email.utils.parsedate_to_datetime(text).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 1.0 if reply.status == 429 else None


def is_throttled(reply: Reply) -> bool:
    """The server asks for a pause. That says nothing about the request."""
    return _retry_after_s(reply) is not None


def _with_cookies(first: str, second: str) -> str:
    """Two Cookie headers as one. Where both have a name, `first` wins."""
    taken = {cookie.partition("=")[0].strip() for cookie in first.split(";")}
    others = (cookie.strip() for cookie in second.split(";"))
    return "; ".join([first, *(cookie for cookie in others if cookie.partition("=")[0] not in taken)])


class Client:
    def __init__(self, settings: Settings, base_path: str, budget: Budget) -> None:
        self._target = target = parse_target(settings.scope.target or "")
        self._prefix = target.raw_path.decode().rstrip("/") or quoted_path(base_path)
        self._base_path = base_path
        self._given = {name.lower(): value for name, value in settings.scope.auth_headers}
        self._auth = self._given  # With the token too, once logged in.
        self._timeout_s = settings.timeout_s
        self._max_reply_bytes = settings.max_reply_bytes
        self._interval_s = 1 / settings.rate_per_s if settings.rate_per_s else 0.0
        self._not_before = 0.0
        self._transport = _transport()
        self.budget = budget
        self.origin = f"{target.scheme}://{target.netloc.decode()}"
        self.base_url = self.origin + self._prefix

    def close(self) -> None:
        self._transport.close()

    @property
    def has_credentials(self) -> bool:
        return bool(self._auth)

    def use_token(self, name: str, value: str) -> None:
        if name.lower() == "cookie" and "cookie" in self._given:
            value = _with_cookies(value, self._given["cookie"])
        self._auth = {**self._given, name.lower(): value}

    def url_of(self, request: Request) -> str:
        return self.origin + self.path_of(request)

    def path_of(self, request: Request) -> str:
        """From the server's root."""
        dropped, added = rebase(self._prefix, self._base_path, request.base_path)
        return self._prefix.removesuffix(dropped) + added + request.path

    def send_login(self, address: str, request: Request) -> Reply:
        """Outside the count of requests. --auth-header goes with it only to the target's own server."""
        url = httpx.URL(address)
        ours = (url.scheme, url.netloc) == (self._target.scheme, self._target.netloc)
        headers = httpx.Headers(_DEFAULT_HEADERS)
        headers.update(self._given if ours else {})
        headers.update(request.headers)
        self._wait_for_turn()
        prepared = httpx.Request(request.method, url, headers=headers, content=request.body)
        return _exchange(self._transport, prepared, self._timeout_s, _LARGEST_LOGIN_BYTES)

    def _wait_for_turn(self) -> None:
        if (wait_s := self._not_before - time.monotonic()) > 0:
            if wait_s >= self.budget.left_s:
                raise BudgetSpent("time budget")
            time.sleep(min(wait_s, 86400))
        self._not_before = time.monotonic() + self._interval_s

    def send(self, request: Request, anonymous: bool = False) -> Reply:
        """Raises BudgetSpent in place of going over a limit."""
        self.budget.check()
        self._wait_for_turn()
        self.budget.requests += 1
        timeout_s = max(0.001, min(self._timeout_s, self.budget.left_s))
        prepared = self._prepare(request, {} if anonymous else self._auth)
        reply = _exchange(self._transport, prepared, timeout_s, self._max_reply_bytes)
        if reply.trouble and timeout_s < self._timeout_s and self.budget.left_s <= 0:
            self.budget.requests -= 1
            raise BudgetSpent("time budget")  # Our own deadline cut it short, not the server.
        if pause_s := _retry_after_s(reply):
            self._not_before = max(self._not_before, time.monotonic() + pause_s)
        # Many servers drop the connection after an error without saying so; the next request would be blamed.
        if reply.status >= 500:
            self._transport.close()
        return reply

    def _prepare(self, request: Request, auth: dict[str, str]) -> httpx.Request:
        headers = httpx.Headers({**_DEFAULT_HEADERS, **request.headers})
        for name, value in auth.items():
            generated = headers.get("cookie") if name == "cookie" else None
            headers[name] = _with_cookies(value, generated) if generated else value
        # The path goes out as the request target, so that no value in it can change the host.
        extensions = {"target": self.path_of(request).encode()}
        return httpx.Request(
            request.method, self._target, headers=headers, content=request.body, extensions=extensions
        )
