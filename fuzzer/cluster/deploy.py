"""Turning a worker's config into what travels to the nodes."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.cluster.bundle import Bundle
from fuzzer.cluster.bundler import Bundler
from fuzzer.cluster.calls import RemoteWorkerConfig
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.campaign.preflight import started
from fuzzer.engine.worker import WorkerConfig
from fuzzer.target.command import Target


def relocated(
    config: WorkerConfig, target: Target, program: Callable[[str], str], file: Callable[[str | Path], str]
) -> WorkerConfig:
    """With another target, and every other path passed through `program` or `file`."""
    settings = config.settings
    return dataclasses.replace(
        config,
        settings=dataclasses.replace(
            settings,
            target=target,
            other_builds={variant: program(build) for variant, build in settings.other_builds.items()},
            sanitizer_builds=tuple(map(program, settings.sanitizer_builds)),
        ),
        seeds=[SeedFile(file(seed.path), seed.size) for seed in config.seeds],
        crashes=[Path(file(crash)) for crash in config.crashes],
        pending_crashes=[Path(file(suspect)) for suspect in config.pending_crashes],
        plugins=[dataclasses.replace(one, library=Path(file(one.library))) for one in config.plugins],
    )


def pack(config: WorkerConfig, shipped: Sequence[Path]) -> tuple[Bundle, RemoteWorkerConfig]:
    settings = config.settings
    bundler = Bundler(settings.target, shipped)
    with started(settings) as server:
        modules, sizes = tuple(server.module_paths()), tuple(server.module_sizes())
    config = relocated(config, bundler.add_target(settings.target), bundler.add_program, bundler.add)
    # Those that a script starts, or that dlopen finds, are not among what the command names.
    for module in modules:
        bundler.add_code(module)
        bundler.add_library(module)
    travelling = dataclasses.replace(
        config.settings,
        # No share of -E can be fixed for workers that come and go, so each may run all of it.
        executions=settings.executions and settings.executions * settings.workers,
    )
    return bundler.close(), RemoteWorkerConfig(
        dataclasses.replace(config, settings=travelling), modules, sizes
    )
