"""`fuzzer rest run`: putting the parts together, sharing the budget between them, and ending cleanly."""

import contextlib
import dataclasses
import itertools
import json
import random
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import Notify, counted
from fuzzer.base.version import __version__
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.rest import selection
from fuzzer.rest.exploration import explorers
from fuzzer.rest.exploration.planner import ModelPlanner
from fuzzer.rest.exploration.sender import Sender, TargetLost
from fuzzer.rest.exploration.session import Session
from fuzzer.rest.generation import accounts, payloads
from fuzzer.rest.generation.dictionary import Dictionary
from fuzzer.rest.http.client import Budget, BudgetSpent, Client
from fuzzer.rest.http.credentials import Credentials, own_names
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.results.findings import Findings
from fuzzer.rest.results.log import FORMAT, Log, Record
from fuzzer.rest.results.replay import Replayer
from fuzzer.rest.results.trace import trace_lines
from fuzzer.rest.settings import Explorer, Settings, Strategy
from fuzzer.rest.spec.dependencies import Graph
from fuzzer.rest.spec.documents import public_name
from fuzzer.rest.spec.operations import Spec

_STEADY_SHARE = 0.1  # Of the budget used so far, for minimising as findings come.
_FINAL_SHARE = 0.2  # The most that is kept for minimising at the end.
_PROGRESS_S = 5.0
_ORDINARY_REQUEST_S = 0.02


@dataclass(frozen=True)
class Ending:
    folder: Path
    summary: Record
    findings: list[Record]
    failure: str  # Why the campaign could not go on, or tested nothing; otherwise empty.


def run_campaign(settings: Settings, agent: AgentSettings | None, notify: Notify) -> Ending:
    if settings.uses_model and agent is None:
        raise UsageError("--explorer llm_guided and --strategy llm need a model; add --agent NAME")
    if (settings.strategy is Strategy.LLM_PREGENERATED) != bool(settings.llm_payloads):
        raise UsageError("--strategy llm_pregenerated and --llm-payloads FILE go together; give both")
    dictionary = Dictionary(settings.dictionaries_dir)
    spec = selection.load(settings.scope)
    written = payloads.load_for(settings.llm_payloads, spec) if settings.llm_payloads else {}
    for note in [*(f"skipped {key}: {why}" for key, why in spec.skipped.items()), *spec.warnings]:
        notify(note)
    with contextlib.closing(_Connection(settings, spec)) as connection:
        connection.log_in()
        folder = _new_folder(settings)
        bridge = Bridge(agent, folder) if settings.uses_model and agent else None
        if bridge:
            bridge.check(notify)
        campaign = _Campaign(settings, spec, connection, dictionary, folder, bridge, notify)
        campaign.session.payloads.update(written)
        return campaign.run()


def _new_folder(settings: Settings) -> Path:
    stem = re.sub(r"[^\w+-]", "_", settings.label)[:60] + time.strftime("-%Y%m%d-%H%M%S")
    try:
        settings.log_dir.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = settings.log_dir / (stem if number == 1 else f"{stem}-{number}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise UsageError(f"--log-dir {settings.log_dir}: {error.strerror}; choose another folder") from None
    return folder


class _Connection:
    """The client with its credentials. It comes first, so that a failed login leaves no folder behind."""

    def __init__(self, settings: Settings, spec: Spec) -> None:
        scope, login = settings.scope, settings.login
        public = " ".join([scope.target or "", spec.base_path, *spec.operations])
        budget = Budget(settings.max_requests or float("inf"), settings.time_budget_s or float("inf"))
        self.masker = Masker(scope.auth_headers, public)
        self.client = Client(settings, spec.base_path, budget)
        self.credentials = Credentials(login, spec, self.client, self.masker) if login else None
        self.identity = accounts.Identity(own_names(login) if login else ())
        self.headers = list(scope.auth_headers)

    def log_in(self) -> None:
        if self.credentials:
            try:
                self.credentials.renew()
            except BudgetSpent:
                raise UsageError(
                    "--rate-limit leaves no time to log in; raise it, or --time-budget"
                ) from None
            name = self.credentials.header[0].lower()
            self.headers = [*(h for h in self.headers if h[0].lower() != name), self.credentials.header]
        for _, value in self.headers:
            self.identity.add_header(value)

    def close(self) -> None:
        self.client.close()


class _Campaign:
    def __init__(
        self,
        settings: Settings,
        spec: Spec,
        connection: _Connection,
        dictionary: Dictionary,
        folder: Path,
        bridge: Bridge | None,
        notify: Notify,
    ) -> None:
        masker = self._masker = connection.masker
        rng = random.Random(settings.seed)
        graph = Graph(spec.operations.values())
        self._settings, self._spec, self._folder, self._bridge = settings, spec, folder, bridge
        self._notify: Notify = lambda text: notify(masker.text(text))
        self._client, self._budget = connection.client, connection.client.budget
        self._budget.start()
        self._log = Log(folder, masker)
        if settings.verbose:
            self._log.on_record = self._trace
        auth_names = self._auth_names = [name for name, _ in connection.headers]
        self._findings = Findings(
            folder / "findings",
            self._log,
            masker,
            self._client.base_url,
            auth_names,
            settings.timeout_s,
            spec.base_path,
        )
        sender = self._sender = Sender(
            self._client,
            connection.credentials,
            connection.identity,
            graph.operations,
            self._log,
            masker,
            self._findings,
            self._notify,
        )
        self._replayer = Replayer(lambda step: sender.send(step, replaying=True), rng)
        unguarded = selection.unguarded(settings.scope, spec)
        self._guarded = [
            op.key for op in graph.operations if op not in unguarded and accounts.guarded_kind(graph, op)
        ]
        allowed = selection.allowed(settings.scope, spec)
        self.session = Session(
            graph, unguarded, allowed, settings, dictionary, sender, self._findings, masker, rng
        )
        self.session.between_moves = self._between_moves
        self._planner = bridge and ModelPlanner(bridge, spec, self.session, masker, self._notify)
        self._minimised, self._minimising_share = 0, 0.0
        self._next_progress_s = _PROGRESS_S

    def run(self) -> Ending:
        self._log.write("settings", **self._settings_record())
        self._notify(
            f"{len(self._spec.operations)} operations at {self._client.base_url}; results in {self._folder}"
        )
        if self._guarded:
            self._notify(
                f"{counted(len(self._guarded), 'operation')} could end our access, such as "
                f"{self._guarded[0]}; those go only to resources that we made"
            )
        failure = ""
        try:
            self._explore_and_minimise()
        except BudgetSpent as limit:
            stopped_by = str(limit)
        except KeyboardInterrupt:
            stopped_by = "interruption"
        except TargetLost as error:
            stopped_by = failure = self._masker.text(str(error))
        finally:
            if self._planner:
                self._planner.close()
        model = None
        if self._planner and self._bridge:
            model = {**self._planner.counts, "spent": str(self._bridge.spent)}
        failure = failure or self._sender.access.why_nothing_was_tested()
        last = self._sender.access_lost_after
        self._log.write(
            "end",
            at_s=round(self._budget.elapsed_s, 3),
            stopped_by=stopped_by,
            model=model,
            held_back=self.session.held_back,
            failure=failure or None,
            access_lost_after=last and {"number": last.number, "operation": last.operation.key},
        )
        self._log.close()
        summary = self._log.tally.summary()
        write_atomic(self._folder / "summary.json", json.dumps(summary, indent=1) + "\n")
        return Ending(self._folder, summary, list(self._log.tally.findings.values()), failure)

    def _trace(self, record: Record) -> None:
        for line in trace_lines(record):
            self._notify(line)

    def _explore_and_minimise(self) -> None:
        try:
            self._explore()
        except BudgetSpent:
            if self._settings.minimise_time_s:
                self._budget.seconds = self._budget.elapsed_s + self._settings.minimise_time_s
                while self._findings.pending:
                    self._findings.minimise_next(self._replayer)
            raise

    def _explore(self) -> None:
        explorer, budget = self._settings.explorer, self._budget
        if explorer in (Explorer.BFS, Explorer.BFS_FAST):
            explorers.breadth_first(self.session, fast=explorer is Explorer.BFS_FAST)
        elif self._settings.time_budget_s:
            explorers.Thompson(self.session, lambda: budget.elapsed_s / _ORDINARY_REQUEST_S).run()
        else:  # No clock steers the run, so a seed repeats it.
            explorers.Thompson(self.session, lambda: budget.requests).run()

    def _between_moves(self) -> None:
        budget = self._budget
        budget.check()
        while self._findings.pending and self._minimising_is_due():
            before = budget.used
            self._findings.minimise_next(self._replayer)
            self._minimised += 1
            self._minimising_share += budget.used - before
        if self._planner:
            self._planner.attend()
        if budget.elapsed_s >= self._next_progress_s:
            self._next_progress_s = budget.elapsed_s + _PROGRESS_S * (1 if budget.elapsed_s < 120 else 12)
            self._notify(
                f"{budget.elapsed_s:.0f} s: {budget.requests} requests, {len(self.session.working)} "
                f"of {len(self._spec.operations)} operations with a 2xx, {len(self._findings)} findings"
            )

    def _minimising_is_due(self) -> bool:
        used = self._budget.used
        if self._settings.minimise_time_s and not self._settings.max_requests:
            return self._minimising_share < _STEADY_SHARE * used
        each = self._minimising_share / self._minimised if self._minimised else _FINAL_SHARE
        needed = min(_FINAL_SHARE, each * (3 + 2 * len(self._findings.pending)))
        return self._minimising_share < _STEADY_SHARE * used or 1 - used <= needed

    def _settings_record(self) -> dict[str, Any]:
        settings = dataclasses.asdict(self._settings)
        scope = settings.pop("scope")
        if login := self._settings.login:  # Its values and its command may hold secrets.
            settings["login"] = login.method or "command"
        scope["auth_headers"] = self._auth_names
        scope |= {"spec": public_name(scope["spec"]), "target": self._client.base_url}
        return {
            "format": FORMAT,
            "version": __version__,
            "label": self._settings.label,
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "title": self._spec.title,
            **scope,
            **{name: str(value) if isinstance(value, Path) else value for name, value in settings.items()},
            "agent": self._bridge and self._bridge.settings.agent,
            "operations": list(self._spec.operations),
            "skipped": self._spec.skipped,
            "guarded": self._guarded,
        }
