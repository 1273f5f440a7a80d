"""Fuzz a program that fuzzer-cc built."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.cli._afl_variables import apply_afl_variables, is_on
from fuzzer.cli._agent import add_agent_arguments, agent_for_stalls
from fuzzer.cli._cluster import add_cluster_arguments, worker_count, workers_from
from fuzzer.cli._findings import add_failing_arguments, fail_on
from fuzzer.cli._flags import (
    existing_folder,
    flag_adder,
    from_flags,
    seconds,
    shell_words,
    whole_number,
)
from fuzzer.cli._lines import add_line_arguments, wanted_lines
from fuzzer.cli._other_fuzzers import ignored_settings
from fuzzer.cli._output import notify_lines
from fuzzer.cli._target import add_target_arguments, target_from
from fuzzer.corpus.files import MAX_INPUT_BYTES
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import RESERVED_NAMES, read_setup
from fuzzer.output.written import first_harness_folder, instance_that_wrote

if TYPE_CHECKING:
    from fuzzer.agents.agent import Agent
    from fuzzer.engine.campaign.extension import Extension
    from fuzzer.engine.campaign.supervisor import Campaign


def _instance_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,32}", text, re.ASCII) or text in RESERVED_NAMES:
        raise argparse.ArgumentTypeError(
            f"{text!r} cannot name an instance; use up to 32 letters, digits, - and _"
        )
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer -i SEEDS|- -o OUT [options] -- TARGET [ARG | @@]..."
    add = flag_adder(parser.add_argument_group("campaign"))
    add("-i SEEDS|-", "a folder of inputs to start from; - resumes", dest="inputs")
    add("-o OUT", "the output folder", Path, dest="out", required=True)
    add("-j N", "workers (default: 1; with --ray, one for each core)", worker_count, dest="workers")
    add("-s SEED", "with -E and one worker, the run repeats exactly", whole_number(0), dest="random_seed")
    size = whole_number(1, MAX_INPUT_BYTES)
    add("-G BYTES", f"the longest input (default: {Settings.max_input})", size, dest="max_input")
    add("-x DICT[@LEVEL]...", "a dictionary file or folder", dest="dictionaries")
    add("-w BINARY...", "a sanitizer build that checks every find", dest="sanitizer_builds")
    add("--full PATH", "a build made with FUZZER_INST_MODE=full")
    add("--trace PATH", "a build made with FUZZER_INST_MODE=trace")
    add("--cpu-id,-b N", "pin to this core and those after it (default: free cores)", whole_number(0, 65535))
    add("--always-fork", "fork a plain program for each input, in place of snapshot mode")
    add("--json", "print the closing summary as JSON")

    add = flag_adder(stopping := parser.add_argument_group("stopping"))
    add("-V SECONDS", "stop after this long", seconds, dest="seconds")
    add("-E N", "stop after about this many executions", whole_number(0), dest="executions")
    add("--stop-on-crash", "stop at the first new crash")
    add("--stop-when-idle SECONDS", "stop after this long with no find", seconds)
    add_failing_arguments(stopping)

    add_line_arguments(parser)
    peers = parser.add_argument_group("other fuzzers")
    role = flag_adder(peers.add_mutually_exclusive_group())
    role("-M NAME", "be the main instance, OUT/NAME", _instance_name, dest="main_name")
    role("-S NAME", "be another instance, OUT/NAME", _instance_name, dest="name", default=Settings.name)
    flag_adder(peers)("-F DIR...", "also take inputs from this folder", existing_folder, dest="foreign")

    add = flag_adder(parser.add_argument_group("mutators and seeds"))
    add("--mutator FILE...", "a .c, .rs or .so mutator, or pack:NAME", dest="mutators")
    add("--custom-mutator-only", "use only those, grammars and the harness's own, and none of the engine's")
    add("--grammar FILE...", "also mutate by this grammar (.g4, .py, .json, or a shipped name)", Path)
    add("--source DIR...", "what an agent may read (default: the build's)", existing_folder, dest="sources")
    add("--seed-enrich", "have the agent write seeds and a dictionary first")
    add("--seed-enrich-dir DIR", "where those go (default: SEEDS.enriched)", Path)
    add = flag_adder(
        parser.add_argument_group("with --agent, --source and no target, a harness is written first")
    )
    add("--library FILE.a...", "built with fuzzer-cc (default: those under --source)", Path, dest="archives")
    add("--flags FLAGS", "for the compiler, as in --flags='-DX -lz'", shell_words, default=[])
    add_cluster_arguments(parser, has_target=True, has_workers=True)
    add_agent_arguments(parser, for_stalls=True)
    add_target_arguments(parser)


def _settings(args: argparse.Namespace) -> Settings:
    if args.ray is not None and args.cpu_id is not None:
        raise UsageError(
            "--cpu-id: with --ray, each worker finds a free core of its node; leave one of them out"
        )
    return from_flags(
        Settings,
        args,
        target=target_from(args),
        inputs=None if args.inputs in ("-", None) else Path(args.inputs),
        name=args.main_name or args.name,
        is_main=bool(args.main_name),
        other_builds={variant: path for variant in ("full", "trace") if (path := getattr(args, variant))},
        timeout_ms=args.timeout[0],
        measure_timeout=args.timeout[1],
        sandbox=not args.no_sandbox,
        wanted_lines=wanted_lines(args),
    )


def _with_written_target(settings: Settings, args: argparse.Namespace, agent: "Agent | None") -> Settings:
    """With no target, a model writes one. One that it wrote stays in the sandbox if it is named, too."""
    target, resumes = settings.target, first_harness_folder(settings.out / settings.name).is_dir()
    has_none = not target.argv and bool(args.sources or resumes)
    if not has_none and args.inputs is None:
        raise UsageError("-i is missing: give a folder of seeds, or - to resume")
    if not has_none and (args.archives or args.flags):
        raise UsageError("--library and --flags are for a campaign with --agent, --source and no target")
    author = instance_that_wrote(target.program) if target.argv else None
    if (has_none or author) and args.ray is not None:
        raise UsageError("--ray: a model-written harness runs only on this machine; see `fuzzer harness`")
    if has_none:
        from fuzzer.agents.harness.first import with_first_harness

        return with_first_harness(
            settings, args.archives, args.flags, agent.bridge if agent else None, notify_lines
        )
    if author:
        from fuzzer.agents.harness.stored import written_target

        folder = Path(target.program).resolve().parent
        written = written_target(read_setup(author).target, folder, settings.sandbox).written
        return dataclasses.replace(settings, target=dataclasses.replace(target, written=written))
    return settings


def _extensions(args: argparse.Namespace, agent: "Agent | None") -> "list[Extension]":
    """Each is imported only if it is wanted, since most are slow to import."""
    enrich = args.seed_enrich or args.seed_enrich_dir
    if enrich and not agent:
        raise UsageError("--seed-enrich: no agent is selected; add --agent NAME")
    if enrich and args.inputs == "-":
        raise UsageError("--seed-enrich: it needs a folder of seeds, not -i -")
    extensions: list[Extension] = []
    if args.grammar:
        from fuzzer.grammar.stage import GrammarMutation

        extensions.append(GrammarMutation(args.grammar))
    if agent and enrich:
        from fuzzer.agents.seeds.extension import SeedEnrichment

        extensions.append(SeedEnrichment(agent.bridge, args.seed_enrich_dir))
    if args.ray is not None:
        from fuzzer.cluster.pool import Cluster

        extensions.append(Cluster(args.ship))
    return extensions


def run(args: argparse.Namespace) -> int:
    from fuzzer.cli._run import run_campaign
    from fuzzer.cli._summary import print_summary
    from fuzzer.cli._view import open_view

    apply_afl_variables(args)
    settings, agent = _settings(args), agent_for_stalls(args)
    extensions = _extensions(args, agent)
    settings = _with_written_target(settings, args, agent)
    with workers_from(args) as workers:
        view = open_view(agent, live=not (settings.target.show_output or is_on("AFL_NO_UI")))

        def on_ready(campaign: "Campaign") -> None:
            for line in ignored_settings(settings.target.argv[1:], campaign.setup.harness):
                view.notify(line)

        settings = dataclasses.replace(settings, workers=workers)
        result, _ = run_campaign(settings, agent, view, extensions, args.ray is None, on_ready)
    print_summary(result, settings.out, agent, args.json)
    return int(result.fails(fail_on(args, leaks_count=bool(settings.target.wants_leaks))))
