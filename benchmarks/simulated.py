"""Many workers' reports from one Ray actor. The driver, its pool and its calls are the real ones."""

import itertools
import time
from collections.abc import Sequence

import ray

from fuzzer.cluster.calls import Call, Reply
from fuzzer.cluster.pool import Exchange
from fuzzer.engine.messages import FromWorker, NewCoverage, NoveltyKey, Origin, Progress
from fuzzer.target.features import HIT_COUNTS, Features

_WORKERS_A_NODE = 50


class _Workers:
    def __init__(self, inputs: Sequence[bytes], new_a_second: float, copies: int, count: int) -> None:
        self._inputs, self._copies, self._count = inputs, copies, count
        self._rate = new_a_second * copies / count  # of one worker's reports
        self._tickets: dict[int, int] = {}
        self._called_at: dict[int, float] = {}
        self._owed = [number / count for number in range(count)]
        self._numbers = itertools.count()
        self.worst_s = 0.0

    def exchange(self, worker: int, call: Call, *chunks: bytes) -> Reply:
        now, node = time.monotonic(), str(worker // _WORKERS_A_NODE)
        if call.job:
            self._tickets[worker] = call.job.ticket
        if worker not in self._tickets:
            return Reply(node, "")
        waited_s = now - self._called_at.get(worker, now)
        self._called_at[worker], self.worst_s = now, max(self.worst_s, waited_s)
        due, self._owed[worker] = divmod(self._owed[worker] + waited_s * self._rate, 1)
        reports: list[FromWorker] = []
        for number in itertools.islice(self._numbers, 0 if call.stop else int(due)):
            data = self._inputs[number % len(self._inputs)] + b"%d" % number
            novelty = NoveltyKey(0, [Features.of(HIT_COUNTS, {number // self._copies: 0})])
            reports.append(NewCoverage(data, Origin("havoc"), 1, 1, novelty))
        offset, progress = call.offset + len(chunks), Progress(started=True, executions=1)
        return Reply(node, "", self._tickets[worker], offset, reports, progress, ended=call.stop)

    def worst_wait_s(self) -> float:
        return self.worst_s


class Crowd:
    def __init__(self, inputs: Sequence[bytes], new_a_second: float, copies: int, count: int) -> None:
        self._actor = ray.remote(_Workers).options(num_cpus=0).remote(inputs, new_a_second, copies, count)
        self._numbers = itertools.count()

    def place(self) -> Exchange:
        number = next(self._numbers)
        return lambda call, chunks: self._actor.exchange.remote(number, call, *chunks)

    def worst_wait_s(self) -> float:
        """The longest that a worker went without a call."""
        return float(ray.get(self._actor.worst_wait_s.remote()))
