"""The flags that choose and limit an agent, shared by every command that can use one."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.bridge.settings import AGENTS, AgentSettings
from fuzzer.cli._flags import amount, flag_adder, seconds, whole_number

if TYPE_CHECKING:
    from fuzzer.agents.agent import Agent

_TASKS = ("mutator", "generator", "harness")


def _price(text: str) -> tuple[float, float]:
    parts = text.split(",")
    if len(parts) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers such as 3,15")
    return amount(parts[0]), amount(parts[1])


def _tasks(text: str) -> tuple[str, ...]:
    tasks = tuple(word.strip() for word in text.split(","))
    if unknown := [task for task in tasks if task not in _TASKS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is no task; choose from {', '.join(_TASKS)}")
    return tasks


def add_agent_arguments(parser: argparse.ArgumentParser, for_stalls: bool = False) -> None:
    add = flag_adder(parser.add_argument_group("agent"))
    add(
        "--agent AGENT",
        "who answers requests; bare, it means mini (default: $FUZZER_AGENT, or no agent)",
        nargs="?",
        const="mini",
        choices=AGENTS,
    )
    if for_stalls:
        add("--agent-tasks LIST", f"what may be asked for at a stall (default: {','.join(_TASKS)})", _tasks)
    add("--agent-model MODEL", "the model to ask (default: $FUZZER_AGENT_MODEL)")
    add("--max-usd X", "cap on dollars for OUT, resumes included", amount, default=AgentSettings.max_usd)
    add("--max-tokens N", "cap on tokens", whole_number(0), default=AgentSettings.max_tokens)
    add("--max-calls N", "cap on model calls", whole_number(0), default=AgentSettings.max_calls)
    add("--agent-price IN,OUT", "dollars for a million tokens, if the model's price is not built in", _price)
    add("--agent-timeout SECONDS", "the longest silence of a model", seconds, default=AgentSettings.timeout_s)
    add("--agent-fallback NAME[:MODEL]...", "an agent to use when the ones before it are unavailable")
    add("--recordings DIR", "the conversation logs that --agent replay answers from", Path)
    add("--no-sandbox", "run agents and model-written code unconfined, with all your rights")


def agent_for_stalls(args: argparse.Namespace) -> "Agent | None":
    if (settings := agent_settings(args)) is None:
        if args.agent_tasks:
            raise UsageError("--agent-tasks: no agent is selected; add --agent NAME")
        return None
    from fuzzer.agents.agent import Agent  # slow to import
    from fuzzer.bridge.session import Bridge

    # Generators and written harnesses are not sent to a cluster's nodes.
    tasks = args.agent_tasks or _TASKS[: 1 if args.ray is not None else None]
    if args.ray is not None and set(tasks) != {"mutator"}:
        raise UsageError("--agent-tasks: with --ray, only mutators can be asked for")
    return Agent(Bridge(settings, args.out), tasks)


def required_agent(args: argparse.Namespace, purpose: str) -> AgentSettings:
    if (settings := agent_settings(args)) is None:
        raise UsageError(f"{purpose} needs an agent; add --agent mini, claude, codex, inbox or replay")
    return settings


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
