"""Fuzz a REST API from its OpenAPI description."""

import argparse
import dataclasses
import json
import secrets
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.extras import require
from fuzzer.base.files import write_named
from fuzzer.base.text import counted, printable
from fuzzer.cli import _rest_flags as flags
from fuzzer.cli._agent import add_agent_arguments, agent_settings
from fuzzer.cli._findings import check_destinations
from fuzzer.cli._flags import add_subcommand, flag_adder, from_flags, whole_number
from fuzzer.cli._output import notify, print_lines
from fuzzer.rest.settings import Scope, Settings, Strategy

if TYPE_CHECKING:
    from fuzzer.rest.campaign import Ending
    from fuzzer.rest.results.analysis import Campaign

_EXTRA = ("httpx", "jsonschema", "dotenv", "yaml", "rstr")
_FINDINGS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="run|payloads|analyze")

    campaign = add_subcommand(
        actions, "run", "Fuzz a server of your own. It creates, changes and deletes data."
    )
    flags.add_flags(campaign, flags.RUN)
    add_agent_arguments(campaign)

    payloads = add_subcommand(actions, "payloads", "Have a model write request values for --llm-payloads.")
    flags.add_flags(payloads, flags.SCOPE)
    add = flag_adder(payloads)
    add("-o,--output FILE", "if it exists, its gaps are filled", Path, required=True)
    modes = "batch: many operations in each request; iterative: one payload at a time, for a small model"
    add("--mode MODE", modes, choices=("batch", "iterative"), default="batch")
    add("--batch-size N", "operations", whole_number(1), default=20)
    add("--count N", "for each operation", whole_number(1), default=3)
    add_agent_arguments(payloads)

    add = flag_adder(add_subcommand(actions, "analyze", "Compare campaigns."))
    add("--logs-dir DIR", "the campaigns", Path, default=Settings.log_dir)
    add("-o,--output FILE...", "write FILE.md or FILE.html", Path)
    for flag in flags.EXPORT:
        add(flag.spec, flag.help, flag.parse)


def run(args: argparse.Namespace) -> int:
    for module in _EXTRA:
        require("rest", module)
    return {"run": _run, "payloads": _payloads, "analyze": _analyze}[args.action](args)


def _scope(args: argparse.Namespace, *required: str) -> Scope:
    for name in required:
        if not getattr(args, name):
            raise UsageError(f"--{name} is missing; give it, or set FUZZER_REST_{name.upper()}")
    return from_flags(Scope, args, auth_headers=args.auth_header)


def _run(args: argparse.Namespace) -> int:
    from fuzzer.rest.campaign import run_campaign

    flags.apply_defaults(args, flags.RUN)
    settings = from_flags(
        Settings,
        args,
        scope=_scope(args, "spec", "target"),
        login=flags.login_from(args),
        seed=secrets.randbits(32) if args.seed is None else args.seed,
        strategy=args.strategy or (args.llm_payloads and Strategy.LLM_PREGENERATED),
        time_budget_s=args.time_budget or (None if args.max_requests else flags.DEFAULT_TIME_BUDGET_S),
        minimise_time_s=args.minimise_time,
        rate_per_s=args.rate_limit,
        timeout_s=args.timeout,
    )
    if args.agent and not settings.uses_model:
        raise UsageError("--agent: nothing here would ask it; add --explorer llm_guided or --strategy llm")
    check_destinations(args)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ending = run_campaign(settings, agent_settings(args), notify)
    finally:
        signal.signal(signal.SIGTERM, previous)
    if args.json:
        print(json.dumps({**ending.summary, "folder": str(ending.folder), "findings": ending.findings}))
    elif ending.summary["operations_2xx"] or ending.findings or not ending.failure:
        _print_ending(ending)
    if args.export or args.sarif:
        from fuzzer.rest.results.analysis import read_campaigns

        _export(args, read_campaigns(ending.folder))
    if ending.failure:
        raise RunError(ending.failure)
    if waiting := sum(finding["state"] in ("not replayed", "replayed") for finding in ending.findings):
        notify(f"{waiting} findings are not minimised; give a larger budget, or --minimise-time")
    if 2 * ending.summary["statuses"].get("401", 0) > ending.summary["requests"]:
        notify("most replies were 401: check --auth-header or --login")
    return int(bool(args.fail_on_finding and ending.findings))


def _export(args: argparse.Namespace, campaigns: "list[Campaign]") -> None:
    from fuzzer.findings.formats import write_sarif
    from fuzzer.rest.results import analysis, export

    findings = analysis.shared_findings(campaigns)
    if args.sarif:
        write_sarif(args.sarif, list(map(export.sarif_result, findings)))
    if args.export:
        folders = [export.export(finding, args.export) for finding in findings]
        notify(f"exported {counted(len(folders), 'finding')} to {args.export}")


def _print_ending(ending: "Ending") -> None:
    from fuzzer.rest.results.analysis import COLUMNS, by_weight

    for key, title in {**COLUMNS, "stopped_by": "stopped by"}.items():
        print(f"{title:<19}{printable(str(ending.summary[key]))}")
    skipped, held_back = ending.summary["skipped"], sum(ending.summary["held_back"].values())
    if skipped or held_back:
        counts = f"{counted(len(skipped), 'operation')} and {counted(held_back, 'single request')}"
        print(f"{'skipped':<19}{counts}; summary.json lists them")
    if model := ending.summary["model"]:
        print(
            f"{'model':<19}" + "; ".join(f"{key.replace('_', ' ')}: {value}" for key, value in model.items())
        )
    print()
    for finding in by_weight(ending.findings)[:_FINDINGS_SHOWN]:
        print_lines(f"{finding['flaw']} in {finding['where']}: {finding['what']}")
        print(f"    {finding['script']} ({len(finding['sequence'])} in the sequence, {finding['state']})")
    if len(ending.findings) > _FINDINGS_SHOWN:
        print(f"and {len(ending.findings) - _FINDINGS_SHOWN} more")
    print_lines(f"{len(ending.findings)} findings; results in {ending.folder}")


def _payloads(args: argparse.Namespace) -> int:
    from fuzzer.rest import selection
    from fuzzer.rest.generation.pregenerate import pregenerate

    flags.apply_defaults(args, flags.SCOPE)
    if (agent := agent_settings(args)) is None:
        raise UsageError("payloads are written by a model; add --agent NAME")
    written = pregenerate(
        selection.load(_scope(args, "spec")),
        agent,
        args.output,
        iterative=args.mode == "iterative",
        batch_size=args.batch_size,
        count=args.count,
        notify=notify,
    )
    if args.json:
        print(json.dumps(dataclasses.asdict(written)))
        return 0
    counts = f"{written.payloads} payloads for {written.operations} operations"
    print_lines(f"{args.output}: {counts}; {written.spent}")
    if written.missing:
        print(f"{len(written.missing)} operations have none; run the command again to ask for those")
    return 0


def _analyze(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from fuzzer.rest.results import analysis, markdown

    writers = {".md": markdown.as_markdown, ".html": analysis.as_html}
    for path in args.output or ():
        if path.suffix.lower() not in writers:
            raise UsageError(f"--output {path}: the name must end in .md or .html")
    check_destinations(args)
    campaigns = analysis.read_campaigns(args.logs_dir)
    if args.export or args.sarif:
        _export(args, campaigns)
    for path in args.output or ():
        write_named(path, writers[path.suffix.lower()](campaigns))
    if args.json:
        print(json.dumps([{**campaign.summary, "folder": str(campaign.folder)} for campaign in campaigns]))
        return 0
    table = Table(box=None)
    table.add_column(no_wrap=True)
    for campaign in campaigns:
        table.add_column(Text(printable(campaign.name)), justify="right", overflow="fold")
    for key, title in analysis.COLUMNS.items():
        table.add_row(title, *(Text(printable(str(campaign.summary[key]))) for campaign in campaigns))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    return 0
