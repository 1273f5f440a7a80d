"""One harness of a project: its campaign, on a thread of its own, and what it has found in its turns."""

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.text import Notify
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.result import Result
from fuzzer.engine.campaign.stats import Stats
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import Turn
from fuzzer.engine.settings import Settings

# An edge that another harness has covered is worth this much. It may still lead somewhere new from here.
_KNOWN_EDGE_WORTH = 0.1
_BUG_WORTH = 20


class Member(Extension):
    """Its campaign starts with its first turn. `edges` is the set that all members add to."""

    def __init__(
        self,
        name: str,
        settings_in: Callable[[Path], Settings],
        extensions: Callable[[], Sequence[Extension]],
        edges: set[int],
        notify: Notify,
        is_written: bool = False,  # by a model
    ) -> None:
        self.is_written = is_written
        self.name, self._settings_in, self._extensions = name, settings_in, extensions
        self._edges, self._notify = edges, notify
        self.campaign: Campaign | None = None
        self.stats: Stats | None = None
        self.result: Result | None = None
        self.problem = ""  # why it could not start or go on
        self.turn = Turn(False)
        self.fuzzed_s = 0.0  # the length of its turns
        self.turn_began = self.turn_ended = time.monotonic()
        self._gain, self._bugs, self._stop_reason = 0.0, 0, ""
        self._delivered: Turn | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _run(self) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="fuzzer-seeds-") as scratch:
                settings = self._settings_in(Path(scratch))
                self.campaign = Campaign(settings, self.notify, [*self._extensions(), self])
                if self._stop_reason:
                    self.campaign.stop(self._stop_reason)
                self.result = self.campaign.run()
        except (RunError, OSError) as error:
            self.problem = str(error)
            self._notify(f"warning: {self.name} is left out: {error}")
        finally:
            self.problem = self.problem or ("" if self.result else "its campaign failed")

    def notify(self, text: str) -> None:
        self._notify(f"{self.name}: {text}")

    def poll(self, campaign: Campaign) -> None:
        self.stats = campaign.stats
        self._gain += _BUG_WORTH * max(campaign.stats.bugs - self._bugs, 0)
        self._bugs = campaign.stats.bugs

    def on_edges(self, campaign: Campaign, numbers: list[int]) -> None:
        new = sum(number not in self._edges for number in numbers)
        self._edges.update(numbers)
        self._gain += new + _KNOWN_EDGE_WORTH * (len(numbers) - new)

    def take_gain(self) -> float:
        gain, self._gain = self._gain, 0.0
        return gain

    @property
    def was_launched(self) -> bool:
        return self._thread.ident is not None

    @property
    def has_ended(self) -> bool:
        return self.was_launched and not self._thread.is_alive()

    @property
    def is_up(self) -> bool:
        """Whether its target has started."""
        return bool(self.stats and any(worker.checks for worker in self.stats.workers))

    @property
    def has_run_seeds(self) -> bool:
        return bool(self.stats and self.stats.best_worker.started)

    @property
    def is_irrelevant(self) -> bool:
        """Whether it is known that none of the wanted lines can be reached from it."""
        return bool(self.campaign and self.campaign.wanted_lines and not self.campaign.can_reach_wanted_lines)

    def set_turn(self, turn: Turn) -> None:
        now = time.monotonic()
        if self.turn.runs:
            self.fuzzed_s, self.turn_ended = self.fuzzed_s + now - self.turn_began, now
        self.turn, self.turn_began = turn, now
        if turn.runs and not self.was_launched:
            self._thread.start()
        self.deliver_turn()

    def deliver_turn(self) -> None:
        """Call it often, since a campaign has no workers to tell at first."""
        if self._delivered != self.turn and self.campaign and self.campaign.give_turn(self.turn):
            self._delivered = self.turn

    def stop(self, reason: str) -> None:
        self._stop_reason = reason
        if self.campaign:
            self.campaign.stop(reason)
