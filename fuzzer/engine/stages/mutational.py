"""The mutational stage: havoc on a corpus entry, which is trimmed before its first use."""

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages import CorpusStage
from fuzzer.engine.stages.havoc import Havoc
from fuzzer.engine.stages.trim import trim
from fuzzer.engine.state import FuzzerState


class MutationalStage(CorpusStage):
    def __init__(self, state: FuzzerState, havoc: Havoc) -> None:
        super().__init__(state)
        self._havoc, self.visits = havoc, 0

    def ready(self) -> bool:
        return True

    def run(self) -> float:
        # The corpus is empty if the harness has rejected every input so far.
        return (
            super().run() if self.state.corpus.entries else self._havoc.run(CorpusEntry(b"", b"", 1e-5)).wins
        )

    def fuzz(self, entry: CorpusEntry) -> float:
        entry.visits += 1
        self.visits += 1
        return trim(self.state, entry) + self._havoc.run(entry).wins
