"""Check that a compiler's hardening protects the code it emits."""

import argparse
import contextlib
import dataclasses
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.extras import require
from fuzzer.base.text import printable
from fuzzer.cli import _hardening_defects as defects
from fuzzer.cli._agent import add_agent_arguments, agent_settings
from fuzzer.cli._cluster import add_cluster_arguments, shards_from
from fuzzer.cli._findings import check_destinations
from fuzzer.cli._flags import (
    add_subcommand,
    existing_folder,
    existing_path,
    flag_adder,
    from_flags,
    sandbox_from,
    seconds,
    whole_number,
)
from fuzzer.cli._hardening import add_toolchain_arguments
from fuzzer.cli._output import notify_lines, print_json

if TYPE_CHECKING:
    from fuzzer.hardening.agents import Agents
    from fuzzer.hardening.loop import Settings
    from fuzzer.hardening.pipeline.records import Job
    from fuzzer.hardening.state import State
    from fuzzer.hardening.trials import Runner


def _add_loop_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("-o OUT", "the output folder; an old one is resumed", Path, dest="out", required=True)
    add("-V SECONDS", "sweep until this much time has passed", seconds, dest="limit_s")
    add("-E N", "sweep until N more programs are tested", whole_number(1), dest="max_programs")
    add("-s SEED", "seed of the built-in generator", whole_number(-(2**63)), dest="seed")
    add("--budget N", "programs for each invariant in a sweep", whole_number(1), default=4)
    add("--reduce-seconds S", "time to reduce one defect", seconds, dest="reduce_s", default=60)
    add("--repeat N", "make N trials with successive seeds, and compare them", whole_number(1))
    add_agent_arguments(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="{run,check,list,pipeline}")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = add_subcommand(commands, name, summary)
        flag_adder(sub)(
            "--mechanism NAME...",
            "canary, ibt, fortify, cfi, shadow-stack, bti, pac, differential or an invariant (default: all)",
        )
        if name != "list":
            add_toolchain_arguments(sub)
            sub.add_argument("--fail-on-finding", action="store_true", help="exit 1 if there is a defect")
            defects.add_arguments(sub)
        return sub

    sweep = command("run", "Generate programs, and check each on every toolchain.")
    _add_loop_arguments(sweep)
    add_cluster_arguments(sweep, has_target=False, has_workers=False)

    check = command("check", "Check one C file on every toolchain.")
    check.add_argument("file", type=Path, metavar="FILE.c")
    check.add_argument("--flags", default="", help="more compiler flags, written as --flags='-O1 -fPIC'")
    flag_adder(check)("-I DIR...", "a folder of headers", existing_folder, dest="includes")
    check.add_argument("--no-sandbox", action="store_true", help="compile and run unconfined")

    command("list", "List the invariants.")

    pipeline = command("pipeline", "Go from documents to an audit of a compiler, with a model.")
    add = flag_adder(pipeline)
    stages = ("invariants", "checkers", "map", "probes", "audit")
    add("--stage STAGE...", "run only this stage", choices=stages)
    variants = ("full", "no-retrieval", "no-oracle", "bare")
    add(
        "--variant VARIANT...",
        "what the agents are given; several are compared (default: full)",
        choices=variants,
    )
    add("--docs DIR", "documents to draw invariants from", existing_path)
    add("--source PATH...", "the compiler's source", existing_path)
    add("--build COMMAND", "a shell command that rebuilds the compiler from --source")
    _add_loop_arguments(pipeline)


def _show(text: str) -> None:
    print(printable(text, keep="\n\t"))


def _list(args: argparse.Namespace) -> int:
    from fuzzer.hardening import catalogue

    invariants = catalogue.select(args.mechanism)
    if args.json:
        print_json([catalogue.describe(invariant) for invariant in invariants])
        return 0
    for invariant in invariants:
        print(f"{invariant.id} ({invariant.method.value}; {', '.join(invariant.isas) or 'any ISA'})")
        print(f"    {invariant.statement}")
    return 0


def _exit_code(args: argparse.Namespace, matrix: Mapping[str, Mapping[str, str]]) -> int:
    labels = {label for row in matrix.values() for label in row.values()}
    if "error" in labels and labels <= {"error", "not applicable", "not run"}:
        raise RunError("nothing could be checked; mend the errors above")
    return int(args.fail_on_finding and "defect" in labels)


def _check(args: argparse.Namespace) -> int:
    from fuzzer.hardening import catalogue, check, report, toolchains
    from fuzzer.hardening.verdicts import Outcome

    try:
        flags = shlex.split(args.flags)
    except ValueError as problem:
        raise UsageError(f"--flags: {problem}; quote them as in a shell") from None
    source, invariants = check.read_source(args.file), catalogue.select(args.mechanism)
    chains = toolchains.select(args.cc, args.toolchains)
    sandbox = sandbox_from(args)
    sandbox.check()
    folders = check.header_folders(args.file, source, args.includes)
    verdicts = check.check(source, chains, invariants, flags, sandbox, folders)
    labels = {
        name: {chain: verdict.label for chain, (_, verdict) in row.items()} for name, row in verdicts.items()
    }
    defects.deliver_checked(args, verdicts, sandbox)
    if args.json:
        print_json(check.to_json(verdicts))
        return _exit_code(args, labels)
    _show(report.table(labels))
    errors = set()
    for name, row in verdicts.items():
        for chain, (_, verdict) in row.items():
            if verdict.outcome is Outcome.FAIL:
                _show(f"\n{name} on {chain}: {verdict.label}\n{textwrap.indent(verdict.evidence, '  ')}")
            elif verdict.outcome is Outcome.ERROR and verdict.evidence not in errors:
                errors.add(verdict.evidence)
                _show(f"\nerror: {verdict.evidence.replace('program.c', args.file.name)}")
    return _exit_code(args, labels)


def _settings(args: argparse.Namespace) -> "Settings":
    from fuzzer.hardening import catalogue, toolchains
    from fuzzer.hardening.loop import Settings

    settings = from_flags(
        Settings,
        args,
        toolchains=toolchains.select(args.cc, args.toolchains),
        invariants={invariant.id: invariant.statement for invariant in catalogue.select(args.mechanism)},
        sandbox=sandbox_from(args),
    )
    settings.sandbox.check()
    return settings


@contextlib.contextmanager
def _agents(args: argparse.Namespace) -> Iterator["Agents | None"]:
    """The agents, if one is selected. Their budget is that of the whole output folder."""
    chosen = agent_settings(args)
    if chosen is None:
        yield None
        return
    from fuzzer.bridge.session import Bridge
    from fuzzer.hardening.agents import Agents

    with Bridge(chosen, args.out) as bridge:
        bridge.check()
        yield Agents(bridge)
        notify_lines(f"agent: {bridge.spent}")


def _summarise(args: argparse.Namespace, settings: "Settings", state: "State") -> int:
    from fuzzer.hardening import report

    labels = report.labels(state, settings.invariants)
    bugs = defects.deliver(args, [(settings.out, state)])
    if args.json:
        print_json(report.summary(state, settings.invariants) | {"bugs": bugs})
        return _exit_code(args, labels)
    _show(report.table(labels))
    for error in report.errors(state):
        _show(f"\nerror: {error}")
    for finding in state.defects():
        claim = textwrap.fill(
            finding.evidence.partition("\n")[0], 100, initial_indent="  ", subsequent_indent="  "
        )
        _show(f"\nDEFECT {finding.invariant} on {finding.toolchain}\n{claim}")
        _show(f"  {settings.out / finding.folder}/")
    totals = f"programs: {state.programs}; confirmed defects: {len(state.defects())}"
    _show(f"\n{totals}; report: {settings.out / report.REPORT_FILE}")
    return _exit_code(args, labels)


def _compare(
    args: argparse.Namespace, settings: "Settings", variants: Sequence[str], runner: "Runner"
) -> int:
    from fuzzer.hardening import report, state, trials

    results = trials.run(settings, variants, args.repeat or 1, runner, notify_lines)
    folders = [settings.out / trial.folder for done in results.values() for trial in done]
    states = [(folder, state.load(folder / state.STATE_FILE, state.State)) for folder in folders]
    bugs = defects.deliver(args, states)
    errors = list(dict.fromkeys(error for _, one in states for error in report.errors(one)))
    if args.json:
        print_json({"variants": trials.as_json(results), "bugs": bugs, "errors": errors})
    else:
        _show("\n\n".join([trials.table(results), *(f"error: {error}" for error in errors)]))
    labels = {
        f"{folder} {name}": row
        for folder, one in states
        for name, row in report.labels(one, dict.fromkeys(one.matrix, "")).items()
    }
    return _exit_code(args, labels)


def _check_trial(agents: "Agents | None", folder: Path) -> None:
    """The built-in generator stands in for a model that cannot be asked, which would spoil a comparison."""
    if agents and agents.broke_down:
        raise RunError(
            f"{folder}: the agent dropped out ({agents.failure}); "
            f"mend that, remove this trial's folder, and run the same command again"
        )


def _run(args: argparse.Namespace) -> int:
    from fuzzer.hardening import trials
    from fuzzer.hardening.loop import Loop
    from fuzzer.hardening.state import locked

    def trial(_variant: str, number: int, seeded: "Settings") -> Path:
        folder = seeded.out / f"trial-{number}"
        folder.mkdir(exist_ok=True)
        with _agents(args) as agents:
            Loop(trials.remaining(dataclasses.replace(seeded, out=folder)), agents, notify_lines).run()
        _check_trial(agents, folder)
        return folder

    settings = _settings(args)
    with shards_from(args) as shards, locked(args.out):
        if shards:
            settings = dataclasses.replace(settings, executor=shards, slots=shards.slots)
        if args.repeat:
            return _compare(args, settings, ["run"], trial)
        with _agents(args) as agents:
            state = Loop(settings, agents, notify_lines).run()
    return _summarise(args, settings, state)


def _job(args: argparse.Namespace, settings: "Settings", variant: str, agents: "Agents | None") -> "Job":
    from fuzzer.hardening.pipeline.records import Job, Variant

    mechanisms = tuple(dict.fromkeys(name.partition(".")[0] for name in settings.invariants))
    inputs = (args.docs, tuple(args.source), args.build)
    return Job(settings, mechanisms, Variant(variant), agents, notify_lines, *inputs)


def _compare_variants(args: argparse.Namespace, settings: "Settings", variants: Sequence[str]) -> int:
    from fuzzer.hardening import pipeline
    from fuzzer.hardening.pipeline import audit

    def job(variant: str, settings: "Settings", agents: "Agents | None") -> "Job":
        # It draws other invariants, so it shares no stage with the rest.
        out = settings.out / variant if variant == "no-retrieval" else settings.out
        out.mkdir(exist_ok=True)
        return _job(args, dataclasses.replace(settings, out=out), variant, agents)

    def trial(variant: str, number: int, seeded: "Settings") -> Path:
        with _agents(args) as agents:
            audited = dataclasses.replace(job(variant, seeded, agents), trial=number)
            audit.run(audited)
        _check_trial(agents, folder := audit.settings_for(audited).out)
        return folder

    if "no-retrieval" in variants and len(variants) > 1 and args.build:
        raise UsageError(
            "no-retrieval needs its own probes in the compiler; compare it without --source and --build"
        )
    with _agents(args) as agents:
        for variant in variants:
            pipeline.prepare(job(variant, settings, agents), args.stage)
    return _compare(args, settings, variants, trial)


def _pipeline(args: argparse.Namespace) -> int:
    from fuzzer.hardening import pipeline
    from fuzzer.hardening.state import locked

    settings, variants = _settings(args), list(dict.fromkeys(args.variant or ["full"]))
    with locked(args.out):
        if args.repeat or len(variants) > 1:
            return _compare_variants(args, settings, variants)
        with _agents(args) as agents:
            stages, audited = pipeline.run(_job(args, settings, variants[0], agents), args.stage)
    if audited:
        return _summarise(args, *audited)
    if args.json:
        print_json({"stages": stages})
    return 0


def run(args: argparse.Namespace) -> int:
    require("hardening", "capstone")
    if args.command != "list":
        check_destinations(args)
    return {"run": _run, "check": _check, "list": _list, "pipeline": _pipeline}[args.command](args)
