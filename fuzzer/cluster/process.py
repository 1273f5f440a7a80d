"""What a worker's process does on a node. It does not import Ray, which is slow to load."""

import contextlib
import os

from fuzzer.base.errors import UsageError
from fuzzer.engine.campaign.affinity import claim_cores
from fuzzer.engine.campaign.preflight import started
from fuzzer.engine.messages import Channel
from fuzzer.engine.worker import WorkerConfig, work


def work_on_node(
    config: WorkerConfig, names: tuple[str, ...], sizes: tuple[int, ...], channel: Channel
) -> None:
    """`names` and `sizes` are those of the modules that the target loads on the driver."""
    with contextlib.ExitStack() as claims:
        if not config.settings.in_project and (core := claim_cores(1, None, claims)[0]) is not None:
            os.sched_setaffinity(0, {core})
        # A target that misses a library here may well go on without it, and fuzz nothing.
        with started(config.settings) as server:
            if tuple(server.module_sizes()) != sizes:
                raise UsageError(
                    f"the target loads {', '.join(server.module_paths())} here, which is not the driver's "
                    f"{', '.join(names)}; have it open libraries by relative paths, "
                    "and add its files with --ship"
                )
        work(config, channel)
