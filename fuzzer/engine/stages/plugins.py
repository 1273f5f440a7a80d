"""Mutator plugins as arms of a bandit: each one's `mutate`, and havoc followed by its `repair`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.feedback.evaluator import Gain
from fuzzer.engine.messages import Notice, Plugin, PluginTally
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages.havoc import MIXES, Havoc
from fuzzer.engine.state import FuzzerState
from fuzzer.mutators.abi import OperandKind, Operands
from fuzzer.mutators.host import Abi, PluginError, PluginHost
from fuzzer.target.arrays import Bytes
from fuzzer.target.cfg import SideSet
from fuzzer.target.executor import Executor

STAGE_PREFIX = "mutator-"
_ENTRIES_SCANNED = 1500
_BATCH_BYTES, _OPERANDS = 1 << 20, 32
# Havoc would break an input that only the plugin can keep valid. So the plugin spends this share of its
# rounds on the closest inputs that it made, in place of the frontier stage.
_CLOSEST_SHARE = 0.3


@dataclass(eq=False)
class _Loaded:
    name: str
    host: PluginHost
    tally: PluginTally
    sides: SideSet  # the side that it was written for, if any
    reaching: list[CorpusEntry] = field(default_factory=list)  # entries that reach its branch
    behind: list[CorpusEntry] = field(default_factory=list)  # entries that take the side, and its own finds
    closest: list[CorpusEntry] = field(default_factory=list)  # closest inputs of the frontier that it made

    def note(self, entry: CorpusEntry, edges: Bytes) -> None:
        if self.sides.reached_by(edges):
            self.reaching.append(entry)
        if self.sides.taken_by(edges):
            self.behind.append(entry)


def live_operands(executor: Executor, data: bytes, sites: Sequence[int]) -> list[Operands]:
    """What `sites` compare when the target runs `data`, in the form that a plugin gets."""
    found = (
        itertools.islice(executor.comparisons.operands(data, _OPERANDS, sites), _OPERANDS) if sites else ()
    )
    return [Operands(one.left, one.right, OperandKind[one.kind.upper()]) for _, one in found]


class PluginStage:
    def __init__(self, state: FuzzerState, havoc: Havoc) -> None:
        self._state, self._havoc = state, havoc
        self._bandit = Bandit(state.rng, 0.999)
        self._arms: dict[int, tuple[_Loaded, bool]] = {}  # and whether the arm repairs
        self._loaded: list[_Loaded] = []
        self.tallies: dict[str, PluginTally] = {}
        state.evaluator.on_entry.append(self._note_entry)

    def load(self, plugin: Plugin) -> None:
        state, graph, settings = self._state, self._state.executor.graph, self._state.settings
        tally = self.tallies.setdefault(plugin.name, PluginTally())
        try:
            slice_s = None if state.clock.counted else 4 * state.round_s
            host = PluginHost(plugin.library, Sandbox(settings.sandbox), settings.max_input, slice_s=slice_s)
        except RunError as error:
            self._set_aside(plugin.name, error)
            return
        sides = graph.sides_named(plugin.branch or "")
        loaded = _Loaded(plugin.name, host, tally, graph.locate(sides))
        for entry in state.corpus.entries[-_ENTRIES_SCANNED:] if sides else ():
            loaded.note(entry, state.executor.edges(entry.data))
        self._loaded.append(loaded)
        for repairs, offered in (
            (False, host.has_mutate),
            (True, host.has_repair and not settings.custom_mutator_only),
        ):
            if offered:
                self._arms[self._bandit.add()] = (loaded, repairs)

    def close(self) -> None:
        for loaded in self._loaded:
            loaded.host.close()

    def credit(self, stage: str, gain: Gain) -> None:
        if stage.startswith(STAGE_PREFIX):
            tally = self.tallies.setdefault(stage.removeprefix(STAGE_PREFIX), PluginTally())
            tally.finds += gain.finds
            tally.edges += gain.edges

    def _note_entry(self, entry: CorpusEntry, edges: Bytes, _: int) -> None:
        for loaded in self._loaded:
            loaded.note(entry, edges)

    def _set_aside(self, name: str, error: RunError) -> None:
        self.tallies[name].failure = str(error).partition("\n")[0]
        self._arms = {arm: use for arm, use in self._arms.items() if use[0].name != name}
        self._state.report(Notice(f"{name} is set aside: {self.tallies[name].failure}"))

    def ready(self) -> bool:
        return bool(self._arms and self._state.corpus.entries)

    def _pick(self, entries: list[CorpusEntry]) -> CorpusEntry:
        """Recent entries are likelier, and of two the more favoured wins."""
        drawn = [entries[int(len(entries) * self._state.random.random() ** 0.5)] for _ in range(2)]
        weights = self._state.corpus.weights()
        return max(drawn, key=lambda entry: weights[entry.number])

    def _hints(self, entry: CorpusEntry) -> bytes:
        havoc = self._state.executor.havoc
        havoc.collect_operands(entry.data, _OPERANDS, is_encoded=True)
        return havoc.hints()

    def _mutants(self, loaded: _Loaded, repairs: bool) -> tuple[CorpusEntry, bytes]:
        state, rng = self._state, self._state.random
        preferred = loaded.behind if repairs else loaded.reaching
        entry = self._pick(preferred if preferred and rng.random() < 0.9 else state.corpus.entries)
        if loaded.closest and rng.random() < _CLOSEST_SHARE:
            entry = rng.choice(loaded.closest)
        runs = min(state.begin_round(entry), _BATCH_BYTES // (len(entry.data) + 64) + 1)
        if not repairs:
            operands = live_operands(state.executor, entry.data, loaded.sides.sites)
            other = self._pick(state.corpus.entries).data
            hints = self._hints(entry) if loaded.host.abi is Abi.LIBFUZZER else b""
            return entry, loaded.host.mutate(entry.data, runs, rng.getrandbits(64), operands, other, hints)

        def repair(packed: bytes) -> bytes:
            return loaded.host.repair(packed, rng.getrandbits(64))

        data = self._havoc.prepare(entry, rng.choice(MIXES), repair)
        return entry, repair(state.executor.havoc.mutants(data, state.settings.max_input, runs))

    def run(self) -> float:
        state, start = self._state, self._state.mark()
        arm = self._bandit.choose(list(self._arms))
        loaded, repairs = self._arms[arm]
        try:
            entry, packed = self._mutants(loaded, repairs)
        except PluginError as error:
            self._set_aside(loaded.name, error)
            return 0
        loaded.tally.calls = loaded.host.calls
        stage, known = STAGE_PREFIX + loaded.name, len(state.corpus.entries)
        state.begin_round(entry, 2)
        state.executor.run_packed(packed)
        gain = state.evaluate(stage, entry)
        self.credit(stage, gain)
        if gain.closest:
            current = {branch.entry for branch in state.frontier.open.values()}
            loaded.closest = [entry for entry in (*loaded.closest, *gain.closest) if entry in current]
        loaded.behind += [
            find for find in state.corpus.entries[known:] if find not in loaded.behind[-gain.finds :]
        ]
        self._bandit.reward(arm, gain.wins, state.rounds_since(start))
        return gain.wins
