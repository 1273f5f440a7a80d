"""Fuzzing as libFuzzer does: finds go to the first corpus folder, and the first finding ends the run."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.agents.generator.stage import Generators
from fuzzer.base.files import write_atomic
from fuzzer.bridge.settings import AgentSettings
from fuzzer.cli._libfuzzer.invocation import Interrupted, Invocation, name_of
from fuzzer.cli._libfuzzer.jobs import SLOT_VARIABLE
from fuzzer.cli._libfuzzer.reports import (
    announce,
    kind_of,
    needs_whole_replay,
    replay_to_the_end,
    report_on,
    report_on_growth,
    save_artifact,
)
from fuzzer.cli._libfuzzer.status_lines import StatusLines
from fuzzer.cli._output import notify
from fuzzer.corpus.dictionary import load_dictionary
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import Finding, NewCoverage
from fuzzer.engine.settings import Settings
from fuzzer.mutators.batch import unpack
from fuzzer.output.layout import FindingKind

if TYPE_CHECKING:
    from fuzzer.agents.agent import Agent

_LEAST_MAX_LEN, _MOST_MAX_LEN = 4096, 1 << 20
_CLOSING_S, _MOST_CLOSING_INPUTS = 2.0, 1000  # for the replay that ends a run


class _FailedError(Exception):
    """Ends the campaign at once, whatever its workers are running."""

    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class _AsLibFuzzer(Extension):
    def __init__(self, call: Invocation, seeds: list[SeedFile], status: StatusLines) -> None:
        self._call, self._seeds, self._status = call, seeds, status
        self.ignored = dict.fromkeys(("oom", "timeout", "crash"), 0)

    def start(self, campaign: Campaign) -> None:
        campaign.add_seeds(self._seeds)

    def on_progress(self, campaign: Campaign) -> None:
        self._status.update(campaign.stats.workers)
        # Under -fork, libFuzzer starts new processes all the time, so it never sees this.
        if self._call.flags.fork <= 0 and any(worker.outgrew_memory for worker in campaign.stats.workers):
            announce(self._call, report := report_on_growth(self._call), [b""])
            raise _FailedError(report.exit_code)

    def poll(self, campaign: Campaign) -> None:
        flags, status = self._call.flags, self._status
        is_late = 0 < flags.max_total_time <= status.seconds
        # As in libFuzzer, every seed runs, however long that takes.
        if status.has_started and (is_late or os.path.exists(flags.stop_file)):
            campaign.stop("the time is up")

    def on_find(self, campaign: Campaign, find: NewCoverage) -> None:
        if not find.origin.label.startswith("sync:"):
            for folder in self._call.flags.paths[:1]:
                write_atomic(Path(folder, name_of(find.data)), find.data)
            self._status.note_find(find)

    def on_finding(self, campaign: Campaign, finding: Finding) -> None:
        assert finding.kind
        self.judge(unpack(finding.sequence) or [finding.data], finding.kind)

    def judge(self, inputs: list[bytes], seen: FindingKind) -> None:
        call, flags = self._call, self._call.flags
        try:
            report = report_on(call, inputs, seen)
        except Interrupted:
            notify(f"INFO: an input that failed is in {save_artifact(call, kind_of(seen), inputs)}")
            raise
        if not report:
            notify("INFO: an input met a fault or a limit that libFuzzer would let pass; fuzzing goes on")
            return
        kind = "crash" if report.kind == "leak" else report.kind
        ignores = {"oom": flags.ignore_ooms, "timeout": flags.ignore_timeouts, "crash": flags.ignore_crashes}
        if flags.fork <= 0 or not ignores[kind]:
            announce(call, report, inputs)
            raise _FailedError(report.exit_code)
        self.ignored[kind] += 1
        notify(f"INFO: saved {save_artifact(call, report.kind, inputs)}; -fork goes on after such a failure")

    def see_exit(self, queue: list[Path], slowest_s: float) -> None:
        """libFuzzer ends by exiting, so destructors run and LeakSanitizer looks at all memory."""
        call = self._call
        if not needs_whole_replay(call):
            queue = queue[-min(int(_CLOSING_S / max(slowest_s, 1e-6)) + 1, _MOST_CLOSING_INPUTS) :]
        ending = replay_to_the_end(call, [SeedFile(str(path), 0) for path in queue])
        if ending.failed is not None:
            inputs = [path.read_bytes() for path in queue[: ending.failed + 1]]
            self.judge(inputs, FindingKind.CRASH)
        elif ending.exit_code and call.flags.fork <= 0:
            notify(ending.text, keep="\n\t")
            notify("ERROR: the harness failed as it exited, after its last input, so there is no artifact")
            raise _FailedError(ending.exit_code)
        elif ending.text and needs_whole_replay(call):
            notify(ending.text, keep="\n\t")


def _notify(text: str) -> None:
    warning = text.removeprefix("warning: ")
    notify(f"INFO: {text}" if warning == text else f"WARNING: {warning}")


def _settings(call: Invocation, seeds: list[SeedFile], first: Path, out: Path) -> Settings:
    flags, longest = call.flags, max((seed.size for seed in seeds), default=0)
    slot = os.environ.get(SLOT_VARIABLE, "0")
    return Settings(
        call.target(),
        out,
        first,
        name=Settings.name if slot == "0" else f"job{slot}",
        foreign=tuple(map(Path, flags.paths[:1] if flags.reload else ())),
        executions=max(flags.runs - len(seeds) - 1, 0) if flags.runs >= 0 else None,
        random_seed=abs(flags.seed) or 1 + secrets.randbits(31),
        may_repeat=bool(flags.seed),
        workers=max(flags.fork, 1),
        timeout_ms=call.timeout_s * 1000,
        max_input=call.max_len(min(max(longest, _LEAST_MAX_LEN), _MOST_MAX_LEN)),
        dictionaries=(flags.dict,) if flags.dict else (),
        only_ascii=bool(flags.only_ascii),
        as_libfuzzer=True,
        may_grow=bool(AgentSettings.from_environ(os.environ)),
    )


def _agent(out: Path) -> "Agent | None":
    if (settings := AgentSettings.from_environ(os.environ)) is None:
        return None
    from fuzzer.agents.agent import Agent  # slow to import
    from fuzzer.bridge.session import Bridge

    notify(f"INFO: what the agent writes, and its budget, are kept in {out}; FUZZER_OUT names another folder")
    # A crash of a harness that a model wrote could not be replayed on this one.
    return Agent(Bridge(settings, out), ("mutator", "generator"))


def _run(campaign: Campaign, extension: _AsLibFuzzer) -> list[str]:
    """Returns the warnings."""
    try:
        return campaign.run().warnings
    except Interrupted:
        # A worker may have been confirming a crash, and the output folder may be about to be removed.
        for path in campaign.output.pending_crashes() if hasattr(campaign, "output") else ():
            extension.judge([path.read_bytes()], FindingKind.CRASH)
        raise


def fuzz(call: Invocation) -> int:
    flags = call.flags
    if flags.dict:
        notify(f"Dictionary: {len(load_dictionary(flags.dict))} entries")
    seeds = call.seeds()
    status = StatusLines(flags, seeds)
    with tempfile.TemporaryDirectory(prefix="fuzzer-") as scratch, contextlib.ExitStack() as stack:
        # libFuzzer starts with the empty input.
        (first := Path(scratch, "first")).mkdir()
        (first / "empty").touch()
        has_agent = AgentSettings.from_environ(os.environ) is not None
        usual = Path("fuzzer-out", os.path.basename(call.program)) if has_agent else Path(scratch, "out")
        settings = _settings(call, seeds, first, Path(os.environ.get("FUZZER_OUT") or usual))
        notify(f"INFO: Seed: {settings.random_seed}")
        notify(f"INFO: frontier-fuzzer is the engine; inputs have up to {settings.max_input} bytes")
        agent, own = _agent(settings.out), _AsLibFuzzer(call, seeds, status)
        loops = [agent.loop(may_widen=False, owns_bridge=True)] if agent else []
        campaign = Campaign(settings, _notify, [*loops, Generators(bool(agent)), own])
        stack.callback(status.say_final_stats)
        try:
            warnings = _run(campaign, own)
            if not any(own.ignored.values()):
                slowest_s = max(worker.slowest_s for worker in campaign.stats.workers)
                own.see_exit(list(campaign.output.queue.paths), slowest_s)
        except _FailedError as failure:
            return failure.exit_code
        for warning in warnings:
            campaign.notify(f"warning: {warning}")
        if agent:
            _notify(agent.headline())
        if flags.fork > 0:
            notify(f"INFO: oom/timeout/crash: {'/'.join(map(str, own.ignored.values()))}")
        status.say_done()
    return 0
