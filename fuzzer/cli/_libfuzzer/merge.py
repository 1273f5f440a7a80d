"""-merge=1: add to the first folder the few inputs of the others that have coverage which it lacks."""

import tempfile
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.cli._libfuzzer.invocation import Invocation, name_of
from fuzzer.cli._libfuzzer.reports import announce, needs_whole_replay, replay_to_the_end, report_on
from fuzzer.cli._output import notify
from fuzzer.corpus.cmin import minimize_corpus
from fuzzer.output.layout import FindingKind
from fuzzer.target.coverage import problem_with
from fuzzer.target.events import EventKind
from fuzzer.target.executor import Executor
from fuzzer.target.observers import hit_counts, uncounted_edges

_LONGEST_INPUT = 1 << 20
_SEEN = {
    EventKind.HANG: FindingKind.HANG,
    EventKind.OUT_OF_MEMORY: FindingKind.OUT_OF_MEMORY,
    EventKind.EXIT: FindingKind.EXIT,
}


def merge(call: Invocation) -> int:
    """An input that fails is reported and saved as an artifact. As in libFuzzer, that fails no merge."""
    paths, max_len = call.flags.paths, call.max_len(_LONGEST_INPUT)
    if len(paths) < 2:
        raise UsageError("-merge=1 takes the folder to add to, and then one or more to take from")
    kept, others = call.inputs_in(paths[:1]), call.inputs_in(paths[1:])
    notify(f"MERGE-OUTER: {len(kept) + len(others)} files, {len(kept)} in the initial corpus")

    def judge(executor: Executor, data: bytes) -> str:
        problem, fault, inputs = problem_with(executor, data), executor.last_fault, [data[:max_len]]
        if fault and (report := report_on(call, inputs, _SEEN.get(EventKind(fault.kind), FindingKind.CRASH))):
            announce(call, report, inputs)
            return report.kind
        return problem

    with (
        tempfile.TemporaryDirectory(prefix="fuzzer-") as scratch,
        Executor(call.target(), Path(scratch), max_len) as executor,
    ):
        executor.set_timeout(call.timeout_s * 1000)
        result = minimize_corpus(executor, others, (hit_counts, uncounted_edges), kept, judge)
        if not len(executor.graph.edges):
            raise UsageError(f"{call.argv[0]}: has no instrumented code, so no input would be kept")
    for file in result.kept:
        data = file.read(max_len)
        write_atomic(Path(paths[0], name_of(data)), data)
    left_out = {file for file, _ in result.left_out}
    passed = [file for file in (*kept, *others) if file not in left_out]
    if passed and needs_whole_replay(call) and (text := replay_to_the_end(call, passed).text):
        notify(text, keep="\n\t")
    notify(
        f"MERGE-OUTER: {len(result.kept)} new files with {result.features} new features added; "
        f"{result.edges} new coverage edges"
    )
    return 0
