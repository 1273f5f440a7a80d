"""The request for a mutator: one that takes the side is stored, and so is one that opens other code."""

import tempfile
from pathlib import Path

from fuzzer.agents.context import Context
from fuzzer.agents.diagnosis import Branch
from fuzzer.agents.mutator.prompt import build_task
from fuzzer.agents.mutator.submit import keep_proven, place_of
from fuzzer.agents.mutator.validation import try_library
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.engine.stages.plugins import STAGE_PREFIX
from fuzzer.mutators.build import CompileError, compile_plugin

_LEAST_OPENED = 5  # edges; any random mutator may come upon one or two


class MutatorRemedy:
    def __init__(self, context: Context, branch: Branch) -> None:
        self._context, self._branch, self._blocker = context, branch, branch.sides[0]
        self.place = place_of(self._blocker)

    def task(self) -> Task:
        with self._context.analyzing() as analyzer:
            self._samples = analyzer.samples(self._blocker, self._context.queue)
        return build_task(self._context, self._samples, self._branch)

    def judge(self, candidate: Candidate) -> Verdict:
        if len(candidate) != 1:
            return Verdict(
                False, "Give either mutator.c or mutator.rs, not both: empty the one that you do not want."
            )
        context, blocker, stage = self._context, self._blocker, "trial"
        [(name, code)] = candidate.items()
        with tempfile.TemporaryDirectory(dir=context.scratch) as folder:
            source, library = Path(folder, name), Path(folder, "mutator.so")
            source.write_bytes(code)
            try:
                compile_plugin(source, library, context.sandbox)
            except CompileError as error:
                return Verdict(False, f"It does not compile:\n{error}")
            with context.analyzing() as analyzer:
                covered = context.covered(analyzer)
                validation = try_library(analyzer.executor, library, context.sandbox, self._samples, covered)
            evidence = validation.evidence()
            if validation.passed or (validation.opened >= _LEAST_OPENED and not validation.failure):
                kept = keep_proven(context.settings.out, blocker, source, library, validation, context.author)
                context.credits[stage := STAGE_PREFIX + kept.name] = blocker.id
                context.requests.update(blocker.id, mutator=kept.name)
                if not validation.passed:
                    evidence += f"\nIt is kept all the same, since it opens {validation.opened} other edges."
        # Even a rejected mutator's crashes are findings.
        context.offer([*validation.winners, *validation.openers, *validation.crashes], stage)
        return Verdict(validation.passed, evidence)
