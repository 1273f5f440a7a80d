"""Stage 2: a model writes the checkers that are missing; those that prove themselves are frozen."""

from dataclasses import replace
from functools import partial
from random import Random

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.files import write_atomic
from fuzzer.bridge.task import Candidate
from fuzzer.hardening import catalogue, generator, state, toolchains
from fuzzer.hardening.agents import Rejected, text_of
from fuzzer.hardening.cell import Cell, enabled, evaluate
from fuzzer.hardening.pipeline import records
from fuzzer.hardening.pipeline.records import Checkers, Drawn, Example, Frozen, Invariants, Job
from fuzzer.hardening.pipeline.written import WrittenCheckers
from fuzzer.hardening.toolchains import BuildError, Toolchain
from fuzzer.hardening.verdicts import Outcome, Verdict

_OTHER_PROGRAMS = 2


def toolchain_for(job: Job, invariant: Drawn) -> Toolchain | None:
    """The first that works and has one of the invariant's ISAs."""
    for toolchain in job.settings.toolchains:
        try:
            isa = toolchains.identify(toolchain, job.settings.sandbox).isa
        except BuildError as problem:
            job.notify(str(problem))
        else:
            if isa in (invariant.isas or [isa]):
                return toolchain
    return None


def validate(job: Job, frozen: Frozen, code: str, toolchain: Toolchain) -> None:
    """Raises Rejected unless the checker tells its two examples apart, and copes with other programs."""
    name, sandbox = frozen.invariant.id, job.settings.sandbox

    def judge(example: Example) -> Verdict:
        inspector = WrittenCheckers({name: code}, hidden_flags=len(example.hidden_flags))
        cell = Cell(example.source, toolchain, ("-O2",), (name,), inspector=inspector)
        cell = enabled(cell, name.partition(".")[0], sandbox)
        return evaluate(replace(cell, flags=(*cell.flags, *example.hidden_flags)), sandbox).verdicts[name]

    assert frozen.holds and frozen.broken
    for file, example, wanted in (
        ("holds.c", frozen.holds, Outcome.PASS),
        ("broken.c", frozen.broken, Outcome.FAIL),
    ):
        if (verdict := judge(example)).outcome is not wanted:
            raise Rejected(
                f"On {file} the verdict is {verdict.outcome.value}, not {wanted.value}: {verdict.evidence}"
            )
    for number in range(_OTHER_PROGRAMS):
        source = generator.generate(Random(number), name).source
        if (verdict := judge(Example(source=source))).outcome is Outcome.ERROR:
            raise Rejected(f"On this program, {verdict.evidence}\n\n{source}")


def _read(job: Job, invariant: Drawn, toolchain: Toolchain, candidate: Candidate) -> tuple[Frozen, str]:
    code = text_of(candidate, "checker.py")
    hidden = tuple(text_of(candidate, "broken.flags").split()) if "broken.flags" in candidate else ()
    frozen = Frozen(
        invariant=invariant,
        sha256=state.sha256(code),
        holds=Example(source=text_of(candidate, "holds.c")),
        broken=Example(source=text_of(candidate, "broken.c"), hidden_flags=hidden),
    )
    validate(job, frozen, code, toolchain)
    return frozen, code


def frozen_code(job: Job, frozen: Frozen) -> str:
    path = job.out / "checkers" / f"{frozen.invariant.id}.py"
    if not path.is_file() or state.sha256(path.read_bytes()) != frozen.sha256:
        raise UsageError(f"{path}: changed since it was frozen; restore it, or redo --stage checkers")
    return path.read_bytes().decode()


def run(job: Job) -> None:
    drawn, made_from = records.read(job, Invariants)
    if records.is_current(job, Checkers, made_from):
        return
    kept = []
    for invariant in drawn.invariants:
        if invariant.id in catalogue.INVARIANTS:
            kept.append(Frozen(invariant=invariant))
        elif (toolchain := toolchain_for(job, invariant)) is None:
            job.notify(f"{invariant.id}: left out, since no toolchain can validate a checker for it")
        elif answer := job.model.ask(
            "checker",
            invariant.id,
            ("checker.py", "holds.c", "broken.c", "broken.flags"),
            partial(_read, job, invariant, toolchain),
            invariant=invariant,
            identity=toolchains.identify(toolchain, job.settings.sandbox),
            previous=None,
        ):
            kept.append(answer[0])
            (job.out / "checkers").mkdir(exist_ok=True)
            write_atomic(job.out / "checkers" / f"{invariant.id}.py", answer[1])
        else:
            job.skip(invariant.id)
    if not kept:
        raise RunError(f"no checker passed validation; see {job.out / 'conversation_logs'}")
    records.write(job, Checkers(made_from=made_from, checkers=kept))
