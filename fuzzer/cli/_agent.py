"""The flags that choose and limit an agent, shared by every command that can use one."""

import argparse
import math
import os
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.bridge.settings import AGENTS, AgentSettings
from fuzzer.cli._target import seconds


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")
    return value


def _count(text: str) -> int:
    value = _number(text)
    if not value.is_integer():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(value)


def _price(text: str) -> tuple[float, float]:
    parts = text.split(",")
    if len(parts) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers such as 3,15")
    return _number(parts[0]), _number(parts[1])


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("agent").add_argument
    add(
        "--agent",
        nargs="?",
        const="mini",
        choices=AGENTS,
        help="who answers requests; bare, it means mini (default: $FUZZER_AGENT, or no agent)",
    )
    add("--agent-model", metavar="MODEL", help="the model to ask (default: $FUZZER_AGENT_MODEL)")
    add(
        "--max-usd",
        type=_number,
        metavar="X",
        help=f"cap on dollars for this output folder, resumes included (default: {AgentSettings.max_usd:g})",
    )
    add("--max-tokens", type=_count, metavar="N", help=f"cap on tokens (default: {AgentSettings.max_tokens})")
    add(
        "--max-calls",
        type=_count,
        metavar="N",
        help=f"cap on model calls (default: {AgentSettings.max_calls})",
    )
    add(
        "--agent-price",
        type=_price,
        metavar="IN,OUT",
        help="dollars for a million input and output tokens, for a model whose price is not built in",
    )
    add(
        "--agent-timeout",
        type=seconds,
        metavar="SECONDS",
        help=f"give up on a model that is silent this long (default: {AgentSettings.timeout_s:g})",
    )
    add(
        "--agent-fallback",
        action="append",
        metavar="NAME[:MODEL]",
        help="an agent to use when the ones before it are unavailable; repeatable",
    )
    add(
        "--recordings",
        type=Path,
        metavar="DIR",
        help="the conversation logs that --agent replay answers from",
    )
    add(
        "--no-sandbox",
        action="store_true",
        dest="no_sandbox",
        help="run agents and model-written code unconfined, with all your rights",
    )


def agent_settings(args: argparse.Namespace) -> AgentSettings | None:
    """What the flags and the FUZZER_AGENT* variables select, or None when they select no agent."""
    settings = AgentSettings.from_environ(
        os.environ,
        agent=args.agent,
        model=args.agent_model,
        max_usd=args.max_usd,
        max_tokens=args.max_tokens,
        max_calls=args.max_calls,
        price=args.agent_price,
        timeout_s=args.agent_timeout,
        recordings=args.recordings,
        fallbacks=tuple(args.agent_fallback or ()),
        sandbox=not args.no_sandbox,
    )
    if settings is None:
        for flag, value in (("--agent-model", args.agent_model), ("--agent-fallback", args.agent_fallback)):
            if value:
                raise UsageError(f"{flag}: no agent is selected; add --agent NAME")
    if args.recordings and not (settings and any(link.agent == "replay" for link in settings.chain())):
        raise UsageError("--recordings: only replay reads recordings; add --agent replay")
    return settings
