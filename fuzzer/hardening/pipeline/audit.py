"""Stage 5: the loop, with probe hits and gcov as feedback. Only frozen checkers admit findings."""

from collections.abc import Mapping
from dataclasses import replace

from fuzzer.base.files import write_atomic
from fuzzer.bridge.task import Candidate
from fuzzer.hardening import catalogue, toolchains, trials
from fuzzer.hardening.agents import text_of
from fuzzer.hardening.cell import Judgement, evaluate
from fuzzer.hardening.generator import Program
from fuzzer.hardening.loop import Loop, Settings, cell_for
from fuzzer.hardening.pipeline import checkers, records
from fuzzer.hardening.pipeline.records import Checkers, Frozen, Job, Probes, Variant
from fuzzer.hardening.pipeline.written import WrittenCheckers
from fuzzer.hardening.state import Note
from fuzzer.hardening.verdicts import Outcome


def _frozen(job: Job) -> tuple[dict[str, Frozen], str]:
    if job.variant is Variant.BARE and not (job.out / Checkers.file).exists():
        return {}, ""
    stored, digest = records.read(job, Checkers)
    return {checker.invariant.id: checker for checker in stored.checkers}, digest


def settings_for(job: Job) -> Settings:
    frozen, digest = _frozen(job)
    codes = {name: checkers.frozen_code(job, entry) for name, entry in frozen.items() if entry.sha256}
    statements = {
        name: entry.invariant.statement if entry.sha256 else catalogue.select([name])[0].statement
        for name, entry in frozen.items()
    }
    context = {
        name: f"From {e.invariant.cited}: {e.invariant.quote}\n"
        for name, e in frozen.items()
        if e.invariant.quote
    }
    if (job.out / Probes.file).exists():
        for name, functions in records.read(job, Probes)[0].names.items():
            context[name] = (
                context.get(name, "") + f"Probed functions of the compiler: {', '.join(functions)}\n"
            )
    bare = job.variant is Variant.BARE
    settings = replace(
        job.settings,
        out=job.out / (f"audit-{job.variant.value}" + (f"-{job.trial}" if job.trial else "")),
        invariants=statements or job.settings.invariants,
        inspector=WrittenCheckers(codes, {name: frozen[name].invariant.isas for name in codes}),
        context={} if bare else context,
        extra_inputs={"the frozen checkers": digest},
        oracle_feedback=job.variant is not Variant.NO_ORACLE,
        bare=bare,
    )
    return trials.remaining(settings) if job.trial else settings


class _Evolution:
    """Lets the model widen a written checker that could not judge a program. Its failures are only leads."""

    def __init__(self, job: Job, loop: Loop) -> None:
        self._job, self._loop, self._frozen = job, loop, _frozen(job)[0]
        self._folder = loop.settings.out / "evolved"

    def __call__(self, aim: str, program: Program, judged: Mapping[str, Judgement]) -> None:
        job, frozen, current = self._job, self._frozen[aim], self._loop.state
        toolchain = checkers.toolchain_for(job, frozen.invariant)
        if not frozen.sha256 or toolchain is None or judged[toolchain.name].build_error:
            return
        verdict = judged[toolchain.name].verdicts[aim]
        if verdict.outcome in (Outcome.PASS, Outcome.FAIL):
            return
        sandbox, path = job.settings.sandbox, self._folder / f"{aim}.py"
        code = path.read_text() if path.exists() else checkers.frozen_code(job, frozen)

        def read(candidate: Candidate) -> str:
            evolved = text_of(candidate, "checker.py")
            checkers.validate(job, frozen, evolved, toolchain)
            return evolved

        previous = {"code": code, "source": program.source, "verdict": verdict}
        identity = toolchains.identify(toolchain, sandbox)
        key = f"{aim}-evolved-{current.programs}"
        values = {"invariant": frozen.invariant, "identity": identity, "previous": previous}
        if (evolved := job.model.ask("checker", key, ("checker.py",), read, **values)) is None:
            return
        self._folder.mkdir(exist_ok=True)
        write_atomic(path, evolved)
        cell = cell_for(program, toolchain, (aim,), sandbox)
        cell = replace(cell, with_coverage=False, inspector=WrittenCheckers({aim: evolved}))
        if (lead := evaluate(cell, sandbox).verdicts[aim]).outcome is Outcome.FAIL:
            write_atomic(self._folder / f"{aim}-lead-{current.programs}.c", program.source)
            earlier = current.guidance[aim].text if aim in current.guidance else ""
            text = f"{earlier}\nAn evolved checker suspects the last program: {lead.evidence}"
            current.guidance[aim] = Note(revision=current.revision, text=text)


def run(job: Job) -> None:
    settings = settings_for(job)
    settings.out.mkdir(exist_ok=True)
    loop = Loop(settings, job.agents, job.notify)
    if job.agents and settings.oracle_feedback and not settings.bare:
        loop.after_feedback = _Evolution(job, loop)
    loop.run()
