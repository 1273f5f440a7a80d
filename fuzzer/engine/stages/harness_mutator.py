"""The harness's own LLVMFuzzerCustomMutator and LLVMFuzzerCustomCrossOver, which run inside the target."""

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages import CorpusStage


class HarnessMutatorStage(CorpusStage):
    def ready(self) -> bool:
        return self.state.executor.server.has_own_mutator and super().ready()

    def fuzz(self, entry: CorpusEntry) -> float:
        self.state.executor.run_harness_mutator(entry.data, self.state.begin_round(entry))
        return self.state.evaluate("custom", entry).wins
