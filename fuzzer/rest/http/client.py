"""The one way out to the network: it talks to the target alone, within the budget and the rate limit."""

import email.utils
import enum
import math
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.version import __version__
from fuzzer.rest.http.wire import Request
from fuzzer.rest.settings import Settings
from fuzzer.rest.spec import trees
from fuzzer.rest.spec.documents import public_name
from fuzzer.rest.spec.operations import is_json

_LARGEST_SPEC_BYTES = 64 << 20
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


def parse_target(target: str) -> httpx.URL:
    try:
        url = httpx.URL(target)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise UsageError("--target: not a URL; give one such as http://localhost:8000")
    if url.userinfo or url.query or url.fragment:
        raise UsageError("--target: give only scheme, host, port and path; credentials go in --auth-header")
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
    try:
        response = transport.handle_request(request)
        try:
            status, headers = response.status_code, dict(response.headers)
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
    return Reply(status, time.monotonic() - start, headers, bytes(body), parsed, trouble, detail)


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


class Client:
    def __init__(self, settings: Settings, base_path: str, budget: Budget) -> None:
        self._target = target = parse_target(settings.scope.target or "")
        self._prefix = target.raw_path.decode().rstrip("/") or quote(base_path, safe="/%:@")
        self._auth = {name.lower(): value for name, value in settings.scope.auth_headers}
        self._timeout_s = settings.timeout_s
        self._max_reply_bytes = settings.max_reply_bytes
        self._interval_s = 1 / settings.rate_per_s if settings.rate_per_s else 0.0
        self._not_before = 0.0
        self._transport = _transport()
        self.budget = budget
        self.base_url = f"{target.scheme}://{target.netloc.decode()}{self._prefix}"

    def close(self) -> None:
        self._transport.close()

    def send(self, request: Request) -> Reply:
        """Raises BudgetSpent in place of going over a limit."""
        self.budget.check()
        if (wait_s := self._not_before - time.monotonic()) > 0:
            if wait_s >= self.budget.left_s:
                raise BudgetSpent("time budget")
            time.sleep(min(wait_s, 86400))
        self._not_before = time.monotonic() + self._interval_s
        self.budget.requests += 1
        timeout_s = max(0.001, min(self._timeout_s, self.budget.left_s))
        reply = _exchange(self._transport, self._prepare(request), timeout_s, self._max_reply_bytes)
        if reply.trouble and timeout_s < self._timeout_s and self.budget.left_s <= 0:
            self.budget.requests -= 1
            raise BudgetSpent("time budget")  # Our own deadline cut it short, not the server.
        if pause_s := _retry_after_s(reply):
            self._not_before = max(self._not_before, time.monotonic() + pause_s)
        # Many servers drop the connection after an error without saying so; the next request would be blamed.
        if reply.status >= 500:
            self._transport.close()
        return reply

    def _prepare(self, request: Request) -> httpx.Request:
        headers = httpx.Headers({**_DEFAULT_HEADERS, **request.headers})
        for name, value in self._auth.items():
            ours = headers.get("cookie") if name == "cookie" else None
            if ours:
                given = {cookie.partition("=")[0].strip() for cookie in value.split(";")}
                value = "; ".join([value, *(c for c in ours.split("; ") if c.partition("=")[0] not in given)])
            headers[name] = value
        # The path goes out as the request target, so that no value in it can change the host.
        extensions = {"target": (self._prefix + request.path).encode()}
        return httpx.Request(
            request.method, self._target, headers=headers, content=request.body, extensions=extensions
        )
