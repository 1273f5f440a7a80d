"""Caps on dollars, tokens and calls, against a ledger that survives resumes and kills."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pydantic

from fuzzer.base.files import lock_folder
from fuzzer.base.records import read_record, write_record
from fuzzer.bridge.prices import Price, Usage, cost
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Spent

# A reply with less room than this would be cut off, and paid for all the same.
_LEAST_OUTPUT_TOKENS = 2000


class OverBudget(Exception):
    """The message names the cap and its flag."""


class _Ledger(pydantic.BaseModel):
    usd: float = 0.0  # Of the calls whose price is known.
    tokens: int = 0
    calls: int = 0
    unpriced_tokens: int = 0

    def add(self, spent: Spent, sign: int) -> None:
        self.usd = max(0.0, round(self.usd + sign * (spent.usd or 0.0), 9))
        self.tokens += sign * spent.tokens
        self.calls += sign * spent.calls
        if spent.usd is None:
            self.unpriced_tokens += sign * spent.tokens


@dataclass(eq=False)
class Grant:
    """Leave to call a model. `charged` is already in the ledger, in case we are killed meanwhile."""

    output_tokens: int
    worst: Spent
    charged: Spent


def read_spent(folder: Path) -> Spent:
    return _total(_read(folder))


def _total(ledger: _Ledger) -> Spent:
    return Spent(None if ledger.unpriced_tokens else ledger.usd, ledger.tokens, ledger.calls)


def _read(folder: Path) -> _Ledger:
    path = folder / "spent.json"
    return read_record(path, _Ledger, "delete it to count spending from zero") if path.exists() else _Ledger()


class Budget:
    """Shared by the threads of one process, and through the ledger by all users of one output folder."""

    def __init__(self, settings: AgentSettings, folder: Path) -> None:
        self._caps = settings
        self._folder = folder
        self._changed = threading.Condition()
        self._open: list[Grant] = []
        self.spent = read_spent(folder)

    def grant(self, input_tokens: int, output_tokens: int, price: Price | None) -> Grant:
        """Book one call, with as many of `output_tokens` as the caps leave room for, or raise OverBudget."""
        least = min(output_tokens, _LEAST_OUTPUT_TOKENS)
        sent = cost(Usage(cache_write=input_tokens), price)
        with self._changed:
            while True:
                with self._ledger() as ledger:
                    usd = self._caps.max_usd - ledger.usd - (sent.usd or 0.0)
                    tokens = self._caps.max_tokens - ledger.tokens - input_tokens
                    if ledger.calls >= self._caps.max_calls:
                        raise self._over_calls()
                    if tokens < least:
                        raise self._over_tokens()
                    if _affordable(usd, price) < least or (price is None and usd <= 0):
                        raise self._over_usd()
                    for other in self._open:
                        usd -= max(0.0, (other.worst.usd or 0.0) - (other.charged.usd or 0.0))
                        tokens -= max(0, other.worst.tokens - other.charged.tokens)
                    room = int(min(output_tokens, tokens, _affordable(usd, price)))
                    if room == output_tokens or not self._open:
                        ledger.add(sent, 1)
                        grant = Grant(room, sent + cost(Usage(output=room), price, calls=0), sent)
                        self._open.append(grant)
                        return grant
                # Calls under way hold room that they will probably give back.
                self._changed.wait()

    def charge(self, grant: Grant, spent: Spent) -> None:
        """Replace what `grant` has cost so far."""
        with self._changed, self._ledger() as ledger:
            ledger.add(grant.charged, -1)
            ledger.add(spent, 1)
            grant.charged = spent

    def release(self, grant: Grant) -> None:
        with self._changed:
            self._open.remove(grant)
            self._changed.notify_all()

    def remaining(self) -> Spent:
        """What the caps leave. Its dollars ignore calls whose price is not known."""
        ledger, caps = _read(self._folder), self._caps
        return Spent(
            caps.max_usd - ledger.usd, caps.max_tokens - ledger.tokens, caps.max_calls - ledger.calls
        )

    def check(self) -> None:
        """Raise OverBudget if a cap has been reached: for programs that make calls of their own."""
        left = self.remaining()
        if left.calls <= 0:
            raise self._over_calls()
        if left.tokens <= 0:
            raise self._over_tokens()
        if left.usd is not None and left.usd <= 0:
            raise self._over_usd()

    def _over_usd(self) -> OverBudget:
        return OverBudget(f"the cap of ${self._caps.max_usd:g} leaves no room for a call; raise --max-usd")

    def _over_tokens(self) -> OverBudget:
        cap = self._caps.max_tokens
        return OverBudget(f"the cap of {cap:,} tokens leaves no room for a call; raise --max-tokens")

    def _over_calls(self) -> OverBudget:
        return OverBudget(f"the cap of {self._caps.max_calls} calls is reached; raise --max-calls")

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[_Ledger]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with lock_folder(self._folder):
            ledger = _read(self._folder)
            yield ledger
            write_record(self._folder / "spent.json", ledger.model_dump(), indent=None)
            self.spent = _total(ledger)


def _affordable(usd: float, price: Price | None) -> float:
    """How many tokens of output `usd` buys."""
    if price is None or price.output == 0:
        return float("inf") if price is None or usd >= 0 else 0
    return usd / price.output * 1e6
