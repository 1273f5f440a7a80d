"""List prices of models, and the cost of a call."""

import re
from dataclasses import dataclass

from fuzzer.bridge.task import Spent


@dataclass(frozen=True)
class Usage:
    """Tokens of one call. The three kinds of input do not overlap."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


def _listed(input_usd: float, output_usd: float, cache_read_usd: float) -> Price:
    return Price(input_usd, output_usd, cache_read_usd, 1.25 * input_usd)


# Only prices that were read from a published list.
_PRICES = {
    "claude-fable-5-1": _listed(10, 50, 0.25),
    "claude-fable-5": _listed(10, 50, 1),
    "claude-opus-5-5": _listed(4, 20, 0.2),
    "claude-opus-5": _listed(5, 25, 0.5),
    "claude-opus-4-8": _listed(5, 25, 0.5),
    "claude-opus-4-7": _listed(5, 25, 0.5),
    "claude-opus-4-6": _listed(5, 25, 0.5),
    "claude-opus-4-5": _listed(5, 25, 0.5),
    "claude-sonnet-5-5": _listed(2, 10, 0.1),
    "claude-sonnet-5": _listed(2, 10, 0.2),
    "claude-sonnet-4-6": _listed(3, 15, 0.3),
    "claude-haiku-4-5": _listed(1, 5, 0.1),
    "gpt-6.1-terra": _listed(1, 5, 0.05),
    "gpt-5.6-sol": _listed(5, 30, 0.5),
    "gpt-5.6-terra": _listed(2, 12, 0.2),
}

# For other models of these families. They are set high, so that a cap on dollars is reached early.
_ESTIMATES = {
    r"claude-.*haiku": _listed(2, 10, 0.2),
    r"claude-.*sonnet": _listed(5, 25, 0.5),
    r"claude-.*(opus|fable)": _listed(15, 75, 1.5),
    r"claude-": _listed(30, 150, 3),
    r"(gpt-|o)\d.*-pro": _listed(150, 600, 150),
    r"(gpt-|o)\d.*-(mini|nano|luna)": _listed(2, 12, 1),
    r"(gpt-|o)\d": _listed(15, 75, 7.5),
}


def _list_price(model: str | None) -> Price | None:
    return _PRICES.get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model or ""))


def is_estimated(model: str | None, given: tuple[float, float] | None) -> bool:
    return given is None and not _list_price(model) and price_of(model) is not None


def price_of(model: str | None, given: tuple[float, float] | None = None) -> Price | None:
    """The user's own price if there is one, else the list price, else an estimate, else None."""
    if given is not None:
        return Price(given[0], given[1], given[0], given[0])
    # A gateway may put the vendor first, as in us.anthropic.claude-... or openai/gpt-...
    estimates = (price for name, price in _ESTIMATES.items() if re.search(rf"(^|[./]){name}", model or ""))
    return _list_price(model) or next(estimates, None)


def cost(usage: Usage, price: Price | None, calls: int = 1) -> Spent:
    if price is None:
        return Spent(None if usage.total else 0.0, usage.total, calls)
    usd = usage.input * price.input + usage.output * price.output
    usd += usage.cache_read * price.cache_read + usage.cache_write * price.cache_write
    return Spent(usd / 1e6, usage.total, calls)


def estimate_tokens(characters: int) -> int:
    """On the high side for prose and about right for code. For use before a server has counted."""
    return characters // 3 + 1
