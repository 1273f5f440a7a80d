"""Stopping a campaign on Ctrl-C, SIGTERM or SIGHUP."""

import signal

from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign


class StopOnSignals(Extension):
    """List it last, so that Ctrl-C still interrupts the extensions that take long to start."""

    received = False

    def start(self, campaign: Campaign) -> None:
        def handle(number: int, _: object) -> None:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
            self.received = True
            campaign.stop(f"stopped by {signal.Signals(number).name}")

        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (not under_nohup)
        self._before = {number: signal.signal(number, handle) for number in numbers}

    def close(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
