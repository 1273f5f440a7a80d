"""Fuzz every harness in a folder, as one campaign."""

import argparse
import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.cli._agent import add_agent_arguments, agent_for_stalls
from fuzzer.cli._cluster import add_cluster_arguments, worker_count, workers_from
from fuzzer.cli._findings import add_failing_arguments, fail_on
from fuzzer.cli._flags import existing_folder, flag_adder, from_flags, seconds, whole_number
from fuzzer.cli._lines import add_line_arguments, wanted_lines
from fuzzer.cli._target import add_limit_arguments, limited
from fuzzer.engine.settings import Settings
from fuzzer.target.command import Target

if TYPE_CHECKING:
    from fuzzer.engine.campaign.extension import Extension


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("folder DIR", "harnesses in OSS-Fuzz's layout, and fuzzer.toml for plain programs", existing_folder)
    add("-o OUT", "the output folder; the same command resumes it", Path, dest="out", required=True)
    add("-j N", "cores to use (default: 1; with --ray, all)", worker_count, dest="workers")
    add("-s SEED", "the random seed", whole_number(0), dest="random_seed")
    add("-V SECONDS", "stop after this long", seconds, dest="seconds")
    add("--stop-on-crash", "stop at the first new crash")
    add_failing_arguments(parser)
    add("--source DIR...", "what an agent may read (default: the build's)", existing_folder, dest="sources")
    add("--json", "print the closing summary as JSON")
    add_limit_arguments(parser.add_argument_group("limits, unless a harness has its own"))
    add_line_arguments(parser)
    add_cluster_arguments(parser, has_target=True, has_workers=True)
    add_agent_arguments(parser, for_stalls=True)


def run(args: argparse.Namespace) -> int:
    from fuzzer.cli._project_view import ProjectView, print_project_summary
    from fuzzer.cli._run import member_extensions
    from fuzzer.cli._signals import stopping_on_signals
    from fuzzer.project.supervisor import Project

    shared = from_flags(
        Settings,
        args,
        target=limited(Target(()), args),
        timeout_ms=args.timeout[0],
        measure_timeout=args.timeout[1],
        sandbox=not args.no_sandbox,
        wanted_lines=wanted_lines(args),
    )
    view = ProjectView(agent := agent_for_stalls(args))

    def extensions(is_written: bool) -> "list[Extension]":
        made = member_extensions(agent, is_written)
        if args.ray is not None:
            from fuzzer.cluster.pool import Cluster, place_actor

            # The project decides which workers run, so Ray must not hold a core for each.
            made.append(Cluster(args.ship, functools.partial(place_actor, cores=0)))
        return made

    with workers_from(args) as workers, contextlib.closing(view), contextlib.ExitStack() as until_stop:
        shared = dataclasses.replace(shared, workers=workers)
        project = Project(args.folder, shared, view.notify, extensions, is_local=args.ray is None)
        if agent:
            until_stop.enter_context(agent.bridge).check(view.notify)
        with stopping_on_signals(project.stop):
            result = project.run(view.poll, until_stop.close)
    print_project_summary(result, args.out, view, args.json)
    targets = [member.campaign.settings.target for member in project.members if member.campaign]
    return int(result.fails(fail_on(args, leaks_count=any(target.wants_leaks for target in targets))))
