"""Putting one campaign together with its agent, its view, and what an agent wrote for it in earlier runs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fuzzer.agents.generator.stage import Generators
from fuzzer.cli._signals import StopOnSignals
from fuzzer.cli._view import LiveView, PlainView
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.result import Result
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.settings import Settings
from fuzzer.output.written import harness_folders
from fuzzer.project.written import Companions

if TYPE_CHECKING:
    from fuzzer.agents.agent import Agent


def member_extensions(agent: "Agent | None", is_written: bool) -> list[Extension]:
    """For a harness whose bridge someone else checks and closes."""
    return [Generators(bool(agent)), *([agent.loop(may_widen=not is_written)] if agent else [])]


def run_campaign(
    settings: Settings,
    agent: "Agent | None",
    view: PlainView | LiveView,
    extensions: Sequence[Extension] = (),
    is_local: bool = True,
    on_ready: Callable[[Campaign], None] = lambda _: None,
) -> tuple[Result, bool]:
    """Also returns whether a signal stopped it."""
    has_written = is_local and bool(harness_folders(settings.out / settings.name))
    settings = dataclasses.replace(settings, may_grow=bool(agent) or has_written)
    companions, signals = (
        Companions(settings, lambda: member_extensions(agent, True), view.notify),
        StopOnSignals(),
    )
    # They are closed in reverse order, and the companions' requests end only once the bridge is closed.
    first: list[Extension] = [companions] * (settings.may_grow and is_local)
    first += [agent.loop(may_widen=is_local, owns_bridge=True)] if agent else []
    campaign = Campaign(settings, view.notify, [*first, *extensions, Generators(bool(agent)), view, signals])
    on_ready(campaign)
    return companions.added_to(campaign.run()), signals.received
