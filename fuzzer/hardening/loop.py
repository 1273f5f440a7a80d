"""The loop: generate, route, build, coverage, oracle; then reduce and confirm what failed."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.hardening import catalogue, findings, generator, report, state, toolchains
from fuzzer.hardening.build import OutOfTime
from fuzzer.hardening.cell import Cell, Inspector, Judgement, enabled, evaluate, route, with_peers
from fuzzer.hardening.coverage import summarise
from fuzzer.hardening.generator import Program
from fuzzer.hardening.matrix import Matrix
from fuzzer.hardening.reduce import Target, reduce, without_uncalled
from fuzzer.hardening.state import Finding, Note, State, Tally
from fuzzer.hardening.toolchains import BuildError, Toolchain
from fuzzer.hardening.verdicts import Outcome, Standing, Verdict

if TYPE_CHECKING:
    from fuzzer.hardening.agents import Agents

_CORPUS_SIZE = 8
_REUSE_SHARE = 0.2
_CONFIRM_S = 2.0
_UNAVAILABLE = "unavailable"
# The files on which a verdict depends.
_JUDGES = ("checkers/*.py", "runtime/*.[ch]", "build.py", "c_source.py", "objects.py", "observations.py")
_CHECKERS, _INVARIANTS = "the checkers", "the choice of invariants"


@dataclass(frozen=True)
class Settings:
    out: Path
    toolchains: tuple[Toolchain, ...]
    invariants: Mapping[str, str]  # Each one's statement, in the order of the sweep.
    sandbox: Sandbox
    reduce_s: float
    budget: int  # Programs for each invariant in one sweep.
    seed: int | None = None
    limit_s: float | None = None
    max_programs: int | None = None
    executor: Executor | None = None  # Judges cells elsewhere, `slots` at a time.
    slots: int = 1
    # The rest is for the pipeline.
    inspector: Inspector | None = None
    context: Mapping[str, str] = field(default_factory=dict)  # What the Generator is told of an invariant.
    extra_inputs: Mapping[str, str] = field(default_factory=dict)
    oracle_feedback: bool = True
    bare: bool = False


def cell_for(program: Program, toolchain: Toolchain, invariants: tuple[str, ...], sandbox: Sandbox) -> Cell:
    """The program on one toolchain, with the mechanism on and the flags that the toolchain accepts."""
    flags = program.flags
    with contextlib.suppress(BuildError):
        flags = tuple(flag for flag in flags if toolchains.accepts(toolchain, (flag,), sandbox))
    cell = Cell(program.source, toolchain, flags, invariants, with_coverage=True)
    return enabled(cell, invariants[0].partition(".")[0], sandbox, program.way)


def _open_state(settings: Settings) -> State:
    """A new state, or the stored one if nothing has changed but our own checkers, as in an upgrade."""
    package = Path(__file__).parent
    checkers = sorted(path for pattern in _JUDGES for path in package.glob(pattern))
    inputs = {
        _CHECKERS: state.sha256(b"".join(path.read_bytes() for path in checkers)),
        _INVARIANTS: state.sha256(repr(list(settings.invariants))),
        "the choice of toolchains": state.sha256(repr(sorted(map(repr, settings.toolchains)))),
        **settings.extra_inputs,
    }
    compilers = {}
    for toolchain in settings.toolchains:
        try:
            identity = toolchains.identify(toolchain, settings.sandbox)
        except BuildError:
            compilers[toolchain.name] = _UNAVAILABLE
        else:
            compilers[toolchain.name] = str(identity)
            inputs[f"the compiler {toolchain.name}"] = toolchains.fingerprint(toolchain, settings.sandbox)
    path = settings.out / state.STATE_FILE
    if not path.exists():
        seed = Random().randrange(1 << 32) if settings.seed is None else settings.seed
        return State(inputs=inputs, seed=seed, compilers=compilers)
    stored = state.load(path, State)
    first_released = (_INVARIANTS, state.sha256(repr(catalogue.as_first_released(settings.invariants))))
    # A compiler that was missing before may have been installed since.
    changed = [
        name
        for name, digest in stored.inputs.items()
        if name != _CHECKERS and inputs.get(name) != digest and (name, digest) != first_released
    ]
    if settings.seed not in (None, stored.seed):
        changed.append("the seed")
    if changed:
        raise UsageError(f"{settings.out}: cannot resume, {changed[0]} changed; choose a new folder with -o")
    return stored.model_copy(update={"inputs": inputs, "compilers": compilers})


class Loop:
    def __init__(self, settings: Settings, agents: "Agents | None", notify: Notify) -> None:
        self.settings, self.agents, self.notify = settings, agents, notify
        self._started = time.monotonic()
        self._deadline = self._started + (math.inf if settings.limit_s is None else settings.limit_s)
        self.state = _open_state(settings)
        self._earlier_s = self.state.seconds
        self._matrix = Matrix(settings.sandbox, notify, settings.executor, settings.slots)
        # Called after each turn of the Feedback agent, with the program and what came of it.
        self.after_feedback: Callable[[str, Program, Mapping[str, Judgement]], None] | None = None

    def run(self) -> State:
        settings, current = self.settings, self.state
        names = list(settings.invariants)
        last_program = math.inf if settings.max_programs is None else current.programs + settings.max_programs
        unbounded = settings.limit_s is None and settings.max_programs is None
        last_sweep = current.sweeps + 1 if unbounded else math.inf
        idle = 0
        try:
            with self._agents_stop_at_deadline():
                self._review()
                self._settle()
                while current.programs < last_program and current.sweeps < last_sweep and idle < len(names):
                    if self._left_s() <= 0:
                        break
                    built = self._step(names[current.cursor])
                    if built is None:
                        break
                    idle = 0 if built else idle + 1
                    current.cursor, current.spent = self._advanced(current.cursor, current.spent, built)
                    current.sweeps += current.cursor == current.spent == 0
                    self._save()
                    self._settle()
                    if not all(finding.settled for finding in current.findings):
                        break
        except OutOfTime:
            pass
        finally:
            self._save()
            report.write(settings.out, current, settings.invariants)
        return current

    def _step(self, aim: str) -> bool | None:
        """One program through every toolchain. False if none could build for this aim; None to stop."""
        program, usable = self._built_in(aim, self.state.programs)
        if usable:
            chosen = self._generate(aim, program, usable[0])
            if chosen is None:
                return None
            program = chosen
        cells = self._cells(aim, program, usable)
        judged = self._matrix.judge(cells, self._likely_next(bool(usable)), self._deadline)
        new_features = self._record(aim, program, cells, judged)
        self.state.programs += bool(usable)
        if usable and self.agents and not self.settings.bare:
            self._feedback(aim, program, judged, new_features)
        return bool(usable)

    def _built_in(self, aim: str, number: int) -> tuple[Program, list[Toolchain]]:
        """The generator's program of that number, and the toolchains that can build it for this aim."""
        program = generator.generate(Random(f"{self.state.seed}/{number}/{aim}"), aim)
        return program, [chain for chain in self.settings.toolchains if self._offers(chain, aim, program)]

    def _cells(self, aim: str, program: Program, usable: list[Toolchain]) -> dict[str, Cell]:
        related = self._related(aim)
        cells = {chain.name: self._cell(program, chain, related) for chain in self.settings.toolchains}
        for name, cell in cells.items():
            if cell.toolchain not in usable and self.state.compilers[name] != _UNAVAILABLE:
                cells[name] = replace(cell, invariants=(aim,))  # Only to record why not.
        return cells

    def _advanced(self, cursor: int, spent: int, built: bool) -> tuple[int, int]:
        """The sweep's place after one more program."""
        if built and spent + 1 < self.settings.budget:
            return cursor, spent + 1
        return (cursor + 1) % len(self.settings.invariants), 0

    def _likely_next(self, built: bool) -> Iterator[Cell]:
        """The cells of the programs after this one, unless the corpus changes or an agent writes them."""
        if self.agents and not self.agents.exhausted:
            return
        names = list(self.settings.invariants)
        number, cursor, spent = self.state.programs, self.state.cursor, self.state.spent
        for _ in range(2 * self.settings.slots):
            number += built
            cursor, spent = self._advanced(cursor, spent, built)
            program, usable = self._built_in(names[cursor], number)
            built = bool(usable)
            if built:
                program = self._perhaps_reused(names[cursor], number, program)
            yield from self._cells(names[cursor], program, usable).values()

    def _related(self, aim: str) -> tuple[str, ...]:
        """The aim, then the others of its mechanism: one build can answer for them all."""
        mechanism = aim.partition(".")[0] + "."
        return (
            aim,
            *(name for name in self.settings.invariants if name.startswith(mechanism) and name != aim),
        )

    def _cell(self, program: Program, toolchain: Toolchain, invariants: tuple[str, ...]) -> Cell:
        cell = cell_for(program, toolchain, invariants, self.settings.sandbox)
        cell = with_peers(cell, self.settings.toolchains, self.settings.sandbox)
        return replace(cell, inspector=self.settings.inspector)

    def _offers(self, toolchain: Toolchain, aim: str, program: Program) -> bool:
        try:
            isa = toolchains.identify(toolchain, self.settings.sandbox).isa
        except BuildError:
            return False
        return not route(self._cell(program, toolchain, (aim,)), isa)

    def _generate(self, aim: str, built_in: Program, toolchain: Toolchain) -> Program | None:
        if self.agents and not self.agents.exhausted:
            if written := self._ask_generator(self.agents, aim, toolchain):
                return written
            self.notify(f"{aim}: no program from the agent ({self.agents.failure})")
        if self.settings.bare:
            return None  # A built-in program would be credited to the agent.
        return self._perhaps_reused(aim, self.state.programs, built_in)

    def _perhaps_reused(self, aim: str, number: int, built_in: Program) -> Program:
        rng = Random(f"{self.state.seed}/{number}/reuse")
        if (corpus := self.state.corpus.get(aim)) and rng.random() < _REUSE_SHARE:
            return replace(rng.choice(corpus), flags=built_in.flags, way=built_in.way)
        return built_in

    def _ask_generator(self, agents: "Agents", aim: str, toolchain: Toolchain) -> Program | None:
        def build_error(program: Program) -> str:
            cell = replace(self._cell(program, toolchain, (aim,)), invariants=(), with_coverage=False)
            return evaluate(cell, self.settings.sandbox).build_error

        guidance = self.state.guidance.get(aim)
        return agents.generate(
            f"{aim}-{self.state.programs}",
            build_error,
            mechanism=aim.partition(".")[0],
            statement="" if self.settings.bare else self.settings.invariants[aim],
            compilers=self.state.compilers,
            context=self.settings.context.get(aim, ""),
            guidance=guidance.text if guidance else "",
        )

    def _record(
        self, aim: str, program: Program, cells: Mapping[str, Cell], judged: Mapping[str, Judgement]
    ) -> set[str]:
        """Enters the verdicts and coverage of one program, and returns the features that are new."""
        current, new_features = self.state, set[str]()
        for name, judgement in judged.items():
            known = current.features.setdefault(name, set())
            new_features |= judgement.features - known
            known |= judgement.features
            for invariant, verdict in judgement.verdicts.items():
                tally = current.matrix.setdefault(invariant, {}).setdefault(name, Tally())
                tally.counts[verdict.label] = tally.counts.get(verdict.label, 0) + 1
                tally.examples.setdefault(verdict.label, verdict.evidence)
                key = (invariant, name, verdict.label)
                seen = any(
                    (f.invariant, f.toolchain, f.standing) == key
                    for f in current.findings
                    if f.confirmed or not f.settled
                )
                if verdict.outcome is Outcome.FAIL and not seen:
                    current.findings = [
                        f for f in current.findings if (f.invariant, f.toolchain, f.standing) != key
                    ]
                    current.findings.append(
                        Finding(
                            invariant=invariant,
                            toolchain=name,
                            compiler=current.compilers[name],
                            standing=verdict.label,
                            flags=cells[name].flags,
                            source=program.source,
                            evidence=verdict.evidence,
                            origin=program.origin,
                            program=current.programs + 1,
                        )
                    )
        if new_features:
            current.corpus[aim] = [*current.corpus.get(aim, []), program][-_CORPUS_SIZE:]
        return new_features

    def _feedback(self, aim: str, program: Program, judged: Mapping[str, Judgement], new: set[str]) -> None:
        if not self.agents or self.agents.exhausted:
            return
        shown = judged if self.settings.oracle_feedback else {}
        advice = self.agents.advise(
            f"{aim}-{self.state.programs}",
            statement=self.settings.invariants[aim],
            program=program,
            verdicts={name: judgement.verdicts[aim] for name, judgement in shown.items()},
            coverage=summarise(new),
            reached=summarise([f for j in judged.values() for f in j.features if f.startswith("probe ")]),
            context=self.settings.context.get(aim, ""),
        )
        if advice is not None:
            self.state.guidance[aim] = Note(revision=self.state.revision, text=advice)
        if self.after_feedback:
            self.after_feedback(aim, program, judged)

    def _settle(self) -> None:
        """Reduces and confirms the findings that wait."""
        for finding in self.state.findings:
            if not finding.settled:
                self._confirm(finding)
                self._save()

    def _review(self) -> None:
        """Judges again what other checkers confirmed, however long it takes: a false alarm must not stay."""
        stale = [
            finding
            for finding in self.state.findings
            if finding.confirmed and finding.judged_by != self.state.inputs[_CHECKERS]
        ]
        if stale:
            self.notify("the checkers changed since this folder was written; judging its findings again")
        for finding in stale:
            cell = self._cell_of(finding)
            verdict = evaluate(cell, self.settings.sandbox).verdicts[finding.invariant]
            if verdict.outcome is Outcome.ERROR:
                self.notify(f"{finding.folder}: kept as it was, since {verdict.evidence}")
            elif verdict.label == finding.standing:
                self._write(finding, cell, verdict)
            else:
                findings.withdraw(self.settings.out, finding)
                self.notify(f"{finding.folder}: withdrawn, since its verdict is now '{verdict.label}'")
            self._save()

    def _cell_of(self, finding: Finding) -> Cell:
        settings = self.settings
        toolchain = next(chain for chain in settings.toolchains if chain.name == finding.toolchain)
        cell = Cell(
            finding.source, toolchain, finding.flags, (finding.invariant,), inspector=settings.inspector
        )
        return with_peers(cell, settings.toolchains, settings.sandbox)

    def _write(self, finding: Finding, cell: Cell, verdict: Verdict) -> bool:
        """Enters the last verdict on a finding, and writes its folder. Returns whether that got a test."""
        original, witness = finding.source, verdict.witness if finding.confirmed else None
        if finding.confirmed:
            finding.source, finding.flags, finding.evidence = cell.source, cell.flags, verdict.evidence
            finding.function = witness.function if witness else ""
        finding.folder = findings.folder_name(finding)
        folder = self.settings.out / finding.folder
        has_test = findings.write(folder, finding, original, witness, cell.toolchain, self.settings.sandbox)
        finding.judged_by = self.state.inputs[_CHECKERS]
        return has_test

    def _confirm(self, finding: Finding) -> None:
        sandbox, cell = self.settings.sandbox, self._cell_of(finding)
        tools: tuple[str, ...] = ()
        is_defect = finding.standing == Standing.DEFECT.value
        if is_defect:
            self.notify(
                f"{finding.invariant} fails on {finding.toolchain}, at program {finding.program}; reducing"
            )
            limit_s = min(self.settings.reduce_s, self._left_s() - _CONFIRM_S)
            reduction = reduce(cell, finding.standing, sandbox, limit_s)
            cell, tools = reduction.cell, reduction.tools
        if is_defect and self.agents and not self.agents.exhausted and not self.settings.bare:
            target, reduced = Target(cell, finding.standing, sandbox), cell
            shown = finding.model_copy(update={"source": cell.source, "flags": cell.flags})
            if answer := self.agents.minimize(
                shown, lambda text: target.holds(replace(reduced, source=text))
            ):
                tools += ("a model",) if answer[0] != cell.source else ()
                cell, finding.advice = without_uncalled(target, replace(cell, source=answer[0])), answer[1]
        # A finding is worth a moment past the deadline.
        verdict = evaluate(cell, sandbox, max(self._left_s(), _CONFIRM_S)).verdicts[finding.invariant]
        finding.confirmed = verdict.label == finding.standing
        # A reduction that the deadline cut short goes on when the run is resumed.
        finding.settled = not (is_defect and finding.confirmed and self._left_s() < 2 * _CONFIRM_S)
        if finding.confirmed:
            finding.reduced_by = tuple(dict.fromkeys(finding.reduced_by + tools))
        has_test = self._write(finding, cell, verdict)
        if is_defect:
            folder = self.settings.out / finding.folder
            self.notify(f"wrote {folder}/reproducer.c" + ("" if has_test else findings.NO_TEST))

    @contextlib.contextmanager
    def _agents_stop_at_deadline(self) -> Iterator[None]:
        timer = None
        if self.agents and self.settings.limit_s is not None:
            timer = threading.Timer(min(self._left_s(), threading.TIMEOUT_MAX), self.agents.bridge.close)
            timer.start()
        try:
            yield
        finally:
            if timer:
                timer.cancel()

    def _left_s(self) -> float:
        return self._deadline - time.monotonic()

    def _save(self) -> None:
        self.state.revision += 1
        self.state.seconds = round(self._earlier_s + time.monotonic() - self._started, 1)
        state.save(self.settings.out / state.STATE_FILE, self.state)
