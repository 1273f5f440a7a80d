"""Turning a campaign's assignment into what travels to the nodes."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from fuzzer.cluster.bundle import Parcel
from fuzzer.cluster.bundler import Packer
from fuzzer.cluster.calls import Brief
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.campaign.preflight import started
from fuzzer.engine.worker import Assignment
from fuzzer.target.command import Target


def relocated(
    assignment: Assignment, target: Target, program: Callable[[str], str], file: Callable[[str | Path], str]
) -> Assignment:
    """With another target, and every other path passed through `program` or `file`."""
    settings = assignment.settings
    return dataclasses.replace(
        assignment,
        settings=dataclasses.replace(
            settings,
            target=target,
            other_builds={variant: program(build) for variant, build in settings.other_builds.items()},
            sanitizer_builds=tuple(map(program, settings.sanitizer_builds)),
        ),
        seeds=[SeedFile(file(seed.path), seed.size) for seed in assignment.seeds],
        crashes=[Path(file(crash)) for crash in assignment.crashes],
        suspects=[Path(file(suspect)) for suspect in assignment.suspects],
        plugins=[dataclasses.replace(one, library=Path(file(one.library))) for one in assignment.plugins],
    )


def pack(assignment: Assignment, shipped: Sequence[Path]) -> tuple[Parcel, Brief]:
    settings = assignment.settings
    packer = Packer(settings.target, shipped)
    with started(settings) as executor:
        modules, sizes = tuple(executor.module_paths()), tuple(executor.module_sizes())
    assignment = relocated(assignment, packer.add_target(settings.target), packer.add_program, packer.add)
    # Those that a script starts, or that dlopen finds, are not among what the command names.
    for module in modules:
        packer.add_code(module)
        packer.add_library(module)
    travelling = dataclasses.replace(
        assignment.settings,
        # No share of -E can be fixed for workers that come and go, so each may run all of it.
        executions=settings.executions and settings.executions * settings.workers,
        agent=None,  # it holds the key
    )
    return packer.close(), Brief(dataclasses.replace(assignment, settings=travelling), modules, sizes)
