"""Fuzz a program that fuzzer-cc built."""

import argparse
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.cli._agent import add_agent_arguments, agent_settings
from fuzzer.cli._cluster import MOST_WORKERS, add_cluster_arguments, workers_from
from fuzzer.cli._other_fuzzers import ignored_settings
from fuzzer.cli._target import add_target_arguments, seconds, target_from, whole_number

if TYPE_CHECKING:
    from fuzzer.engine.campaign.pool import WorkerPool
    from fuzzer.engine.settings import Settings
    from fuzzer.engine.worker import WorkerConfig

_RESERVED_NAMES = ("mutators", "inbox", "conversation_logs", "seed_enrichment")


def _instance_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,32}", text, re.ASCII) or text in _RESERVED_NAMES:
        raise argparse.ArgumentTypeError(
            f"{text!r} cannot name an instance; use up to 32 letters, digits, - and _"
        )
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "fuzzer -i SEEDS|- -o OUT [options] -- TARGET [ARG | @@]..."
    add = parser.add_argument_group("campaign").add_argument
    add(
        "-i",
        dest="inputs",
        required=True,
        metavar="SEEDS|-",
        help="a folder of inputs to start from; - resumes",
    )
    add("-o", dest="out", required=True, type=Path, metavar="OUT", help="the output folder")
    add(
        "-j",
        dest="workers",
        type=whole_number(1, MOST_WORKERS),
        metavar="N",
        help="workers (default: 1; with --ray, one for each core)",
    )
    add(
        "-s",
        dest="random_seed",
        type=whole_number(0),
        metavar="SEED",
        help="with -E and one worker, the run repeats exactly",
    )
    add(
        "-G",
        dest="max_input",
        type=whole_number(1, 64 << 20),
        default=1 << 20,
        metavar="BYTES",
        help="the longest input (default: 1 MiB)",
    )
    add(
        "-x",
        dest="dictionaries",
        action="append",
        default=[],
        metavar="DICT[@LEVEL]",
        help="a dictionary file or folder; repeatable",
    )
    add(
        "-w",
        dest="sanitizer_builds",
        action="append",
        default=[],
        metavar="BINARY",
        help="a sanitizer build that checks every find; repeatable",
    )
    add("--full", metavar="PATH", help="a build made with FUZZER_INST_MODE=full")
    add("--trace", metavar="PATH", help="a build made with FUZZER_INST_MODE=trace")
    add(
        "--cpu-id",
        "-b",
        type=whole_number(0, 65535),
        metavar="N",
        help="pin to this core and those after it (default: free cores)",
    )
    add(
        "--always-fork",
        action="store_true",
        help="fork a plain program for each input, in place of re-entering its main",
    )
    add("--json", action="store_true", help="print the closing summary as JSON")

    add = parser.add_argument_group("stopping").add_argument
    add("-V", dest="seconds", type=seconds, metavar="SECONDS", help="stop after this long")
    add(
        "-E",
        dest="executions",
        type=whole_number(0),
        metavar="N",
        help="stop after about this many executions",
    )
    add("--stop-on-crash", action="store_true", help="stop at the first new crash")
    add("--stop-when-idle", type=seconds, metavar="SECONDS", help="stop after this long with no find")
    add(
        "--fail-on-finding",
        action="store_true",
        help="exit 1 if the folder holds a crash, hang or out-of-memory",
    )

    peers = parser.add_argument_group("other fuzzers")
    role = peers.add_mutually_exclusive_group().add_argument
    role("-M", dest="main_name", type=_instance_name, metavar="NAME", help="be the main instance, OUT/NAME")
    role(
        "-S",
        dest="name",
        type=_instance_name,
        default="default",
        metavar="NAME",
        help="be another instance, OUT/NAME",
    )
    peers.add_argument(
        "-F",
        dest="foreign",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="also take inputs from this folder; repeatable",
    )

    add = parser.add_argument_group("mutators and seeds").add_argument
    add(
        "--mutator",
        dest="mutators",
        action="append",
        default=[],
        metavar="FILE",
        help="a .c, .rs or .so mutator, or pack:NAME; repeatable",
    )
    add(
        "--grammar",
        dest="grammars",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="also mutate by this grammar (.g4, .py, .json, or a shipped name); repeatable",
    )
    add(
        "--source",
        dest="sources",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="the source that an agent may read (default: where it was built)",
    )
    add("--seed-enrich", action="store_true", help="have the agent write seeds and a dictionary first")
    add("--seed-enrich-dir", type=Path, metavar="DIR", help="where those go (default: SEEDS.enriched)")
    add_cluster_arguments(parser, has_target=True, has_workers=True)
    add_agent_arguments(parser)
    add_target_arguments(parser)


def settings_from(args: argparse.Namespace) -> "Settings":
    from fuzzer.engine.settings import Settings

    agent, enrich = agent_settings(args), args.seed_enrich or bool(args.seed_enrich_dir)
    if enrich and not agent:
        raise UsageError("--seed-enrich: no agent is selected; add --agent NAME")
    if enrich and args.inputs == "-":
        raise UsageError("--seed-enrich: it needs a folder of seeds, not -i -")
    if args.ray is not None and args.cpu_id is not None:
        raise UsageError(
            "--cpu-id: with --ray, each worker finds a free core of its node; leave one of them out"
        )
    extra_stages = []
    if args.grammars:
        from fuzzer.grammar.stage import grammar_stage

        extra_stages.append(grammar_stage(args.grammars))
    return Settings(
        target=target_from(args),
        out=args.out,
        inputs=None if args.inputs == "-" else Path(args.inputs),
        name=args.main_name or args.name,
        is_main=bool(args.main_name),
        foreign=tuple(args.foreign),
        other_builds={variant: path for variant in ("full", "trace") if (path := getattr(args, variant))},
        sanitizer_builds=tuple(args.sanitizer_builds),
        seconds=args.seconds,
        executions=args.executions,
        idle_seconds=args.stop_when_idle,
        until_crash=args.stop_on_crash or os.environ.get("AFL_BENCH_UNTIL_CRASH") == "1",
        random_seed=args.random_seed,
        workers=args.workers or 1,
        cpu=args.cpu_id,
        timeout_ms=args.timeout[0],
        measure_timeout=args.timeout[1],
        max_input=args.max_input,
        always_fork=args.always_fork,
        dictionaries=tuple(args.dictionaries),
        extra_stages=tuple(extra_stages),
        mutators=tuple(args.mutators),
        agent=agent,
        sources=tuple(args.sources),
        sandbox=not args.no_sandbox,
        enrich=enrich,
        enrich_dir=args.seed_enrich_dir,
    )


def _pool_for(args: argparse.Namespace) -> "Callable[[Sequence[WorkerConfig]], WorkerPool]":
    if args.ray is None:
        from fuzzer.engine.campaign.pool import LocalPool

        return LocalPool
    from fuzzer.cluster.pool import RayPool

    return functools.partial(RayPool, shipped=args.shipped)


def run(args: argparse.Namespace) -> int:
    from fuzzer.cli._summary import print_summary
    from fuzzer.cli._view import open_view
    from fuzzer.engine.campaign.supervisor import Campaign

    settings = settings_from(args)
    with workers_from(args) as workers, open_view(live=not settings.target.show_output) as view:
        campaign = Campaign(dataclasses.replace(settings, workers=workers), view, _pool_for(args))
        for line in ignored_settings(settings.target.argv[1:], campaign.setup.harness):
            view.notice(line)
        campaign.run()
    findings = print_summary(campaign, args.json)
    return 1 if findings and args.fail_on_finding else 0
