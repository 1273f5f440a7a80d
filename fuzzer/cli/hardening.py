"""Check that a compiler's hardening protects the code it emits."""

import argparse
import contextlib
import dataclasses
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.extras import require
from fuzzer.base.text import printable
from fuzzer.cli._agent import add_agent_arguments, agent_settings
from fuzzer.cli._cluster import add_cluster_arguments, shards_from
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
    from fuzzer.hardening.state import State


def _add_loop_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("-o OUT", "the output folder; an old one is resumed", Path, dest="out", required=True)
    add("-V SECONDS", "sweep until this much time has passed", seconds, dest="limit_s")
    add("-E N", "sweep until N more programs are tested", whole_number(1), dest="max_programs")
    add("-s SEED", "seed of the built-in generator", whole_number(-(2**63)), dest="seed")
    add("--budget N", "programs for each invariant in a sweep", whole_number(1), default=4)
    add("--reduce-seconds S", "time to reduce one defect", seconds, dest="reduce_s", default=60)
    add_agent_arguments(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="{run,check,list,pipeline}")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = add_subcommand(commands, name, summary)
        flag_adder(sub)(
            "--mechanism NAME...", "canary, ibt, fortify, cfi, shadow-stack, or one invariant (default: all)"
        )
        if name != "list":
            add_toolchain_arguments(sub)
            sub.add_argument("--fail-on-finding", action="store_true", help="exit 1 if there is a defect")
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
    add("--variant VARIANT", "what the agents are given", default="full", choices=variants)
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
        name: {chain: verdict.label for chain, verdict in row.items()} for name, row in verdicts.items()
    }
    if args.json:
        print_json(check.to_json(verdicts))
        return _exit_code(args, labels)
    _show(report.table(labels))
    errors = set()
    for name, row in verdicts.items():
        for chain, verdict in row.items():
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
def _workplace(args: argparse.Namespace) -> Iterator["Agents | None"]:
    """Holds the output folder, and gives the agents if one is selected."""
    from fuzzer.hardening.state import locked

    chosen = agent_settings(args)
    with locked(args.out):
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
    if args.json:
        print_json(report.summary(state, settings.invariants))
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


def _run(args: argparse.Namespace) -> int:
    from fuzzer.hardening.loop import Loop

    settings = _settings(args)
    with shards_from(args) as shards, _workplace(args) as agents:
        if shards:
            settings = dataclasses.replace(settings, executor=shards, slots=shards.slots)
        state = Loop(settings, agents, notify_lines).run()
    return _summarise(args, settings, state)


def _pipeline(args: argparse.Namespace) -> int:
    from fuzzer.hardening import pipeline
    from fuzzer.hardening.pipeline.records import Job, Variant

    settings = _settings(args)
    mechanisms = tuple(dict.fromkeys(name.partition(".")[0] for name in settings.invariants))
    with _workplace(args) as agents:
        inputs = (args.docs, tuple(args.source), args.build)
        job = Job(settings, mechanisms, Variant(args.variant), agents, notify_lines, *inputs)
        stages, audited = pipeline.run(job, args.stage)
    if audited:
        return _summarise(args, *audited)
    if args.json:
        print_json({"stages": stages})
    return 0


def run(args: argparse.Namespace) -> int:
    require("hardening", "capstone")
    return {"run": _run, "check": _check, "list": _list, "pipeline": _pipeline}[args.command](args)
