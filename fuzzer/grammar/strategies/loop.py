"""One iteration after another: ask for strategies, screen them, run the best, and report back."""

import dataclasses
import hashlib
import sys
import time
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
from fuzzer.findings.build import Build, LeakCheckError
from fuzzer.grammar import batch
from fuzzer.grammar.rules import Grammar
from fuzzer.grammar.strategies.baseline import baseline_inputs
from fuzzer.grammar.strategies.checks import ALLOWED_IMPORTS, Drawn, Refused, draw_inputs
from fuzzer.grammar.strategies.harness import measure_reach, with_rejections
from fuzzer.grammar.strategies.instance import other_target, write_instance
from fuzzer.grammar.strategies.store import Entry, Iteration, Store, describe
from fuzzer.grammar.strategies.strategy_cache import keep_strategy, similar_strategies
from fuzzer.grammar.strategies.strategy_runner import DEFAULT_MIX, FILE, MAX_INPUT_BYTES
from fuzzer.grammar.strategies.summary import ACCEPTANCE_AIM, Summary, summarise
from fuzzer.grammar.strategies.tuning import tuned_budgets
from fuzzer.grammar.strategies.verdicts import Run, Runner, Status, run_inputs

DEFAULT_PROMPT_SET = "default"
_PROBE_INPUTS = 20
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
    leaks: bool  # whether there is a leak pass
    screen: int | None = None  # inputs in a screening run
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
    """`bridges` has one for each model of an ensemble, or one named "". With none, it runs the baseline."""

    def __init__(self, plan: Plan, store: Store, bridges: Mapping[str, Bridge], notify: Notify) -> None:
        self._plan, self._store, self._bridges, self._notify = plan, store, bridges, notify
        self.history = store.history()
        self.checks_leaks = plan.leaks
        # The title of each crash and hang, by bug, whichever input met it.
        self.failures: dict[str, str] = {}
        for one in self.history:
            self.failures |= {bug: tally.message for bug, tally in one.summary.failures.items()}
            self.failures |= one.other_failures
        self._recorded = set(self.failures)

    def run(self) -> None:
        """Raises RunError if an iteration gets no strategy. What came before is kept, and in `history`."""
        plan = self._plan
        if self.history and (earlier := other_target(self._store.out, plan.build)):
            self._notify(
                f"warning: earlier iterations ran {earlier}; their findings may not repeat on this target"
            )
        try:
            self._run_iterations()
        except RunError:
            if self.failures:
                self._write_instance()
            raise

    def _write_instance(self) -> None:
        write_instance(self._store.out, self._plan.build, self.history, self.failures)

    def _run_iterations(self) -> None:
        plan = self._plan
        if len(self.history) >= plan.iterations:
            self._write_instance()
            self._notify(
                f"{len(self.history)} iterations are done; raise --iterations, or go back with --from"
            )
            return
        if self._bridges:
            plan.sandbox.check()
        probe = self._probe()
        for bridge in self._bridges.values():
            bridge.check(self._notify)
        while len(self.history) < plan.iterations:
            self._iterate(len(self.history) + 1, probe)
            self._write_instance()

    def _probe(self) -> Summary:
        """What the grammar alone achieves. A target that does not work is found before any money is spent."""
        plan = self._plan
        inputs = batch.draw(plan.grammar, batch.Recipe(_PROBE_INPUTS, plan.seed)).inputs
        runs = self._run(inputs)
        if all(run.status is Status.HARNESS_ERROR or run.bug for run in runs):
            raise UsageError(
                f"{plan.build.target.argv[0]}: gives no verdict on any of {len(runs)} inputs of the grammar "
                f"({runs[0].message}); it must exit with 0 or 3 to accept and 1 to reject"
            )
        return self._summarise([Drawn("from the grammar", data) for data in inputs], runs)

    def _run(self, inputs: Sequence[bytes]) -> list[Run]:
        build = self._plan.build
        runs = self._plan.runner(build, inputs)
        for data, run in zip(inputs, runs, strict=True):
            if run.bug:
                self._store.keep(data, run)
                self.failures[run.bug] = run.message
        return with_rejections(build, inputs, runs) if build.harness and runs else runs

    def _summarise(self, drawn: Sequence[Drawn], runs: Sequence[Run]) -> Summary:
        plan, survivors = self._plan, [one.data for one, run in zip(drawn, runs, strict=True) if not run.bug]
        edges = measure_reach(plan.build, survivors).edges if plan.build.harness else None
        return summarise(plan.grammar, drawn, runs, edges)

    def _with_leaks(self, drawn: Sequence[Drawn], runs: list[Run]) -> list[Run]:
        """The leak pass. It is a second run, since a leak's report replaces the exit code."""
        if not self.checks_leaks:
            return runs
        survivors = [one.data for one, run in zip(drawn, runs, strict=True) if not run.bug]
        try:
            again = iter(self._plan.runner(self._plan.build.with_leaks(), survivors))
        except LeakCheckError as error:
            self._notify(f"warning: no leak pass: {error}")
            self.checks_leaks = False
            return runs
        return [run if run.bug else dataclasses.replace(run, leaks=next(again).leaks) for run in runs]

    def _iterate(self, number: int, probe: Summary) -> None:
        plan, began = self._plan, time.monotonic()
        count, attempts = plan.inputs, plan.attempts
        if plan.self_tune and self.history:
            count, attempts = tuned_budgets(self.history[-1], plan.inputs)
        entries: list[Entry] = []
        contenders = self._from_cache(count) if number == 1 else []
        if not self._bridges:
            contenders = [
                _Contender("the baseline", "", baseline_inputs(plan.grammar, count, plan.seed + number))
            ]
        for model in () if contenders else self._bridges:
            for prompt_set in plan.prompt_sets:
                entries.append(Entry(model=model, prompt_set=prompt_set))
                contenders += self._ask(entries[-1], self._task(number, entries[-1], attempts, probe), count)
        if not contenders:
            raise RunError(
                f"iteration {number} got no strategy: {entries[0].failure}\n"
                f"see `fuzzer transcript {self._store.out}`; the same command resumes"
            )
        best = max(contenders, key=lambda contender: contender.score)
        runs = best.runs + self._run([one.data for one in best.drawn[len(best.runs) :]])
        runs = self._with_leaks(best.drawn, runs)
        summary = self._summarise(best.drawn, runs)
        self._recorded |= set(summary.failures)
        iteration = Iteration(
            number=number,
            origin=best.origin,
            asked_inputs=count,
            allowed_attempts=attempts,
            entries=sorted(entries, key=lambda entry: -entry.score),
            summary=summary,
            seconds=round(time.monotonic() - began, 1),
            strategy=best.strategy,
            other_failures={bug: title for bug, title in self.failures.items() if bug not in self._recorded},
        )
        self._recorded = set(self.failures)
        self._store.save(iteration, best.drawn, runs)
        self.history.append(iteration)
        if plan.strategy_cache:
            keep_strategy(plan.strategy_cache, plan.grammar, best.strategy, summary.score)
        edges = "" if summary.edges is None else f", {summary.edges} edges"
        self._notify(
            f"iteration {number}: {summary.acceptance:.0%} of {summary.inputs} inputs accepted{edges}"
        )

    def _screen(self, origin: str, strategy: str, drawn: list[Drawn], count: int) -> _Contender:
        sample = drawn[: self._plan.screen or max(int(count * _SCREENING_SHARE), _LEAST_SCREENED)]
        runs = self._run([one.data for one in sample])
        return _Contender(origin, strategy, drawn, runs, self._summarise(sample, runs).score)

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

        def on_state(text: str) -> None:
            if not text.startswith("the model is writing"):  # its lines show that
                self._notify(f"{task.key}: {text}")

        result = self._bridges[entry.model].solve(
            task, try_candidate, on_state, lambda line: self._notify(f"  | {line}")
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

    def _task(self, number: int, entry: Entry, attempts: int, probe: Summary) -> Task:
        plan, history = self._plan, self.history
        written = [iteration for iteration in history[:-1] if iteration.strategy]
        earlier = sorted(written, key=lambda iteration: -iteration.summary.score)
        prompt = prompts.render(
            "prompt",
            __file__,
            title=plan.title,
            harness=plan.build.harness,
            grammar=plan.grammar.text,
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
            imports=ALLOWED_IMPORTS,
            mix=DEFAULT_MIX,
            max_bytes=MAX_INPUT_BYTES,
            aim=ACCEPTANCE_AIM,
            advice=plan.prompt_sets[entry.prompt_set],
            last=history[-1] if history else None,
            summary=describe(history[-1].summary if history else probe),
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
