"""`fuzzer rest payloads`: having a model write payloads ahead of a campaign."""

import functools
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import RunError, UsageError
from fuzzer.base.text import Notify
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.bridge.task import Outcome
from fuzzer.rest.generation import payloads
from fuzzer.rest.spec.operations import Operation, Spec


@dataclass(frozen=True)
class Written:
    operations: int
    payloads: int
    missing: list[str]
    spent: str


def pregenerate(
    spec: Spec,
    agent: AgentSettings,
    output: Path,
    *,
    iterative: bool,
    batch_size: int,
    count: int,
    notify: Notify,
) -> Written:
    """Batch mode asks about many operations at once. Iterative mode asks for one payload at a time, showing
    the earlier ones, which suits a small model. The file is saved after each answer; a rerun fills its gaps.
    """
    wanted = [operation for operation in spec.operations.values() if payloads.takes_values(operation)]
    if not wanted:
        raise UsageError(
            "no selected operation takes a body or a required parameter; there is nothing to write"
        )
    written = payloads.load(output) if output.exists() else {}
    output.parent.mkdir(parents=True, exist_ok=True)
    with Bridge(agent, output.with_name(f"{output.stem}-agent")) as bridge:
        bridge.check(notify)

        def ask(batch: list[Operation], count: int) -> bool:
            earlier = {
                operation.key: written[operation.key] for operation in batch if written.get(operation.key)
            }
            check = functools.partial(payloads.check_payloads, operations={op.key: op for op in batch})
            task = payloads.payload_task(spec.title, batch, count, earlier)
            result = bridge.solve(task, payloads.trial(check), lambda state: notify(f"{task.title}: {state}"))
            if result.outcome in (Outcome.OVER_BUDGET, Outcome.UNAVAILABLE):
                raise RunError(
                    f"{result.reason}; what was written is in {output}, and a rerun goes on from there"
                )
            if result.candidate is None:
                notify(f"{batch[0].key}: {result.reason}")
                return False
            for key, entries in check(payloads.read_answer(result.candidate)).items():
                known = written.setdefault(key, [])
                known += [entry for entry in entries if entry not in known]
            payloads.save(output, written, ":".join(filter(None, (agent.agent, agent.model))))
            return True

        if iterative:
            for operation in wanted:
                for _ in range(count - len(written.get(operation.key, ()))):
                    if not ask([operation], 1):
                        break
        else:
            lacking = [operation for operation in wanted if not written.get(operation.key)]
            for start in range(0, len(lacking), batch_size):
                ask(lacking[start : start + batch_size], count)
        if not any(written.values()):
            raise RunError("the agent gave no usable payload; try another model, or --mode iterative")
        missing = [operation.key for operation in wanted if not written.get(operation.key)]
        return Written(
            sum(map(bool, written.values())), sum(map(len, written.values())), missing, str(bridge.spent)
        )
