"""One iteration after another: ask for strategies, screen them, run the best, and report back."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import decode_text
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.bridge import prompts
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Candidate, Outcome, Task, Verdict
from fuzzer.findings.build import Build
from fuzzer.grammar import batch
from fuzzer.grammar.rules import Grammar
from fuzzer.grammar.strategies.checks import ALLOWED_IMPORTS, Drawn, Refused, draw_inputs
from fuzzer.grammar.strategies.store import Entry, Iteration, Store, describe
from fuzzer.grammar.strategies.strategy_cache import keep_strategy, similar_strategies
from fuzzer.grammar.strategies.strategy_runner import DEFAULT_MIX, FILE, MAX_INPUT_BYTES
from fuzzer.grammar.strategies.summary import ACCEPTANCE_AIM, Summary, summarise
from fuzzer.grammar.strategies.tuning import tuned_budgets
from fuzzer.grammar.strategies.verdicts import Run, Runner, Status, run_inputs

DEFAULT_PROMPT_SET = "default"
_BASELINE_INPUTS = 20
_SCREENING_SHARE, _LEAST_SCREENED = 0.2, 20
_MOST_KNOWN_DIAGNOSTICS = 80


@dataclass(frozen=True)
class Plan:
    grammar: Grammar
    build: Build
    title: str  # what the model is told that the target is
    iterations: int
    inputs: int
    attempts: int
    seed: int
    sandbox: Sandbox
    prompt_sets: Mapping[str, str | None]  # each name's advice to the model; None is our own
    examples: int
    self_tune: bool
    strategy_cache: Path | None = None
    runner: Runner = run_inputs


@dataclass
class _Contender:
    origin: str
    strategy: str
    drawn: list[Drawn]
    runs: list[Run] = field(default_factory=list)  # of the first few of `drawn`
    score: float = 0


class Loop:
    """`bridges` has one member for each model of an ensemble, or one named ""."""

    def __init__(self, plan: Plan, store: Store, bridges: Mapping[str, Bridge], notify: Notify) -> None:
        self._plan, self._store, self._bridges, self._notify = plan, store, bridges, notify
        self.history = store.history()

    def run(self) -> None:
        """Raises RunError if an iteration gets no strategy. What came before is kept, and in `history`."""
        plan = self._plan
        if len(self.history) >= plan.iterations:
            self._notify(
                f"{len(self.history)} iterations are done; raise --iterations, or go back with --from"
            )
            return
        plan.sandbox.check()
        baseline = self._baseline()
        for bridge in self._bridges.values():
            bridge.check(self._notify)
        while len(self.history) < plan.iterations:
            self._iterate(len(self.history) + 1, baseline)

    def _baseline(self) -> Summary:
        """What the grammar alone achieves. A target that does not work is found before any money is spent."""
        plan = self._plan
        inputs = batch.draw(plan.grammar, batch.Recipe(_BASELINE_INPUTS, plan.seed)).inputs
        runs = plan.runner(plan.build, inputs)
        if all(run.status is Status.HARNESS_ERROR or run.bug for run in runs):
            raise UsageError(
                f"{plan.build.target.argv[0]}: gives no verdict on any of {len(runs)} inputs of the grammar "
                f"({runs[0].message}); it must exit with 0 or 3 to accept and 1 to reject"
            )
        return summarise(plan.grammar, [Drawn("from the grammar", data) for data in inputs], runs)

    def _iterate(self, number: int, baseline: Summary) -> None:
        plan = self._plan
        count, attempts = plan.inputs, plan.attempts
        if plan.self_tune and self.history:
            count, attempts = tuned_budgets(self.history[-1], plan.inputs)
        entries: list[Entry] = []
        contenders = self._from_cache(count) if number == 1 else []
        for model in () if contenders else self._bridges:
            for prompt_set in plan.prompt_sets:
                entries.append(Entry(model=model, prompt_set=prompt_set))
                contenders += self._ask(
                    entries[-1], self._task(number, entries[-1], attempts, baseline), count
                )
        if not contenders:
            raise RunError(
                f"iteration {number} got no strategy: {entries[0].failure}\n"
                f"see `fuzzer transcript {self._store.out}`; the same command resumes"
            )
        best = max(contenders, key=lambda contender: contender.score)
        runs = best.runs + plan.runner(plan.build, [one.data for one in best.drawn[len(best.runs) :]])
        summary = summarise(plan.grammar, best.drawn, runs)
        iteration = Iteration(
            number=number,
            origin=best.origin,
            asked_inputs=count,
            allowed_attempts=attempts,
            entries=sorted(entries, key=lambda entry: -entry.score),
            summary=summary,
            strategy=best.strategy,
        )
        self._store.save(iteration, best.drawn, runs)
        self.history.append(iteration)
        if plan.strategy_cache:
            keep_strategy(plan.strategy_cache, plan.grammar, best.strategy, summary.score)
        self._notify(f"iteration {number}: {summary.acceptance:.0%} of {summary.inputs} inputs accepted")

    def _screen(self, origin: str, strategy: str, drawn: list[Drawn], count: int) -> _Contender:
        sample = drawn[: max(int(count * _SCREENING_SHARE), _LEAST_SCREENED)]
        runs = self._plan.runner(self._plan.build, [one.data for one in sample])
        return _Contender(origin, strategy, drawn, runs, summarise(self._plan.grammar, sample, runs).score)

    def _from_cache(self, count: int) -> list[_Contender]:
        """Kept strategies that pass the checks again, and get something past this target."""
        plan, found = self._plan, []
        for strategy in similar_strategies(plan.strategy_cache, plan.grammar) if plan.strategy_cache else ():
            try:
                drawn = draw_inputs(strategy.encode(), count, plan.seed + 1, plan.sandbox)
            except Refused as refusal:
                self._notify(f"a cached strategy is passed over: it fails the {refusal.check} check")
                continue
            contender = self._screen("the strategy cache", strategy, drawn, count)
            if any(run.accepted for run in contender.runs):
                found.append(contender)
            else:
                self._notify("a cached strategy is passed over: this target accepts none of its inputs")
        return found

    def _ask(self, entry: Entry, task: Task, count: int) -> list[_Contender]:
        plan, drawn = self._plan, []

        def try_candidate(candidate: Candidate) -> Verdict:
            try:
                drawn.append(
                    draw_inputs(candidate[FILE], count, plan.seed + len(self.history) + 1, plan.sandbox)
                )
            except Refused as refusal:
                return Verdict(False, str(refusal))
            return Verdict(True, f"It passed the four checks, with {len(drawn[-1])} distinct inputs.")

        result = self._bridges[entry.model].solve(
            task, try_candidate, lambda s: self._notify(f"{task.key}: {s}")
        )
        entry.attempts = result.attempts
        if result.outcome is not Outcome.ACCEPTED or result.candidate is None:
            entry.failure = f"{result.outcome.value}: {result.reason}"
            return []
        origin = "a recording" if result.recorded else entry.model or "the agent"
        origin += f", prompt set {entry.prompt_set}" if len(plan.prompt_sets) > 1 else ""
        contender = self._screen(origin, decode_text(result.candidate[FILE], FILE), drawn[-1], count)
        entry.score = contender.score
        return [contender]

    def _task(self, number: int, entry: Entry, attempts: int, baseline: Summary) -> Task:
        plan, history = self._plan, self.history
        earlier = sorted(history[:-1], key=lambda iteration: -iteration.summary.score)
        prompt = prompts.render(
            "prompt",
            __file__,
            title=plan.title,
            grammar=plan.grammar.text,
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
            imports=ALLOWED_IMPORTS,
            mix=DEFAULT_MIX,
            max_bytes=MAX_INPUT_BYTES,
            aim=ACCEPTANCE_AIM,
            advice=plan.prompt_sets[entry.prompt_set],
            last=history[-1] if history else None,
            summary=describe(history[-1].summary if history else baseline),
            lost=_lost_diagnostics(history),
            examples=earlier[: plan.examples],
        )
        # The key names the recording, so it holds nothing that differs between machines or runs.
        parts = [str(number), hashlib.sha256(plan.grammar.text.encode()).hexdigest()[:8], entry.model]
        parts += [entry.prompt_set] if entry.prompt_set != DEFAULT_PROMPT_SET else []
        title = f"Write strategy {number} for {plan.title}"
        return Task("strategy", "-".join(filter(None, parts)), title, prompt, (FILE,), max_attempts=attempts)


def _lost_diagnostics(history: Sequence[Iteration]) -> list[str]:
    """Seen in earlier iterations, and not in the last."""
    earlier = {kind: None for iteration in history[:-1] for kind in iteration.summary.diagnostics}
    return [kind for kind in earlier if kind not in history[-1].summary.diagnostics][:_MOST_KNOWN_DIAGNOSTICS]
