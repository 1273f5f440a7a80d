"""Stopping a campaign or a project on Ctrl-C, SIGTERM or SIGHUP."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[str], None]) -> Iterator[None]:
    def handle(number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
        stop(f"stopped by {signal.Signals(number).name}")

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (not under_nohup)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class StopOnSignals(Extension):
    """List it last, so that Ctrl-C still interrupts the extensions that take long to start."""

    received = False

    def start(self, campaign: Campaign) -> None:
        def stop(reason: str) -> None:
            self.received = True
            campaign.stop(reason)

        self._handlers = contextlib.ExitStack()
        self._handlers.enter_context(stopping_on_signals(stop))

    def close(self) -> None:
        self._handlers.close()
