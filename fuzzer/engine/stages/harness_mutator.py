"""The harness's own LLVMFuzzerCustomMutator and LLVMFuzzerCustomCrossOver, which run inside the target."""

from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages import CorpusStage

_RECORDS_A_SITE = 16


class HarnessMutatorStage(CorpusStage):
    def ready(self) -> bool:
        server = self.state.executor.server
        return server.has_own_mutator or server.has_own_cross_over

    def run(self) -> float:
        # The corpus is empty if the harness has rejected every input so far.
        return super().run() if self.state.corpus.entries else self.fuzz(CorpusEntry(b"", b"", 1e-5))

    def fuzz(self, entry: CorpusEntry) -> float:
        executor, runs = self.state.executor, self.state.begin_round(entry)
        executor.havoc.collect_operands(entry.data, _RECORDS_A_SITE, is_encoded=True)  # for LLVMFuzzerMutate
        executor.run_harness_mutator(entry.data, runs)
        return self.state.evaluate("custom", entry).wins
