"""One small face for the wire protocols that mini speaks. The SDKs are imported only when one is opened."""

import abc
import ipaddress
import json
import os
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from fuzzer.bridge.failures import BackendError, BackendFailure, failure_of_status
from fuzzer.bridge.prices import Usage
from fuzzer.bridge.settings import AgentSettings

DEFAULT_MODELS = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.1-terra"}
CONNECT_TIMEOUT_S = 10.0

Json = dict[str, Any]
Progress = Callable[[str], None]  # Called with each piece of text, reasoning or arguments as it arrives.


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Json


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json | None  # None when the model did not send a JSON object.


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[ToolCall, ...]
    usage: Usage | None  # None when the server does not count.
    messages: tuple[Json, ...]  # The reply as the protocol wants it back, reasoning included.
    cut_off: bool = False
    refusal: str = ""  # The vendor's reason, if it declined.


@dataclass(frozen=True)
class Endpoint:
    protocol: str  # anthropic, openai-chat or openai-responses
    model: str
    base_url: str | None = field(repr=False)
    key: str = field(repr=False)
    bearer: bool = False


class Model(abc.ABC):
    """A connection for one conversation. The caller keeps the history, in the protocol's own form."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def user(self, text: str) -> Json:
        return {"role": "user", "content": text}

    @abc.abstractmethod
    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]: ...

    @abc.abstractmethod
    def stream(
        self, system: str, history: list[Json], tools: Sequence[Tool], max_tokens: int, progress: Progress
    ) -> Reply:
        """One streamed call, with no retry. Raises BackendError."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def adapt(self, complaint: str) -> bool:
        """Stop sending an option that the server has complained of; say whether there was one."""
        return False


def endpoint_for(settings: AgentSettings) -> Endpoint:
    vendor = settings.vendor() or "anthropic"
    prefix, environ = vendor.upper(), settings.environ
    base_url = settings.base_url or environ.get(f"{prefix}_BASE_URL") or None
    key = settings.api_key or environ.get(f"{prefix}_API_KEY", "").strip()
    token = environ.get("ANTHROPIC_AUTH_TOKEN", "").strip() if vendor == "anthropic" and not key else ""
    protocol = settings.provider or vendor
    if protocol == "openai":
        # OpenAI's reasoning models want its newer protocol; other servers mostly speak the older one.
        official = base_url is None or urlsplit(base_url).hostname == "api.openai.com"
        protocol = "openai-responses" if official else "openai-chat"
    if base_url and vendor == "anthropic":
        base_url = without_version(base_url)
    key = key or token or ("none" if base_url else "")  # A local server needs no key, but the SDKs want one.
    return Endpoint(protocol, settings.model or DEFAULT_MODELS[vendor], base_url, key, bool(token))


def without_version(base_url: str) -> str:
    """Anthropic's clients add /v1 themselves, while people used to OpenAI's put it in the URL."""
    return base_url.rstrip("/").removesuffix("/v1")


def open_model(endpoint: Endpoint, timeout_s: float) -> Model:
    if not endpoint.key:
        raise BackendError(
            BackendFailure.SETUP,
            "no key: set FUZZER_AGENT_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY (to suit the model), "
            "or FUZZER_AGENT_BASE_URL for a local server; --agent inbox needs neither",
        )
    if not endpoint.key.isascii() or not endpoint.key.isprintable():
        raise BackendError(BackendFailure.SETUP, "the key holds a character that no key has; paste it again")
    try:
        return _open(endpoint, timeout_s)
    except ImportError as error:
        if "socks" not in str(error).lower():
            raise
        problem = "a SOCKS proxy is set in the environment; run `pip install socksio`, or use an HTTP proxy"
    except ValueError:
        problem = "ALL_PROXY, HTTP_PROXY or HTTPS_PROXY is not a URL such as http://proxy:3128"
    except OSError as error:
        problem = f"SSL_CERT_FILE={os.environ.get('SSL_CERT_FILE', '')}: no certificate can be read: {error}"
    raise BackendError(BackendFailure.SETUP, problem)


def host_of(url: object) -> str:
    """With the port, and without any password."""
    return urlsplit(str(url)).netloc.rpartition("@")[2]


def _is_loopback(url: str | None) -> bool:
    name = urlsplit(url or "").hostname or ""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def client_options(endpoint: Endpoint) -> Json:
    """Neither a redirect nor a proxy may take the key and the source where the user did not send them."""
    options: Json = {"follow_redirects": False}
    if _is_loopback(endpoint.base_url):
        options |= {"trust_env": False, "verify": ssl.create_default_context()}
    return options


def _open(endpoint: Endpoint, timeout_s: float) -> Model:
    if os.environ.get("SSL_CERT_FILE") and not _is_loopback(endpoint.base_url):
        ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])  # Some clients would fail only later.
    if endpoint.protocol == "anthropic":
        from fuzzer.bridge.models.messages import Messages

        return Messages(endpoint, timeout_s)
    from fuzzer.bridge.models.openai_apis import ChatCompletions, Responses

    return (ChatCompletions if endpoint.protocol == "openai-chat" else Responses)(endpoint, timeout_s)


def parse_arguments(text: str) -> Json | None:
    try:
        arguments = json.loads(text or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def refusal(stop_details: object) -> str:
    """The reason in Anthropic's `stop_details`."""
    details = stop_details if isinstance(stop_details, dict) else {}
    parts = (str(details[name]) for name in ("category", "explanation") if details.get(name))
    return ": ".join(parts) or "no reason given"


def status_error(status: int, headers: Mapping[str, str], body: object, model: str) -> BackendError:
    """For an HTTP error, or an error event inside a stream (whose status is 200)."""
    inner = body.get("error", body) if isinstance(body, dict) else body
    message = str(inner.get("message", inner) if isinstance(inner, dict) else inner)
    fault = failure_of_status(status, str(body))
    try:
        wait_s = float(headers.get("retry-after", ""))
    except ValueError:
        wait_s = None
    return BackendError(fault, f"HTTP {status} for {model}: {message}", wait_s)


def transport_error(error: Exception, base_url: object, timeout_s: float) -> BackendError:
    """For whatever else an SDK raises: errors of the network, and of a reply in another protocol."""
    cause = error
    while isinstance(cause.__cause__, Exception) and type(cause).__name__.startswith("API"):
        cause = cause.__cause__
    # Which HTTP library the SDKs use changes between their releases; the names of its errors do not.
    name = type(cause).__name__
    host = host_of(base_url)
    if name.startswith(("Connect", "Proxy", "UnsupportedProtocol")):
        return BackendError(BackendFailure.UNREACHABLE, f"{host}: {cause or 'timed out'}")
    if "Timeout" in name:
        return BackendError(BackendFailure.SILENCE, f"{host} was silent for {timeout_s:g} s")
    return BackendError(BackendFailure.CUT, f"{host} sent no complete reply: {name} {cause}")
