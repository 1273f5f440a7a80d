"""The stretch stage: repeat a piece of an entry until a buffer, or the stack, would overflow."""

from fuzzer.engine.ablation import Technique, is_on
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages import CorpusStage

_LONGEST_RUN_MS = 250


class StretchStage(CorpusStage):
    def ready(self) -> bool:
        return (
            super().ready() and self.state.executor.comparisons.has_fault_sites and is_on(Technique.STRETCH)
        )

    def fuzz(self, entry: CorpusEntry) -> float:
        state, executor = self.state, self.state.executor
        pieces = min(state.begin_round(entry) // 2, 2 * len(entry.data))
        stretched = executor.comparisons.stretches(entry.data, pieces)
        wins = state.evaluate("stretch", entry).wins
        # These are far longer than the inputs that the working limit was measured from.
        limit_ms = max(min(_LONGEST_RUN_MS, state.settings.timeout_ms), executor.timeout_ms)
        with executor.timeout(state.settings.timeout_ms if state.clock.counted else limit_ms):
            for data in stretched:
                executor.run(data)
                wins += state.evaluate("stretch", entry).wins
        return wins
