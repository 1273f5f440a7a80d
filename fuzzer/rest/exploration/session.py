"""One attempt at an operation: make what it needs, build the request, send it, and learn from the reply."""

import collections
import dataclasses
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fuzzer.rest.exploration.sender import Sender, release_reply
from fuzzer.rest.generation import accounts
from fuzzer.rest.generation.binding import Binder, Wish
from fuzzer.rest.generation.dictionary import Dictionary
from fuzzer.rest.generation.generator import Draft, Generator, Style
from fuzzer.rest.generation.negative_cases import NegativeCase, faults_of, inject
from fuzzer.rest.generation.pool import Pool, Resource
from fuzzer.rest.generation.values import Scalars
from fuzzer.rest.http.client import BudgetSpent, Trouble
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step, sequence_of
from fuzzer.rest.http.wire import Values
from fuzzer.rest.results import checks, messages
from fuzzer.rest.results.checks import Flaw, Symptom
from fuzzer.rest.results.findings import Findings
from fuzzer.rest.results.replay import stripped
from fuzzer.rest.settings import Settings
from fuzzer.rest.spec import names, trees
from fuzzer.rest.spec.dependencies import Graph, Kind, names_its_resource
from fuzzer.rest.spec.operations import Operation

_MOST_TIMEOUTS = 3  # After that an operation is left alone.
_MOST_IDLE = 5000  # Attempts in a row that send nothing.
_DEEPEST_PROVISION = 4
_CHECK_GAP = 10  # Moves between two looks at whether a resource of one kind still exists.


@dataclass(frozen=True)
class Move:
    operation: Operation
    style: Style = Style.LEARNED
    fault: NegativeCase | None = None
    payload: Values | None = None
    near: Resource | None = None
    related: Sequence[Step] = ()
    nowhere: bool = False  # Address a resource that does not exist, or that is only a guess.


class Session:
    def __init__(
        self,
        graph: Graph,
        unguarded: Collection[Operation],
        allowed: Collection[Operation],
        settings: Settings,
        dictionary: Dictionary,
        sender: Sender,
        findings: Findings,
        masker: Masker,
        rng: random.Random,
    ) -> None:
        self.graph = graph
        self.rng = rng
        self.pool = Pool(graph, rng)
        self.working = sender.access.working
        self.payloads: dict[Operation, list[Values]] = {}
        self.refusals: dict[Operation, tuple[Step, str]] = {}  # The last one of each, and what it said.
        self.held_back: collections.Counter[str] = collections.Counter()  # By the guard, for each operation.
        self.moves = 0
        self.novelty = 0  # Rises with each new status of an operation, and each new finding.
        self.between_moves: Callable[[], None] = lambda: None
        self.settings = settings
        self._unguarded = unguarded
        self._allowed = allowed
        self._dictionary = dictionary
        self._sender = sender
        self._findings = findings
        self._masker = masker
        self._identity = sender.identity
        scalars = Scalars(rng, dictionary)
        self._binder = Binder(self.pool, scalars, self._identity, rng)
        self._generator = Generator(graph, self._binder, scalars, dictionary, rng)
        self._outcomes: set[tuple[Operation, int]] = set()
        self._recent_changes: collections.deque[Step] = collections.deque(maxlen=8)
        self._timeouts: collections.Counter[Operation] = collections.Counter()
        self._payloads_used: collections.Counter[Operation] = collections.Counter()
        self._asked_for: collections.Counter[Kind] = collections.Counter()  # Since it was last provided.
        self._checked: dict[Kind, int] = {}
        self._naming_refused: collections.Counter[Operation] = collections.Counter()  # In a row.
        self._needs_no_options: set[Operation] = set()
        self._idle = 0

    def is_ready(self, operation: Operation) -> bool:
        """Whether what the operation's path needs is known, or is ours to name."""
        kind = self.graph.kind_of(operation)
        if kind and names_its_resource(operation):
            kind = kind.parent
        return kind is None or self._binder.available(kind)

    def faults(self, operation: Operation) -> list[NegativeCase]:
        """Every fault that may be put into the operation, to be taken from the end."""
        guarded = self._guarded(operation)
        # `1` or `*` in place of an account's name could mean ours.
        faults = [
            f for f in faults_of(operation, self._dictionary) if not (guarded and f.pointer[0] == "path")
        ]
        self.rng.shuffle(faults)
        # A body of the wrong type meets the code that runs before validation, and there are few such faults.
        return sorted(faults, key=lambda fault: fault.pointer == ("body",) and fault.changes_type)

    def play(self, move: Move) -> Draft | None:
        """The request as sent; None if it had to be held back."""
        self.between_moves()
        self.moves += 1
        draft = self._attempt(move, 0)
        self._idle = 0 if draft else self._idle + 1
        if self._idle > _MOST_IDLE:
            raise BudgetSpent("lack of requests that may be sent")
        return draft

    def _attempt(self, move: Move, depth: int) -> Draft | None:
        operation = move.operation
        if self._timeouts[operation] >= _MOST_TIMEOUTS:
            return None
        resource = self._resource_for(move, depth)
        payload = self._next_payload(move) if move.payload is None else move.payload
        draft = self._generator.draft(
            operation, resource, Style.MINIMAL if payload else move.style, move.related
        )
        step, address = draft.step, dict(draft.step.values.get("path", {}))
        if payload:
            self._generator.overlay(draft, payload)
        if move.fault:
            inject(move.fault, draft, self._generator)
        if moved := step.values.get("path", {}) != address:
            draft.resource = self._readdressed(step, resource)
        # Steps of a model's plan may set a scene that no value shows.
        step.after += [earlier for earlier in move.related if earlier.reply.ok and not earlier.operation.safe]
        if self._has_forbidden_value(step) or self._endangers_account(step, moved):
            self.held_back[operation.key] += 1
            return None
        if len(sequence_of(step)) > self.settings.max_sequence_length:
            return None
        self._sender.send(step)
        self._judge(draft)
        self._learn(draft)
        # An option, such as a dry run or another branch, can change what a DELETE means.
        if operation.method == "DELETE" and step.reply.ok and not step.fault and not stripped([step]):
            self._check_gone(draft)
        if draft.resource and not step.fault:
            self._check_still_there(step, draft.resource)
        release_reply(step)
        return draft

    def _next_payload(self, move: Move) -> Values | None:
        """A model's payloads come first, in turn; after that they take half of the requests."""
        payloads, used = self.payloads.get(move.operation, ()), self._payloads_used[move.operation]
        if not payloads or move.fault or (used >= len(payloads) and self.rng.random() < 0.5):
            return None
        self._payloads_used[move.operation] += 1
        return payloads[used % len(payloads)]

    def _guarded(self, operation: Operation) -> Kind | None:
        return None if operation in self._unguarded else accounts.guarded_kind(self.graph, operation)

    def _has_forbidden_value(self, step: Step) -> bool:
        """The operation may be sent, but one of these values makes it into one that may not."""
        operation = step.operation
        must_only_read = self.settings.scope.read_only and operation not in self._allowed
        if must_only_read and accounts.asks_for_a_change(step):
            return True
        if operation in self._unguarded:
            return False
        return accounts.asks_to_end_access(step, is_guarded=bool(self._guarded(operation)))

    def _endangers_account(self, step: Step, moved: bool) -> bool:
        operation = step.operation
        if operation in self._unguarded:
            return False
        if not accounts.concerns_accounts(self.graph, operation):
            return False
        if guarded := self._guarded(operation):
            own = [step.values["path"][name] for name in self.graph.levels[operation][-1].parameters]
            # A parameter with few values, such as an enum, gives a real address even when made up.
            fixed = all("enum" in schema or "const" in schema for schema in guarded.need.schemas)
            if moved or fixed or any(map(self._identity.includes, own)):
                return True
        for pointer, value in trees.walk({key: step.values.get(key) for key in ("body", "query")}):
            if self._identity.includes(value) and (isinstance(value, str) or pointer[-1] == "id"):
                return True
        return False

    def _resource_for(self, move: Move, depth: int) -> Resource | None:
        operation = move.operation
        if (kind := self.graph.kind_of(operation)) is None:
            return None
        last = self.graph.shapes[operation][-1]
        on_item = self.graph.is_on_item(operation)
        damages = not operation.safe and (
            on_item or operation.method == "DELETE" or not names.is_plural(last)
        )
        # A little-used resource may lack what an action needs, so once refused it gets good ones too.
        if not on_item and operation in self.refusals and operation not in self.working:
            damages = False
        wish = Wish(operation, move.related, move.near, kind if damages else None, self._guarded(operation))
        if move.nowhere:
            return self._binder.invent(kind, wish)
        if names_its_resource(operation) and self._should_name(move, kind, depth):
            if kind.parent and not self._binder.available(kind.parent):
                self._provide(kind.parent, wish, depth)
            return self._binder.invent(kind, wish, unused=True)
        resource = self._binder.find(kind, wish)
        spare_wanted = (
            resource and damages and on_item and not move.related and self._binder.is_precious(resource)
        )
        if (resource is None or spare_wanted) and (
            made := self._provide(kind, wish, depth, create=bool(spare_wanted))
        ):
            related = [*move.related, made.step]
            resource = (
                self._binder.find(kind, dataclasses.replace(wish, related=related, near=None)) or resource
            )
        return resource or self._binder.invent(kind, wish)

    def _should_name(self, move: Move, kind: Kind, depth: int) -> bool:
        """PUT and POST on an item either create it or change one that exists; try both."""
        if not self._binder.available(kind):
            return True
        if move.payload is not None:  # In a model's plan, POST creates and PUT takes what there is.
            return move.operation.method == "POST"
        if refused := self._naming_refused[move.operation]:
            return self.rng.random() < 0.3 / refused
        if depth:
            return True
        if move.operation.method == "PUT" and move.near:
            return False
        return self.rng.random() < (0.8 if move.operation.method == "POST" else 0.35)

    def _provide(self, kind: Kind, wish: Wish, depth: int, create: bool = False) -> Draft | None:
        """Run an operation that makes or lists resources of `kind`."""
        self._asked_for[kind] += 1
        asked = self._asked_for[kind]
        # Only at powers of two, so that a kind that can't be had costs little.
        if asked & (asked - 1) or depth >= min(_DEEPEST_PROVISION, self.settings.max_sequence_length - 1):
            return None
        producers = kind.creators + ([] if create or kind is wish.ours_only else kind.listers)
        if not producers:
            return None
        weights = [(5 if p in self.working else 1) / (1 + rank) ** 2 for rank, p in enumerate(producers)]
        producer = self.rng.choices(producers, weights)[0]
        style = Style.PROVEN if producer in self.working else Style.MINIMAL if asked == 1 else Style.LEARNED
        if create and producer in self._needs_no_options:
            style = Style.MINIMAL  # It is about to be damaged, so the cheapest will do.
        made = self._attempt(Move(producer, style, near=wish.near, related=wish.related), depth + 1)
        if made is None or not made.step.reply.ok:
            return None
        if not producer.safe and self._binder.available(kind):
            self._asked_for[kind] = 0
        return made

    def _readdressed(self, step: Step, resource: Resource | None) -> Resource | None:
        """The resource that a request means after a fault or a model has changed its path."""
        result = None
        for level, old in zip(
            self.graph.levels[step.operation], resource.lineage() if resource else (), strict=True
        ):
            values = tuple(step.values["path"][name] for name in level.parameters)
            unchanged = values == old.values and result is old.parent
            result = old if unchanged else self.pool.known(Resource(level.kind, result, values))
        return result

    def _judge(self, draft: Draft) -> None:
        step = draft.step
        if (step.operation, step.reply.status) not in self._outcomes:
            self._outcomes.add((step.operation, step.reply.status))
            self.novelty += 1
        for symptom in checks.symptoms(step, self._masker):
            lineage = draft.resource.lineage() if draft.resource else []
            history = [change for member in lineage for change in member.changes] or [*self._recent_changes]
            self.novelty += self._findings.add(symptom, step, history)

    def _learn(self, draft: Draft) -> None:
        step, resource, operation = draft.step, draft.resource, draft.step.operation
        self._timeouts[operation] += step.reply.trouble is Trouble.TIMEOUT
        if not step.fault:
            said = "" if step.reply.ok else messages.complaint(step, self._masker)
            self._generator.learn(draft, said)
            if step.reply.ok and draft.style is Style.MINIMAL and draft.choices:
                self._needs_no_options.add(operation)
            if resource and resource.unused and not resource.confirmed:
                self._naming_refused[operation] = 0 if step.reply.ok else self._naming_refused[operation] + 1
            if resource:
                self._binder.record(step, resource, operation in self.working)
            if step.reply.ok:
                self._identity.learn(step)
                self.pool.harvest(step, resource)
            else:
                self.refusals[operation] = step, said
        if step.reply.ok and not operation.safe:
            self._recent_changes.append(step)
            if resource:
                for member in resource.lineage():
                    member.changes.append(step)
            if operation.method == "DELETE":
                self.pool.forget(operation, resource)

    def _check_still_there(self, step: Step, resource: Resource) -> None:
        """Other requests rename, move and delete things on the side; look before using one again."""
        moved = step.reply.status in (301, 307, 308)
        if not moved and not (step.reply.status in (404, 410) and step.operation in self.working):
            return
        for member in resource.lineage():
            reader = self.graph.reader(member.kind)
            if moved and reader is None and member is resource and member.served:
                self.pool.lose(member)
            checked_lately = self.moves - self._checked.get(member.kind, -_CHECK_GAP) < _CHECK_GAP
            if member.confirmed and reader and (moved or (reader in self.working and not checked_lately)):
                self._checked[member.kind] = self.moves
                if not (probe := self._read(reader, member)) or probe.reply.status in (
                    301,
                    307,
                    308,
                    404,
                    410,
                ):
                    self.pool.lose(member)
                    return

    def _read(self, reader: Operation, resource: Resource, after: Step | None = None) -> Step | None:
        draft = self._generator.draft(reader, resource, Style.MINIMAL)
        draft.step.after += [after] if after else []
        too_long = len(sequence_of(draft.step)) > self.settings.max_sequence_length
        if too_long or self._has_forbidden_value(draft.step):
            return None
        self._sender.send(draft.step)
        self._judge(draft)
        return draft.step

    def _check_gone(self, deletion: Draft) -> None:
        """After a DELETE, a GET of the same address must fail."""
        reader = self.graph.sibling(deletion.step.operation, "GET")
        accepted_for_later = deletion.step.reply.status == 202
        if not (reader and deletion.resource and self.graph.is_on_item(reader)) or accepted_for_later:
            return
        step = self._read(reader, deletion.resource, after=deletion.step)
        if not step or not step.reply.ok or checks.is_tombstone(step.reply.json):
            return
        # Some operations answer 200 for any address at all.
        nothing = self._binder.invent(
            deletion.resource.kind, Wish(reader, near=deletion.resource.parent), unused=True
        )
        if (control := self._read(reader, nothing)) and not control.reply.ok:
            what = f"{reader.key} still answers {step.reply.status}"
            self.novelty += self._findings.add(
                Symptom(Flaw.USE_AFTER_DELETE, deletion.step.operation.key, what), step
            )
