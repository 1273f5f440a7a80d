"""Failures that need earlier inputs: finding a sequence that repeats one, and shortening it."""

import dataclasses
import os
import signal
import time
from collections.abc import Iterator

from fuzzer.engine.clock import Clock, TimeShare
from fuzzer.engine.feedback.checksums import Checksums
from fuzzer.engine.messages import Finding
from fuzzer.engine.schedulers.corpus import Corpus
from fuzzer.findings.bugs import signature
from fuzzer.findings.shrink import shorten
from fuzzer.mutators.batch import pack, unpack
from fuzzer.output.layout import FindingKind
from fuzzer.target.events import Event, EventKind
from fuzzer.target.executor import Executor

_SHARE, _ALLOWANCE_S, _SHORTEN_S = 0.05, 3.0, 1.0
_MOST_SAVED = 20_000  # inputs in a sequence, each of which becomes a file
_MOST_PADDING_BYTES = 64 << 20
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Sequences:
    def __init__(self, executor: Executor, clock: Clock, corpus: Corpus, checksums: Checksums) -> None:
        self._executor, self._corpus, self._checksums = executor, corpus, checksums
        self._time = TimeShare(clock, _SHARE, _ALLOWANCE_S)
        self._reported: dict[str, bool] = {}  # by signature: whether with a sequence that repeats it

    def explain(self, event: Event, finding: Finding, after_others: bool, bypassed: bool) -> Finding:
        """What to save of a failure that no fresh process repeats. With no kind, nothing."""
        known = finding.signature
        kind = FindingKind.EXIT if event.kind == EventKind.EXIT else FindingKind.UNCONFIRMED
        after_others &= not (os.WIFSIGNALED(event.status) and os.WTERMSIG(event.status) in _FROM_OUTSIDE)
        if self._reported.get(known):
            return finding
        if after_others and (known not in self._reported or self._time.allows()):
            with self._time.spending():
                inputs = self._search(event, known)
            if inputs == []:
                return finding
            if inputs:
                warm_up = self._executor.warm_up_input
                inputs = inputs if warm_up is None else [warm_up, *inputs]
                self._reported[known] = True
                changes = {"data": inputs[-1], "sequence": pack(inputs), "earlier_inputs": len(inputs) - 1}
                return dataclasses.replace(finding, kind=kind, signature=f"{known} in order", **changes)  # type: ignore[arg-type]
            # If it happens again, all that led to it will be known.
            self._executor.keep_history()
        # The bypassed test may have been given up since, and then nothing can show that it was to blame.
        if known in self._reported or bypassed:
            return finding
        self._reported[known] = False
        if not after_others:
            return dataclasses.replace(finding, kind=kind)
        inputs = [*unpack(event.history), event.data][-_MOST_SAVED:]
        return dataclasses.replace(
            finding, kind=kind, sequence=pack(inputs), earlier_inputs=event.earlier_inputs
        )

    def _guesses(self, event: Event) -> Iterator[list[bytes]]:
        latest = [*unpack(event.history), event.data]
        yield latest
        # The inputs before the last batch are gone. One that changed the state most likely had new coverage,
        # and so is in the corpus; of the others, only their number may matter.
        if (missing := event.earlier_inputs + 1 - len(latest)) > 0:
            corpus = [entry.data for entry in self._corpus.entries]
            yield corpus + latest
            filler = corpus or [b""]
            rounds = min(missing, _MOST_SAVED) // len(filler) + 1
            yield filler * min(rounds, _MOST_PADDING_BYTES // len(pack(filler)) + 1) + latest

    def _failing_part(self, inputs: list[bytes], known: str) -> list[bytes] | None:
        fault, at = self._executor.run_sequence(pack(inputs))
        return inputs[: at + 1] if fault and signature(fault) == known else None

    def _shortened(self, event: Event, known: str) -> list[bytes] | None:
        for guess in self._guesses(event):
            if inputs := self._failing_part(guess, known):
                return shorten(
                    inputs, lambda some: bool(self._failing_part(some, known)), time.monotonic() + _SHORTEN_S
                )
        return None

    def _search(self, event: Event, known: str) -> list[bytes] | None:
        """None if no sequence repeats it, and empty if one does only with checksums bypassed."""
        inputs = self._shortened(event, known)
        if not inputs and self._checksums.sites:
            with self._checksums.experiment():
                inputs = self._shortened(event, known)
            if inputs and not (
                inputs := self._failing_part(list(map(self._checksums.repair, inputs)), known)
            ):
                self._checksums.blame_all()
                return []
        return inputs if inputs and len(inputs) <= _MOST_SAVED else None
