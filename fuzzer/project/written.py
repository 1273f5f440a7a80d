"""Harnesses that an agent wrote, as members of a project or as companions of a single campaign."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.text import Notify
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.result import Result
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import Turn
from fuzzer.engine.settings import Settings
from fuzzer.output.written import harness_folders, read_harness
from fuzzer.project.member import Member
from fuzzer.project.result import bugs_of, exits_of, suspects_of, with_unchecked
from fuzzer.project.scheduler import Scheduler

_SCAN_S, _TICK_S = 1.0, 0.02


def _settings(base: Settings, name: str, folder: Path, number: int, _: Path) -> Settings:
    """It starts from the agent's seeds, and takes in the queue of the harness that it widens."""
    from fuzzer.agents.harness.stored import stored_target

    return dataclasses.replace(
        base,
        name=name,
        target=stored_target(base.target, folder, number, base.sandbox),
        inputs=folder / "seeds",
        foreign=(base.out / base.name,),
        is_main=False,
        other_builds={},
        sanitizer_builds=(),
        seconds=None,
        executions=None,
        stop_when_idle=None,
        cpu_id=None,
        in_project=True,
    )


def written_for(base: Settings, notify: Notify) -> Iterator[tuple[str, Callable[[Path], Settings]]]:
    """The name and the settings of each instance that runs one of this instance's stored answers."""
    for folder in harness_folders(base.out / base.name):
        try:
            commands = len(read_harness(folder).arguments)
        except UsageError as error:
            notify(f"warning: {error}")
            continue
        for number in range(commands):
            name = f"{base.name}.written-{folder.name}" + f".{number + 1}" * (commands > 1)
            yield name, functools.partial(_settings, base, name, folder, number)


class Companions(Member):
    """An extension of a single campaign. Once a harness has been written, they take turns on its cores."""

    was_launched, has_ended = True, False

    def __init__(
        self, settings: Settings, extensions: Callable[[], Sequence[Extension]], notify: Notify
    ) -> None:
        super().__init__(settings.name, lambda _: settings, extensions, set(), notify)
        self.turn = self._delivered = Turn(True)
        self._others: dict[str, Member] = {}
        self._scheduler: Scheduler | None = None
        self._out, self._scan_at = settings.out, 0.0
        self._all_edges = 0

    def start(self, campaign: Campaign) -> None:
        self.campaign = campaign

    @property
    def _members(self) -> list[Member]:
        return [self, *self._others.values()]

    def poll(self, campaign: Campaign) -> None:
        super().poll(campaign)
        others = self._others.values()
        for member in others:
            if campaign.stop_reason:
                member.stop(campaign.stop_reason)
            elif member.campaign and member.campaign.stop_reason and campaign.settings.stop_on_crash:
                campaign.stop(member.campaign.stop_reason)
        if others:
            campaign.stats.bugs_elsewhere = len(bugs_of(self._members)) - campaign.stats.bugs
        if campaign.stop_reason or not self.has_run_seeds:
            return
        if self._all_edges != (edges := len(self._edges)):
            self._all_edges = edges
            campaign.note_progress()
        if time.monotonic() > self._scan_at:
            self._scan_at = time.monotonic() + _SCAN_S
            self._scan(campaign)
        if self._scheduler:
            self._scheduler.tend(self._members)

    def _scan(self, campaign: Campaign) -> None:
        for name, settings_in in written_for(campaign.settings, campaign.notify):
            if name not in self._others:
                self._others[name] = Member(
                    name, settings_in, self._extensions, self._edges, self._notify, True
                )
                self._notify(f"{name} has joined the campaign")
        if self._others and not self._scheduler:
            self._scheduler = Scheduler([campaign.cores], len(self._members), campaign.settings.random_seed)
            self.set_turn(Turn(False))

    def close(self) -> None:
        for member in self._others.values():
            member.stop("the campaign ended")
        while any(member.was_launched and not member.has_ended for member in self._others.values()):
            time.sleep(_TICK_S)

    def added_to(self, result: Result) -> Result:
        """The campaign's result, with what its companions found."""
        results = {self.name: result} | {name: one.result for name, one in self._others.items() if one.result}
        result = dataclasses.replace(result, findings=with_unchecked(results, self._out))
        if not self._others:
            return result
        problems = [
            f"{name} was left out: {one.problem}" for name, one in self._others.items() if one.problem
        ]
        return dataclasses.replace(
            result,
            executions=sum(one.executions for one in results.values()),
            bugs=bugs_of(self._members),
            exits=exits_of(self._members),
            suspects=suspects_of(self._members),
            fixed=list(dict.fromkeys(fixed for one in results.values() for fixed in one.fixed)),
            warnings=result.warnings + problems,
            written=tuple(self._others),
            edges_in_all=len(self._edges),
        )
