"""A worker's own process on a node. Forking targets from Ray's process, with its threads, would be unsafe."""

import contextlib
import mmap
import os
import sys
from multiprocessing.connection import Connection

from fuzzer.base.errors import UsageError
from fuzzer.engine.campaign.affinity import claim_cores
from fuzzer.engine.campaign.pool import serve
from fuzzer.engine.campaign.preflight import started
from fuzzer.engine.worker import Channel, WorkerConfig, work


def _check_modules(config: WorkerConfig, names: tuple[str, ...], sizes: tuple[int, ...]) -> None:
    """A target that misses a library here may well go on without it, and fuzz nothing."""
    with started(config.settings) as server:
        if tuple(server.module_sizes()) != sizes:
            raise UsageError(
                f"the target loads {', '.join(server.module_paths())} here, which is not the driver's "
                f"{', '.join(names)}; have it open libraries by relative paths, and add its files with --ship"
            )


def main() -> None:
    channel, stop, parent = map(int, sys.argv[1:])
    connection = Connection(channel)
    config, names, sizes = connection.recv()

    def job(channel: Channel) -> None:
        _check_modules(config, names, sizes)
        work(config, channel)

    with contextlib.ExitStack() as claims:
        [core] = claim_cores(1, None, claims)
        with open(stop, "r+b") as file:
            flag = memoryview(mmap.mmap(file.fileno(), 1))
        os.set_inheritable(channel, False)
        serve(job, connection, flag, core, parent)


if __name__ == "__main__":
    main()
