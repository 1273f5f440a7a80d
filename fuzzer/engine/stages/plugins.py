"""Mutator plugins as arms of a bandit: each one's `mutate`, and havoc followed by its `repair`."""

from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.agents.mutator.validation import live_operands
from fuzzer.base.errors import RunError
from fuzzer.base.resources import cache_dir
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.feedback.evaluator import Gain
from fuzzer.engine.messages import Notice, Plugin, PluginTally
from fuzzer.engine.schedulers.bandit import Bandit
from fuzzer.engine.schedulers.corpus import CorpusEntry
from fuzzer.engine.stages.havoc import MIXES, Havoc
from fuzzer.engine.state import FuzzerState
from fuzzer.mutators.host import PluginError, PluginHost
from fuzzer.target.elf import NONE
from fuzzer.target.native import Bytes, ffi, lib

STAGE_PREFIX = "mutator-"
_SEEDS_SCANNED = 1500
_BATCH_BYTES = 1 << 20
# The frontier queue cannot work on a seed that only the plugin keeps valid, so the plugin does.
_CLOSEST_SHARE = 0.3


@dataclass(eq=False)
class _Loaded:
    name: str
    host: PluginHost
    tally: PluginTally
    sites: list[int]
    branch_edges: list[int]
    side_edges: list[int]
    reaching: list[CorpusEntry] = field(default_factory=list)  # seeds that reach its branch
    behind: list[CorpusEntry] = field(default_factory=list)  # seeds that take the side, and its own finds
    closest: list[CorpusEntry] = field(default_factory=list)  # frontier seeds that it made

    def note(self, seed: CorpusEntry, edges: Bytes) -> None:
        if any(edges[edge] for edge in self.branch_edges):
            self.reaching.append(seed)
        if any(edges[edge] for edge in self.side_edges):
            self.behind.append(seed)


class PluginStage:
    def __init__(self, state: FuzzerState, havoc: Havoc) -> None:
        self._state, self._havoc = state, havoc
        self._bandit = Bandit(state.rng, 0.999)
        self._arms: dict[int, tuple[_Loaded, bool]] = {}  # and whether the arm repairs
        self._loaded: list[_Loaded] = []
        self.tallies: dict[str, PluginTally] = {}
        state.evaluator.on_seed.append(self._note_seed)

    def load(self, plugin: Plugin) -> None:
        state, graph, settings = self._state, self._state.executor.graph, self._state.settings
        tally = self.tallies.setdefault(plugin.name, PluginTally())
        try:
            slice_s = None if state.clock.counted else 4 * state.round_s
            sandbox, cache = Sandbox(settings.sandbox), Path(cache_dir())
            host = PluginHost(plugin.library, sandbox, cache, settings.max_input, slice_s=slice_s)
        except RunError as error:
            self._set_aside(plugin.name, error)
            return
        sides = graph.sides[graph.sides_named(plugin.branch or "")]
        branches = graph.branches[sides["branch"]]
        sites = [site for site in branches["site"].tolist() if site != NONE]
        loaded = _Loaded(plugin.name, host, tally, sites, branches["edge"].tolist(), sides["edge"].tolist())
        for seed in state.corpus.seeds[-_SEEDS_SCANNED:] if len(sides) else ():
            loaded.note(seed, state.executor.edges(seed.data))
        self._loaded.append(loaded)
        for repairs, offered in ((False, host.has_mutate), (True, host.has_repair)):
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

    def _note_seed(self, seed: CorpusEntry, edges: Bytes, _: int) -> None:
        for loaded in self._loaded:
            loaded.note(seed, edges)

    def _set_aside(self, name: str, error: RunError) -> None:
        self.tallies[name].failure = str(error).partition("\n")[0]
        self._arms = {arm: use for arm, use in self._arms.items() if use[0].name != name}
        self._state.report(Notice(f"{name} is set aside: {self.tallies[name].failure}"))

    def ready(self) -> bool:
        return bool(self._arms and self._state.corpus.seeds)

    def _pick(self, seeds: list[CorpusEntry]) -> CorpusEntry:
        """Recent seeds are likelier, and of two the more favoured wins."""
        drawn = [seeds[int(len(seeds) * self._state.random.random() ** 0.5)] for _ in range(2)]
        weights = self._state.corpus.weights()
        return max(drawn, key=lambda seed: weights[seed.number])

    def _mutants(self, loaded: _Loaded, repairs: bool) -> tuple[CorpusEntry, bytes]:
        state, rng = self._state, self._state.random
        preferred = loaded.behind if repairs else loaded.reaching
        seed = self._pick(preferred if preferred and rng.random() < 0.9 else state.corpus.seeds)
        if loaded.closest and rng.random() < _CLOSEST_SHARE:
            seed = rng.choice(loaded.closest)
        runs = min(state.begin_round(seed), _BATCH_BYTES // (len(seed.data) + 64) + 1)
        if not repairs:
            operands = live_operands(state.executor, seed.data, loaded.sites)
            other = self._pick(state.corpus.seeds).data
            return seed, loaded.host.mutate(seed.data, runs, rng.getrandbits(64), operands, other)

        def repair(packed: bytes) -> bytes:
            return loaded.host.repair(packed, rng.getrandbits(64))

        data = self._havoc.prepare(seed, rng.choice(MIXES), repair)
        return seed, repair(state.executor.havoc_batch(data, state.settings.max_input, runs))

    def run(self) -> float:
        state, start = self._state, self._state.clock.now()
        arm = self._bandit.choose(list(self._arms))
        loaded, repairs = self._arms[arm]
        try:
            seed, packed = self._mutants(loaded, repairs)
        except PluginError as error:
            self._set_aside(loaded.name, error)
            return 0
        loaded.tally.calls = loaded.host.calls
        stage, known = STAGE_PREFIX + loaded.name, len(state.corpus.seeds)
        state.begin_round(seed, 2)
        lib.ff_run_packed(state.executor.c, ffi.from_buffer("uint8_t[]", packed), len(packed))
        gain = state.evaluate(stage, seed)
        self.credit(stage, gain)
        if gain.closest:
            current = {goal.seed for goal in state.frontier.open.values()}
            loaded.closest = [seed for seed in (*loaded.closest, *gain.closest) if seed in current]
        loaded.behind += [
            find for find in state.corpus.seeds[known:] if find not in loaded.behind[-gain.finds :]
        ]
        self._bandit.reward(arm, gain.wins, state.rounds_since(start))
        return gain.wins
