"""Have a model write and improve Hypothesis strategies for a parser, with no instrumentation."""

import argparse
import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.base.extras import require
from fuzzer.cli._agent import add_agent_arguments, required_agent
from fuzzer.cli._cluster import add_cluster_arguments, shards_from
from fuzzer.cli._flags import flag_adder, from_flags, sandbox_from, whole_number
from fuzzer.cli._output import notify_lines, print_json, print_lines
from fuzzer.cli._target import add_target_arguments, target_from

if TYPE_CHECKING:
    from fuzzer.bridge.settings import AgentSettings
    from fuzzer.grammar.strategies.loop import Loop, Plan

_NEED_A_MODEL = (
    "agent",
    "agent_model",
    "agent_fallback",
    "recordings",
    "ensemble",
    "prompt_set",
    "strategy_cache",
    "examples",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("-o OUT", "the same folder again resumes", Path, dest="out", required=True)
    parsers = "mxml (default), libxml2, expat, tinyxml2, cjson, http, dns, smtp"
    add("--target NAME", f"a shipped parser, in place of a command: {parsers}", dest="recipe")
    add("--grammar FILE...", "the format (default: the parser's)", Path)
    add("--start RULE", "the grammar's start rule")
    add("--iterations N", "in all", whole_number(1, 999), default=5)
    add("-n N", "inputs", whole_number(1, 10**5), dest="inputs", default=500)
    add("--attempts N", "to pass the checks", whole_number(1, 20), default=3)
    add("-s SEED", "for drawing inputs", whole_number(0), dest="seed", default=0)
    add("--from N", "run again from this iteration", whole_number(1), dest="rewind")
    add(
        "--screen N",
        "inputs that rank rival strategies (default: a fifth of -n, at least 20)",
        whole_number(1, 10**5),
    )
    add("--no-leaks", "skip the leak pass, which runs each input again on a build with ASan")

    add = flag_adder(parser.add_argument_group("options, each off by default"))
    add("--baseline", "ask no model: draw from the grammar, and damage some of the inputs")
    add("--ensemble MODEL...", "each writes a strategy, the best runs")
    add("--strategy-cache DIR", "start from strategies for similar grammars", Path)
    add("--self-tune", "fit -n and --attempts to the last iteration")
    add("--examples N", "show the best earlier strategies", whole_number(0, 10), default=0)
    add("--prompt-set FILE|default...", "advice to the model; twice for an A/B test")
    add("--result-cache DIR", "never run the same input on the same target twice", Path)
    add_cluster_arguments(parser, has_target=True, has_workers=False)
    add_agent_arguments(parser)
    add_target_arguments(parser)


def _prompt_sets(given: list[str]) -> dict[str, str | None]:
    from fuzzer.base.files import read_text
    from fuzzer.grammar.strategies.loop import DEFAULT_PROMPT_SET

    sets = {Path(name).stem: None if name == DEFAULT_PROMPT_SET else read_text(Path(name)) for name in given}
    if len(sets) != len(given) or len(sets) > 2:
        raise UsageError("--prompt-set: give one, or two with different names for an A/B test")
    return sets or {DEFAULT_PROMPT_SET: None}


def _plan(args: argparse.Namespace) -> "Plan":
    from fuzzer.findings.build import Build
    from fuzzer.grammar.strategies.loop import Plan
    from fuzzer.grammar.strategies.recipes import choose_parser

    for folder in (args.strategy_cache, args.result_cache):
        if folder and folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder}: not a folder; choose another for the cache")
    sets = _prompt_sets(args.prompt_set)
    title, target, grammar = choose_parser(
        target_from(args), args.recipe, args.grammar, args.start, notify_lines
    )
    for warning in grammar.warnings:
        notify_lines(f"warning: {warning}")
    harness = target.replays_folders
    build, sandbox = Build(target.alone(harness), args.timeout[0], harness), sandbox_from(args)
    leaks = build.can_find_leaks and not args.no_leaks and target.wants_leaks is None
    return from_flags(
        Plan, args, grammar=grammar, build=build, title=title, sandbox=sandbox, prompt_sets=sets, leaks=leaks
    )


@contextlib.contextmanager
def _with_runner(plan: "Plan", args: argparse.Namespace) -> Iterator["Plan"]:
    from fuzzer.grammar.strategies.result_cache import ResultCache

    runner = plan.runner
    with shards_from(args) as shards:
        if shards:
            from fuzzer.cluster.shards import sharded

            runner = sharded(runner, shards, args.ship)
        yield dataclasses.replace(
            plan, runner=ResultCache(args.result_cache, runner) if args.result_cache else runner
        )


def _models(args: argparse.Namespace) -> dict[str, "AgentSettings"]:
    """By their names in an ensemble. The baseline has none."""
    if args.baseline:
        for name in _NEED_A_MODEL:
            if getattr(args, name):
                raise UsageError(f"--{name.replace('_', '-')}: --baseline asks no model; drop one of them")
        return {}
    settings = required_agent(args, "without --baseline, the loop")
    require("grammar", "hypothesis", "the loop")
    return {model: dataclasses.replace(settings, model=model) for model in args.ensemble} or {"": settings}


def run(args: argparse.Namespace) -> int:
    from fuzzer.bridge.session import Bridge
    from fuzzer.grammar.strategies.loop import Loop
    from fuzzer.grammar.strategies.store import Store

    members = _models(args)
    if args.rewind and args.rewind > args.iterations:
        raise UsageError(f"--from {args.rewind}: there are {args.iterations} iterations; raise --iterations")
    with _with_runner(_plan(args), args) as plan, Store(args.out) as store, contextlib.ExitStack() as closing:
        if args.rewind:
            store.rewind(args.rewind)
        bridges = {name: closing.enter_context(Bridge(chosen, args.out)) for name, chosen in members.items()}
        loop = Loop(plan, store, bridges, notify_lines)
        try:
            loop.run()
        finally:
            if loop.history or loop.failures:
                _show(loop, plan, next((str(bridge.spent) for bridge in bridges.values()), "nothing"), args)
    return 0


def _show(loop: "Loop", plan: "Plan", spent: str, args: argparse.Namespace) -> None:
    from fuzzer.grammar.strategies.result_cache import ResultCache
    from fuzzer.grammar.strategies.tuning import compare_prompt_sets

    history, failures = loop.history, loop.failures
    test = compare_prompt_sets(history, list(plan.prompt_sets)) if len(plan.prompt_sets) == 2 else None
    leaks = {key: tally.message for one in history for key, tally in one.summary.leaks.items()}
    hits = plan.runner.hits if isinstance(plan.runner, ResultCache) else None
    if args.json:
        result = {"iterations": [one.model_dump(mode="json") for one in history], "failures": failures}
        extras = {"ab_test": test and dataclasses.asdict(test), "result_cache_hits": hits, "spent": spent}
        print_json(result | {"leaks": leaks} | extras)
        return
    lines = ["iteration  inputs  accepted  diagnostics  failures  leaks   score  written by"]
    for one in history:
        s = one.summary
        failed = len(s.failures) + len(one.other_failures)
        counts = f"{s.inputs:6}  {s.acceptance:8.0%}  {len(s.diagnostics):11}  {failed:8}"
        leaked = len(s.leaks) if s.leaks or loop.checks_leaks else "-"
        lines.append(f"{one.number:9}  {counts}  {leaked:>5}  {s.score:6.1f}  {one.origin}")
    if not loop.checks_leaks and not args.no_leaks and plan.build.target.wants_leaks is None:
        lines.append("leaks were not looked for; that needs the command itself to be a build with ASan")
    if test:
        means = " against ".join(f"{name} {mean:.1f}" for name, mean in test.means.items())
        verdict = f"{test.better} is better" if test.better else "not significant"
        lines.append(f"prompt sets: {means}; {test.pairs} pairs, p = {test.p_value:.3f}: {verdict}")
    for shelf, found in (("crashes", failures), ("leaks", leaks)):
        for key, title in found.items():
            saved = min(
                (args.out / shelf / key).glob("*"), key=lambda path: path.stat().st_size, default=None
            )
            lines.append(
                f"{title}: " + (plan.build.target.reproduce(str(saved)) if saved else f"{args.out}/hangs")
            )
    lines += [f"for stacks and the least inputs: fuzzer triage {args.out}"] if failures or leaks else []
    lines += [] if hits is None else [f"{hits} verdicts came from the result cache"]
    lines.append(f"spent {spent}; to seed a campaign: fuzzer -i {args.out / 'inputs'} ...")
    print_lines(*lines)
