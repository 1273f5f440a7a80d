"""Running a project: watches its folder for harnesses, hands out turns, and decides when to stop."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import claim_folder
from fuzzer.base.text import Notify
from fuzzer.engine.campaign.affinity import claim_cores
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.settings import Settings
from fuzzer.project.harnesses import PROJECT_FILE, Program, find_programs, settings_for
from fuzzer.project.member import Member
from fuzzer.project.result import ProjectResult
from fuzzer.project.scheduler import Scheduler, workers_for_each
from fuzzer.project.written import written_for
from fuzzer.target import binary

_TICK_S, _SCAN_S = 0.02, 1.0


class Project:
    """`shared` has the settings for all harnesses; its `workers` and its limits on time are the project's.

    `extensions` makes those for one harness's campaign, given whether a model wrote it. With `is_local`, the
    workers run on this machine.
    """

    def __init__(
        self,
        folder: Path,
        shared: Settings,
        notify: Notify,
        extensions: Callable[[bool], Sequence[Extension]] = lambda _: (),
        is_local: bool = True,
    ) -> None:
        self.folder, self.settings, self._extensions, self._is_local = folder, shared, extensions, is_local
        self._notify, self._notify_once = notify, functools.cache(notify)
        self._programs = find_programs(folder, self._notify_once)
        if not self._programs:
            raise UsageError(
                f"{folder}: holds no harness; link each with fuzzer-cc -fsanitize=fuzzer, "
                f"or list plain programs in {PROJECT_FILE}"
            )
        self._workers = workers_for_each(shared.workers, len(self._programs))
        self._members: dict[str, Member] = {}
        self._seen: dict[str, object] = {}  # each harness's files, at the last scan
        self._tried: dict[str, object] = {}  # and when it was added
        self.edges: set[int] = set()
        self.stop_reason = ""
        self._began = time.monotonic()

    @property
    def members(self) -> list[Member]:
        return list(self._members.values())

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def stop(self, reason: str) -> None:
        """It may be called at any time, also from a signal handler."""
        self.stop_reason = self.stop_reason or reason

    def _version(self, name: str, program: Program) -> object:
        files = (program.argv[0], *(name + ending for ending in (".options", ".dict", "_seed_corpus.zip")))
        return program, [binary.stamp(os.path.join(self.folder, file)) for file in files]

    def _add(self, name: str, program: Program) -> None:
        shared = dataclasses.replace(
            self.settings, workers=self._workers, seconds=None, stop_when_idle=None, in_project=True
        )
        settings_in = functools.partial(
            settings_for, name, program, self.folder, shared, notify=self._notify_once
        )
        extensions = functools.partial(self._extensions, False)
        self._members[name] = Member(name, settings_in, extensions, self.edges, self._notify)
        self._tried[name] = self._version(name, program)

    def _add_written(self) -> None:
        extensions = functools.partial(self._extensions, True)
        for base in [one.campaign.settings for one in self.members if one.campaign and self._is_local]:
            for name, settings_in in written_for(base, self._notify_once):
                if name not in self._members:
                    self._members[name] = Member(
                        name, settings_in, extensions, self.edges, self._notify, True
                    )
                    self._notify(f"{name} has joined the project")

    def _scan(self) -> None:
        """Add new harnesses, and those that failed and have changed since. Files must first have settled."""
        try:
            programs = find_programs(self.folder, self._notify_once)
        except (UsageError, OSError) as error:
            return self._notify_once(f"warning: {error}")
        for name, program in programs.items():
            version, known = self._version(name, program), self._members.get(name)
            if version == self._seen.get(name) != self._tried.get(name) and (not known or known.problem):
                self._add(name, program)
                self._notify(f"{name} has joined the project")
            self._seen[name] = version

    def _slots(self, claims: contextlib.ExitStack) -> list[tuple[int, ...]]:
        count = self.settings.workers
        cores = claim_cores(count, None, claims) if self._is_local else []
        pinned = [core for core in cores if core is not None] if None not in cores else []
        return [tuple(pinned[first : first + self._workers]) for first in range(0, count, self._workers)]

    def _check_limits(self) -> None:
        settings, members = self.settings, self.members
        if settings.seconds and self.seconds >= settings.seconds:
            self.stop("the time is up")
        for member in members:
            if member.campaign and member.campaign.stop_reason and settings.stop_on_crash:
                self.stop(member.campaign.stop_reason)
        if all(member.has_ended for member in members):
            self.stop("no harness is left")

    def run(self, poll: Callable[["Project"], None], on_stop: Callable[[], None]) -> ProjectResult:
        """`poll` is called many times a second, and `on_stop` once the campaigns have been told to stop."""
        out = self.settings.out
        with contextlib.ExitStack() as stack:
            stack.enter_context(claim_folder(out, f"{out}: another project is running here; stop it first"))
            scheduler = Scheduler(self._slots(stack), len(self._programs), self.settings.random_seed)
            for name, program in self._programs.items():
                self._add(name, program)
            self._began, scan_at = time.monotonic(), _SCAN_S
            while not self.stop_reason:
                scheduler.tend(self.members)
                poll(self)
                time.sleep(_TICK_S)
                self._check_limits()
                if self.seconds > scan_at:
                    self._scan()
                    self._add_written()
                    scan_at = self.seconds + _SCAN_S
            seconds = self.seconds
            for member in self.members:
                member.set_turn(dataclasses.replace(member.turn, runs=False))
                member.stop(self.stop_reason)
            on_stop()
            while any(member.was_launched and not member.has_ended for member in self.members):
                poll(self)
                time.sleep(_TICK_S)
            poll(self)
        if not any(member.stats for member in self.members) and all(one.problem for one in self.members):
            raise UsageError(f"{self.folder}: no harness could start")
        return ProjectResult.of(self.members, out, self.stop_reason, seconds, len(self.edges))
