"""The ways in which a back end can fail, and what a user can do about each."""

import enum
import re


class BackendFailure(enum.Enum):
    KEY = "key refused"
    MODEL = "model or address not found"
    CREDIT = "out of credit"
    SPEND_CAP = "spend cap reached"
    DECLINED = "declined by the vendor"
    CONTEXT = "context window too small"
    SETUP = "not set up"
    UNREACHABLE = "server unreachable"
    RATE_LIMIT = "rate limited"
    SERVER = "server error"
    REQUEST = "request refused"
    CUT = "reply cut off"
    SILENCE = "no reply"
    PROGRAM = "program failed"


# The user's settings are wrong, so asking again cannot help.
MISCONFIGURED = frozenset(
    {
        BackendFailure.KEY,
        BackendFailure.MODEL,
        BackendFailure.CREDIT,
        BackendFailure.SPEND_CAP,
        BackendFailure.CONTEXT,
        BackendFailure.SETUP,
    }
)
TRANSIENT = frozenset(
    {
        BackendFailure.UNREACHABLE,
        BackendFailure.RATE_LIMIT,
        BackendFailure.SERVER,
        BackendFailure.CUT,
        BackendFailure.SILENCE,
    }
)

ADVICE = {
    BackendFailure.KEY: (
        "check FUZZER_AGENT_API_KEY or the provider's own key variable, or log the agent program in"
    ),
    BackendFailure.MODEL: "check --agent-model, FUZZER_AGENT_BASE_URL and FUZZER_AGENT_PROVIDER",
    BackendFailure.CREDIT: "add credit to the account, or use another key",
    BackendFailure.SPEND_CAP: "the cap is the account's, not --max-usd; raise it at the vendor, or wait",
    BackendFailure.DECLINED: (
        "it is not sent again; vendors approve security work on application: "
        "Anthropic's Cyber Verification Program, OpenAI's Trusted Access for Cyber"
    ),
    BackendFailure.CONTEXT: "give the server 32,768 tokens or more; for Ollama, set OLLAMA_CONTEXT_LENGTH",
    BackendFailure.SETUP: "",
    BackendFailure.UNREACHABLE: "check FUZZER_AGENT_BASE_URL, the network, and that the server is running",
    BackendFailure.RATE_LIMIT: "wait, raise the account's limits, or add --agent-fallback",
    BackendFailure.SERVER: "try again later, or add --agent-fallback",
    BackendFailure.REQUEST: "check --agent-model, and that its context window holds the request",
    BackendFailure.CUT: "check FUZZER_AGENT_BASE_URL and any proxy on the way, or add --agent-fallback",
    BackendFailure.SILENCE: "raise --agent-timeout if the model is slow, or check the server",
    BackendFailure.PROGRAM: "check that the program runs by itself and is up to date",
}


class BackendError(Exception):
    """A back end could not do its work, through no fault of the task."""

    def __init__(self, fault: BackendFailure, detail: str, retry_after_s: float | None = None) -> None:
        self.fault = fault
        self.detail = " ".join("".join(c if c.isprintable() else " " for c in detail).split())
        self.retry_after_s = retry_after_s
        advice = ADVICE[fault]
        super().__init__(f"{fault.value} ({self.detail}); {advice}" if advice else self.detail)


# The vendors' error codes, and the words in which claude and codex pass them on.
_FINAL = {
    BackendFailure.DECLINED: re.compile(
        r"(cyber|bio|content|usage)[_ ]polic(y|ies)|content_filter|safeguards|cyber ?security (risk|topic)"
        r"|trusted access|cyber verification"
    ),
    BackendFailure.SPEND_CAP: re.compile(
        r"spend[_ ]limit|usage_limit_exceeded|specified (\w+ )?api usage limits"
    ),
    BackendFailure.CREDIT: re.compile(r"insufficient_quota|credit[_ ]balance"),
}


def final_failure(message: str) -> BackendFailure | None:
    """A refusal or an exhausted account. These come under any status, 200 and 429 among them."""
    return next((fault for fault, words in _FINAL.items() if words.search(message.lower())), None)


def failure_of_status(status: int, message: str) -> BackendFailure:
    """What an HTTP error from a model's server means. An error inside a stream has the status 200."""
    text = message.lower()
    if fault := final_failure(text):
        return fault
    if status == 402:
        return BackendFailure.CREDIT
    if status == 200:
        return BackendFailure.SERVER
    if status in (401, 403):
        return BackendFailure.KEY
    if status in (404, 405) or 300 <= status < 400 or "model_not_found" in text or "invalid model" in text:
        return BackendFailure.MODEL
    if status == 429:
        return BackendFailure.RATE_LIMIT
    return BackendFailure.SERVER if status >= 500 or status in (408, 409) else BackendFailure.REQUEST
