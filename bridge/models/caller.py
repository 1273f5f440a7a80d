"""Calling a model within the caps: retries, cancellation, and servers that lack an option."""

import json
import queue
import re
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

from fuzzer.bridge.budget import Grant
from fuzzer.bridge.conversation import Conversation, Finished
from fuzzer.bridge.failures import TRANSIENT, BackendError, BackendFailure
from fuzzer.bridge.models import Json, Model, Reply, Tool
from fuzzer.bridge.prices import Price, Usage, cost, estimate_tokens
from fuzzer.bridge.settings import AgentSettings

_POLL_S = 0.1
_LONGEST_WAIT_S = 120.0
# A reply that trickles for ever is never silent, so it has a limit of its own.
_TIMEOUTS_IN_A_CALL = 6
_LEAST_LIMIT_TOKENS = 2000
_WINDOW_SLACK = 4  # tokens


@dataclass
class Caller:
    _model: Model
    _conversation: Conversation
    _settings: AgentSettings
    _price: Price | None
    _tools: Sequence[Tool]
    _max_tokens: int
    _retries: int
    _retried: frozenset[BackendFailure] = TRANSIENT
    _first_count: int = 0  # of the tokens in the first call, which every later one repeats

    def call(self, system: str, history: list[Json]) -> Reply:
        failures = silences = 0
        while True:
            try:
                return self._call_once(system, history)
            except BackendError as error:
                if error.fault in (BackendFailure.REQUEST, BackendFailure.SERVER) and self._adapt(
                    error.detail.lower()
                ):
                    self._conversation.note_error(error)
                    continue
                failures += 1
                silences += error.fault is BackendFailure.SILENCE  # Each of these has cost a whole timeout.
                wait_s = error.retry_after_s or self._settings.retry_delay_s * 3 ** (failures - 1)
                hopeless = error.fault not in self._retried or not 0 <= wait_s <= _LONGEST_WAIT_S
                if hopeless or failures > self._retries or silences > 1:
                    raise
                self._conversation.back_off(error, wait_s)

    def _adapt(self, complaint: str) -> bool:
        if self._model.adapt(complaint):
            return True
        if "/responses" in complaint:  # The tools would work in the other protocol.
            return False
        if self._tools and re.search(
            r"support\w* (tool|function)|tools? (param|choice)|\"auto\" tool", complaint
        ):
            self._tools = ()
            return True
        too_long = re.search(r"max_\w*tokens|context (length|size|window)", complaint)
        if too_long and self._max_tokens > _LEAST_LIMIT_TOKENS:
            self._max_tokens = max(_LEAST_LIMIT_TOKENS, self._max_tokens // 4)
            return True
        return False

    def _call_once(self, system: str, history: list[Json]) -> Reply:
        sent = estimate_tokens(len(json.dumps([system, history, [repr(tool) for tool in self._tools]])))
        # Hex dumps take far more tokens than code, and servers add words of their own about tools.
        with self._conversation.paying(2 * sent, self._max_tokens, self._price) as grant:
            arrived = [0]

            def charge(usage: Usage | None) -> None:
                estimate = Usage(sent, min(grant.output_tokens, estimate_tokens(arrived[0])))
                self._conversation.budget.charge(grant, cost(usage or estimate, self._price))

            try:
                reply = self._await(system, history, grant, arrived)
            except BackendError as error:
                # A call that broke on the way may well have been billed; one that was turned away was not.
                billed = arrived[0] or error.fault in (BackendFailure.CUT, BackendFailure.SILENCE)
                charge(None if billed else Usage())
                raise
            except Finished:
                charge(None)
                raise
            charge(reply.usage if reply.usage and reply.usage.total else None)
        if reply.refusal:
            raise BackendError(BackendFailure.DECLINED, reply.refusal)
        if reply.usage and self._model.endpoint.protocol == "openai-chat":
            self._check_context(sent, reply.usage.total - reply.usage.output)
        return reply

    def _check_context(self, sent: int, counted: int) -> None:
        """Ollama drops the oldest messages, or cuts a long one to its window, and says nothing."""
        self._first_count = self._first_count or counted
        fills_window = any(0 <= (1 << bits) - counted <= _WINDOW_SLACK for bits in range(11, 16))
        if 0 < counted < self._first_count or (fills_window and sent > 1.5 * counted):
            detail = f"about {sent:,} tokens were sent, and the server read {counted:,}"
            raise BackendError(BackendFailure.CONTEXT, detail)

    def _await(self, system: str, history: list[Json], grant: Grant, arrived: list[int]) -> Reply:
        """An SDK's read cannot be interrupted, so it runs in a thread that we are free to abandon."""
        outcome: Future[Reply] = Future()
        abandoned = threading.Event()

        pieces: queue.SimpleQueue[str] = queue.SimpleQueue()

        def progress(text: str) -> None:
            if abandoned.is_set():
                raise EOFError("nobody waits for this reply")
            arrived[0] += len(text)
            pieces.put(text)

        def pass_on() -> None:
            self._conversation.stream("".join(pieces.get() for _ in range(pieces.qsize())))

        def work() -> None:
            try:
                outcome.set_result(
                    self._model.stream(system, history, self._tools, grant.output_tokens, progress)
                )
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, name="model call", daemon=True).start()
        limit_s = _TIMEOUTS_IN_A_CALL * self._settings.timeout_s
        deadline = time.monotonic() + limit_s
        try:
            self._conversation.state("asking the model")
            while not wait([outcome], _POLL_S).done:
                self._conversation.pause()
                pass_on()
                if time.monotonic() > deadline:
                    raise BackendError(
                        BackendFailure.SILENCE, f"the reply was not complete after {limit_s:g} s"
                    )
                if arrived[0]:
                    self._conversation.state(f"the model is writing ({arrived[0]:,} characters)")
            pieces.put("\n")
            pass_on()
            return outcome.result()
        finally:
            abandoned.set()
