"""The distinct findings of a campaign. Each is saved when first seen, and again once minimised."""

import enum
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fuzzer.base.files import write_atomic
from fuzzer.rest.http.masking import Masker
from fuzzer.rest.http.steps import Step, prerequisites, sequence_of
from fuzzer.rest.http.wire import encode
from fuzzer.rest.results import checks
from fuzzer.rest.results.checks import Flaw, Symptom
from fuzzer.rest.results.log import FORMAT, Log
from fuzzer.rest.results.replay import Replayer, SetUpFailed, Shows, check_set_up, copy_of, stripped
from fuzzer.rest.results.script import curl_script
from fuzzer.rest.spec import trees

_MOST_PER_PLACE = 12  # An error text with a part that we can't see varies would never stop being new.


class State(enum.Enum):
    SEEN = "not replayed"
    REPLAYED = "replayed"
    MINIMISED = "minimised"
    NOT_REPEATED = "did not repeat"
    SET_UP_FAILED = "set-up failed"  # So the replay says nothing about the flaw.


@dataclass(eq=False)
class Finding:
    id: int
    symptom: Symptom
    steps: list[Step]
    history: list[Step]  # Earlier changes that may have set the scene.
    state: State = State.SEEN
    set_up_failure: str = ""

    @property
    def name(self) -> str:
        return f"{self.id:03}-{self.symptom.flaw.value.replace(' ', '-')}"


class Findings:
    def __init__(
        self,
        folder: Path,
        log: Log,
        masker: Masker,
        base_url: str,
        auth_names: Sequence[str],
        timeout_s: float,
        base_path: str,
    ) -> None:
        self._folder = folder
        self._log = log
        self._masker = masker
        self._script_settings = base_url, auth_names, timeout_s, base_path
        self._found: dict[tuple[Symptom, str], Finding] = {}
        self.pending: list[Finding] = []

    def __len__(self) -> int:
        return len(self._found)

    def add(self, symptom: Symptom, step: Step, history: Sequence[Step] = ()) -> bool:
        """Whether it is new."""
        key = symptom, ""
        if checks.says_nothing(symptom) and key not in self._found:
            # If the valid request fails too, the fault is not the cause.
            key = symptom, trees.show(step.fault_at)
        steps = sequence_of(step)
        if known := self._found.get(key):
            if known in self.pending and known.state is State.SEEN and len(steps) < len(known.steps):
                known.steps, known.history = steps, list(history)
            return False
        alike = sum((s.flaw, s.where) == (symptom.flaw, symptom.where) for s, _ in self._found)
        if alike >= _MOST_PER_PLACE * (5 if symptom.flaw is Flaw.SCHEMA_VIOLATION else 1):
            return False
        finding = self._found[key] = Finding(len(self._found) + 1, symptom, steps, list(history))
        if symptom.flaw is not Flaw.SERVER_DOWN:
            self.pending.append(finding)
        self._save(finding)
        return True

    def minimise_next(self, replayer: Replayer) -> None:
        """Replay and shrink the weightiest finding that waits. If the budget ends, what is gained is kept."""
        finding = min(self.pending, key=lambda f: (list(Flaw).index(f.symptom.flaw), len(f.steps)))
        after_delete = finding.symptom.flaw is Flaw.USE_AFTER_DELETE
        # One reply often breaks its schema in several ways; one sequence serves for all of them.
        group = [other for other in self.pending if other.steps[-1] is finding.steps[-1]]

        def shows(steps: list[Step]) -> bool:
            if after_delete:
                return all(step.reply.ok for step in steps)
            return {member.symptom for member in group} <= set(checks.symptoms(steps[-1], self._masker))

        *earlier, last = steps = finding.steps
        with_history = [*prerequisites([*earlier, *finding.history]), last]
        state, failure = State.SEEN, ""
        try:
            repeated, failure = _repeat(replayer, steps, with_history, shows)
            if repeated:
                steps, state = repeated, State.REPLAYED
                for smaller in replayer.shrink(repeated, shows, keep=1 + after_delete):
                    steps = smaller
            self.pending = [other for other in self.pending if other not in group]
            state = State.MINIMISED if repeated else State.SET_UP_FAILED if failure else State.NOT_REPEATED
        finally:
            for member in group:
                member.steps, member.state, member.set_up_failure = steps, state, failure
                self._save(member)

    def _save(self, finding: Finding) -> None:
        symptom, last = finding.symptom, finding.steps[-1]
        record = {
            "id": finding.id,
            "flaw": symptom.flaw.value,
            "where": symptom.where,
            "what": symptom.what,
            "operation": last.operation.key,
            "fault": f"{trees.show(last.fault_at)}: {last.fault}" if last.fault else None,
            "state": finding.state.value,
            "set_up_failure": finding.set_up_failure or None,
            "sequence": [step.operation.key for step in finding.steps],
            "script": f"{self._folder.name}/{finding.name}.sh",
        }
        reply = self._masker.reply(last.reply.body[:65536].decode(errors="replace"))[:2000]
        steps = [_step_record(step, finding.steps) for step in finding.steps]
        full = self._masker.tree({"format": FORMAT, **record, "steps": steps, "reply": reply})
        title = f"{symptom.flaw.value} in {symptom.where}: {symptom.what}"
        masked = copy_of(finding.steps)
        for step in masked:
            step.values = self._masker.tree(step.values)
        self._folder.mkdir(exist_ok=True)
        write_atomic(self._folder / f"{finding.name}.json", json.dumps(full, indent=1) + "\n")
        script = self._folder / f"{finding.name}.sh"
        write_atomic(script, curl_script(title, masked, *self._script_settings))
        script.chmod(0o755)
        self._log.write("finding", **record)


def _repeat(
    replayer: Replayer, steps: list[Step], with_history: list[Step], shows: Shows
) -> tuple[list[Step] | None, str]:
    """A replay that shows the flaw. Failing that, why the set-up failed, if no whole replay got past it."""
    failures, had_its_chance = [], False
    short = stripped(steps)
    for candidate in filter(None, (short, steps, with_history if len(with_history) > len(steps) else None)):
        try:
            if shows(result := replayer.run(candidate)):
                return result, ""
            check_set_up(candidate, result)
            had_its_chance |= candidate is not short
        except SetUpFailed as failure:
            failures += [] if candidate is short else [str(failure)]
    return None, "" if had_its_chance else failures[0]


def _step_record(step: Step, steps: list[Step]) -> dict[str, Any]:
    request = encode(step.operation, step.values)
    return {
        "method": request.method,
        "path": request.path,
        **({} if request.base_path is None else {"base_path": request.base_path}),
        "headers": request.headers,
        "body": None if request.body is None else request.body.decode(errors="backslashreplace"),
        "takes": [
            {"at": place, "from_step": steps.index(source.step) + 1, "value": source.pointer}
            for place, source in step.sources.items()
        ],
        "status": step.reply.status,
    }
