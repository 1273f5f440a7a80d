"""Stored generators as a stage: a round runs one script with a new random seed, and tries what it wrote."""

import time
from collections import Counter
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.campaign.extension import Extension
from fuzzer.engine.campaign.supervisor import Campaign
from fuzzer.engine.messages import Notice, Origin
from fuzzer.engine.state import FuzzerState
from fuzzer.output.written import generator_scripts

_SCAN_S, _TIMEOUT_S, _TRYING_S = 1.0, 10.0, 3.0
_MOST_FAILURES = 3  # in a row
# A run lasts hundreds of rounds, too long for the bandit alone to ration. So the stage then rests for that
# many times as long: the least after a new edge, and twice as long after each run without.
_LEAST_REST, _MOST_REST = 2, 64


class GeneratorStage:
    def __init__(self, state: FuzzerState) -> None:
        self._state, self._instance = state, state.settings.out / state.settings.name
        self._scripts: dict[Path, str] = {}
        self._failures, self._barren = Counter[Path](), Counter[Path]()
        self._scan_at = self._rest_until = 0.0
        self._rest = _LEAST_REST

    def ready(self) -> bool:
        if (now := time.monotonic()) > self._scan_at:
            found, self._scan_at = generator_scripts(self._instance).items(), now + _SCAN_S
            working = {script: stage for script, stage in found if self._failures[script] < _MOST_FAILURES}
            if working.keys() - self._scripts.keys():
                self._rest, self._rest_until = _LEAST_REST, now
            self._scripts = working
        return bool(self._scripts) and now >= self._rest_until

    def _inputs(self, script: Path) -> list[bytes]:
        from fuzzer.agents.generator.collect import GeneratorFailed, generate  # slow to import

        state, settings = self._state, self._state.settings
        try:
            seed = state.random.getrandbits(48)
            files = generate(script, Sandbox(settings.sandbox), settings.max_input, seed, _TIMEOUT_S)
        except (GeneratorFailed, RunError, OSError) as error:
            self._failures[script] += 1
            if self._failures[script] == _MOST_FAILURES:
                state.report(Notice(f"{script} is set aside: {' '.join(str(error).split())[:300]}"))
            return []
        del self._failures[script]
        return [data for data in dict.fromkeys(files.values()) if data and len(data) <= settings.max_input]

    def run(self) -> float:
        state, began, scripts = self._state, time.monotonic(), list(self._scripts)
        [script] = state.random.choices(scripts, [1 / (1 + self._barren[one]) ** 2 for one in scripts])
        inputs, wins, edges = self._inputs(script), 0.0, 0
        state.random.shuffle(inputs)
        state.clock.allow(None)
        deadline = time.monotonic() + _TRYING_S
        for data in inputs:
            if state.executor.must_stop or time.monotonic() > deadline:
                break
            _, gain = state.try_input(data, Origin(self._scripts[script]))
            wins, edges = wins + gain.wins, edges + gain.edges
        self._barren[script] = 0 if edges else self._barren[script] + 1
        self._rest = _LEAST_REST if edges else min(2 * self._rest, _MOST_REST)
        self._rest_until = time.monotonic() + self._rest * (time.monotonic() - began)
        return wins


class Generators(Extension):
    """A run that must repeat exactly goes without them, unless it has an agent: they take real time."""

    def __init__(self, has_agent: bool) -> None:
        self._has_agent = has_agent

    def start(self, campaign: Campaign) -> None:
        if self._has_agent or (
            generator_scripts(campaign.output.folder) and not campaign.settings.repeatable
        ):
            campaign.extra_stages.append(GeneratorStage)
