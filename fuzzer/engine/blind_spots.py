"""What a worker checks for, and the signs that it cannot find what the user hopes for."""

from collections.abc import Iterator

from fuzzer.base.text import counted
from fuzzer.engine.messages import Checks
from fuzzer.engine.state import FuzzerState
from fuzzer.target import binary

# A campaign's first moments show nothing yet.
_LEAST_RUNS, _LEAST_S = 200, 1.0
_NEARLY_ALL = 0.99


def checks(state: FuzzerState, snapshot_mode: bool) -> Checks:
    server, evaluator = state.executor.server, state.evaluator
    mode = "harness" if server.is_harness else "persistent" if server.is_persistent else "fork"
    return Checks(
        "snapshot" if snapshot_mode else mode,
        tuple(binary.sanitizers([server.target.program, *state.executor.graph.paths])),
        evaluator.leaks.active
        or (mode == "fork" and bool(server.target.wants_leaks) and evaluator.leaks.possible),
        tuple(binary.sanitizers(build.target.program for build in evaluator.sanitizer_builds.builds)),
    )


def _same_path(state: FuzzerState) -> str:
    server = state.executor.server
    if not state.corpus.entries:
        return (
            "no input has reached instrumented code and been accepted; check FUZZER_ALLOWLIST and "
            "FUZZER_DENYLIST" + ", and that the harness does not always return -1" * server.is_harness
        )
    if server.is_harness:
        advice = "check that the harness passes its data on, and that fuzzer-cc built the code behind it"
    else:
        source = (
            "the file that @@ stands for" if server.target.takes_path else "standard input, or else add @@"
        )
        advice = f"check with --show-output that the target reads {server.target.input_file or source}"
    return f"every input has taken the same path; {advice}"


def outgrew_memory(state: FuzzerState) -> bool:
    return state.executor.server.outgrew_memory or state.evaluator.objectives.outgrew_memory


def warnings(state: FuzzerState, final: bool) -> Iterator[str]:
    """`final` adds the work that was left undone."""
    executor, evaluator = state.executor, state.evaluator
    runs, server = executor.executions, executor.server
    has_tried = runs >= _LEAST_RUNS and (final or state.clock.now() > _LEAST_S)
    if runs and executor.exits >= _NEARLY_ALL * runs and (has_tried or final):
        yield "every input has ended in an exit, so the code after that is not tested"
    elif (
        has_tried and evaluator.paths <= 1 and not (evaluator.objectives.has_found or evaluator.timeouts.slow)
    ):
        yield _same_path(state)
    if server.ran_program:
        yield "the target starts another program, which gives no coverage; if that is the parser, fuzz it"
    if server.wrote_input:
        yield (
            "the harness has written to its input, which is const; libFuzzer stops at that, and so does "
            "the harness when it is run with libFuzzer's flags"
        )
    if outgrew_memory(state):
        yield (
            f"the target's memory grew towards the limit of {server.target.limit_mb} MB over many inputs, so "
            "it was restarted; it keeps or leaks memory"
        )
    for path in server.modules_without_coverage() if final else ():
        yield f"{path} is instrumented, but gives no coverage; link it with fuzzer-cc"
    for path in server.replaced_files():
        yield (
            f"{path} was replaced while it ran: the old build is being fuzzed, and its crashes may not "
            "repeat on the new one; stop, and resume the campaign"
        )
    if final and (late := len(evaluator.timeouts.novel)):
        limits = evaluator.timeouts
        yield (
            f"{counted(late, 'input')} with new coverage overran the working limit of "
            f"{limits.working_limit_ms} ms, and there was no time to see if they hang; "
            f"-t {limits.hang_limit_ms} tries each in full"
        )
    if final and evaluator.leaks.unchecked:
        yield f"{counted(evaluator.leaks.unchecked, 'input')} may leak; `fuzzer triage` checks them"
