"""The flags of the commands that can run on a Ray cluster."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.base.extras import require
from fuzzer.cli._flags import existing_path, flag_adder, whole_number

if TYPE_CHECKING:
    from fuzzer.cluster.shards import Shards

MOST_WORKERS = 1024
worker_count = whole_number(1, MOST_WORKERS)


def add_cluster_arguments(parser: argparse.ArgumentParser, *, has_target: bool, has_workers: bool) -> None:
    add = flag_adder(parser.add_argument_group("cluster"))
    add("--ray ADDRESS", "run on a Ray cluster: HOST:PORT, auto, or local to start one")
    if not has_workers:
        add("-j N", "cores to use (default: all)", worker_count, dest="workers")
    if has_target:
        add("--ship PATH...", "another file or folder that the target needs on the nodes", existing_path)


@contextlib.contextmanager
def workers_from(args: argparse.Namespace) -> Iterator[int]:
    """The number of workers. With --ray, the cluster is connected meanwhile."""
    if args.ray is None:
        if getattr(args, "ship", None):
            raise UsageError("--ship: it sends files to a cluster's nodes; add --ray ADDRESS")
        yield args.workers or 1
        return
    require("cluster", "ray", "--ray")
    from fuzzer.cluster.connection import connected
    from fuzzer.engine.campaign.preflight import refuse_shared_input_file

    fixed_file = getattr(args, "input_file", None)
    refuse_shared_input_file(fixed_file, args.workers or 1)
    with connected(args.ray, 1 if fixed_file else args.workers) as workers:
        yield min(workers, MOST_WORKERS)


@contextlib.contextmanager
def shards_from(args: argparse.Namespace) -> Iterator["Shards | None"]:
    if args.ray is None and args.workers:
        raise UsageError("-j: this command shares its work out through Ray; add --ray local")
    with workers_from(args) as workers:
        if args.ray is None:
            yield None
            return
        from fuzzer.cluster.shards import Shards

        with Shards(workers) as shards:
            yield shards
