"""From documents to an audit, in stages that each read the file of the one before."""

from collections.abc import Callable, Sequence

from fuzzer.base.errors import UsageError
from fuzzer.hardening import state
from fuzzer.hardening.loop import Settings
from fuzzer.hardening.pipeline import audit, checkers, invariants, mapping, probes
from fuzzer.hardening.pipeline.records import Job, Variant

STAGES: dict[str, Callable[[Job], None]] = {
    "invariants": invariants.run,
    "checkers": checkers.run,
    "map": mapping.run,
    "probes": probes.run,
    "audit": audit.run,
}


def _plan(job: Job, stages: Sequence[str]) -> list[str]:
    """The stages to run, checked for their inputs before any model is paid."""
    chosen = [name for name in STAGES if name in stages]
    if not chosen:
        instrumented = ["map", "probes"] if job.sources or job.build_command else []
        chosen = (
            ["audit"] if job.variant is Variant.BARE else ["invariants", "checkers", *instrumented, "audit"]
        )
    needs = {
        "invariants": (job.docs or job.variant is Variant.NO_RETRIEVAL, "--docs DIR"),
        "map": (job.sources, "--source DIR"),
        "probes": (job.build_command, "--build COMMAND"),
    }
    for name in chosen:
        given, flag = needs.get(name, (True, ""))
        if not given:
            raise UsageError(f"the stage {name} needs {flag}")
        if job.agents is None and name != "probes" and (name != "audit" or job.variant is Variant.BARE):
            raise UsageError(f"the stage {name} needs a model; add --agent NAME")
    return chosen


def prepare(job: Job, wanted: Sequence[str]) -> None:
    """Runs the stages before the audit, which trials then repeat."""
    stages = _plan(job, wanted)
    if "audit" not in stages:
        raise UsageError("only the audit is repeated or compared; add --stage audit, or drop --stage")
    for stage in stages[:-1]:
        STAGES[stage](job)


def run(job: Job, wanted: Sequence[str]) -> tuple[list[str], tuple[Settings, state.State] | None]:
    """Returns the stages that ran and, if the audit was among them, its settings and results."""
    stages = _plan(job, wanted)
    for stage in stages:
        STAGES[stage](job)
    if "audit" not in stages:
        return stages, None
    settings = audit.settings_for(job)
    return stages, (settings, state.load(settings.out / state.STATE_FILE, state.State))
