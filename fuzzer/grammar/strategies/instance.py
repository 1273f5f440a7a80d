"""OUT/loop: inputs and findings laid out as a campaign's, for `fuzzer triage` and `fuzzer report`."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from fuzzer.engine.campaign.writer import InputDirectory
from fuzzer.findings.build import Build
from fuzzer.findings.history import History, write_history
from fuzzer.grammar.strategies.harness import measure_reach
from fuzzer.grammar.strategies.store import Iteration
from fuzzer.grammar.strategies.strategy_runner import MAX_INPUT_BYTES
from fuzzer.output.afl_setup import write_command_line
from fuzzer.output.afl_stats import write_stats
from fuzzer.output.layout import FindingKind, Setup, is_ours, read_setup

_NAME = "loop"
_FINDINGS = {FindingKind.CRASH: "crashes/*/", FindingKind.HANG: "hangs/", FindingKind.LEAK: "leaks/*/"}


def _copy(out: Path, pattern: str, folder: InputDirectory) -> list[Path]:
    """Returns the copies that are new."""
    files = sorted(out.glob(f"{pattern}[!.]*"))
    return [copy for file in files if (copy := folder.save(file.read_bytes(), f"orig:{file.name}"))]


def other_target(out: Path, build: Build) -> str:
    """The command that the instance last ran, if that was not this build's."""
    earlier = read_setup(out / _NAME).target.argv if is_ours(out / _NAME) else build.target.argv
    return "" if list(earlier) == list(build.target.argv) else shlex.join(earlier)


def write_instance(out: Path, build: Build, history: Sequence[Iteration], failures: Iterable[str]) -> None:
    """Adds what the instance lacks, so it also completes one that was interrupted or never written."""
    instance = out / _NAME
    (scratch := instance / ".scratch").mkdir(parents=True, exist_ok=True)
    setup = Setup(build.target, build.harness, build.timeout_ms, MAX_INPUT_BYTES, {}, (), ())
    setup.write(instance)
    _copy(out, "inputs/", queue := InputDirectory(instance / "queue"))
    for kind, pattern in _FINDINGS.items():
        for finding in _copy(out, pattern, InputDirectory(instance / kind.value)):
            write_history(finding, History.of_setup(setup).shown_by(build.target))
    scratch.rmdir()

    summaries = [iteration.summary for iteration in history]
    stats = {
        "afl_banner": Path(build.target.argv[0]).name,
        "run_time": round(sum(iteration.seconds for iteration in history)),
        "execs_done": sum(summary.inputs for summary in summaries),
        "corpus_count": len(queue.paths),
        "bugs": len({*failures, *(key for summary in summaries for key in summary.leaks)}),
    }
    if build.harness:
        reach = measure_reach(build, [path.read_bytes() for path in queue.paths])
        stats |= {"edges_found": reach.edges, "total_edges": reach.total_edges}
    write_stats(instance, stats)
    write_command_line(instance)  # last, so that no half-written folder passes for an instance
