"""Turning a campaign's assignment into what travels to the nodes."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from fuzzer.cluster.calls import Brief
from fuzzer.cluster.packing import Packer
from fuzzer.cluster.parcel import Parcel
from fuzzer.engine.preflight import started
from fuzzer.engine.seeds import SeedFile
from fuzzer.engine.worker import Assignment


def pack(assignment: Assignment, shipped: Sequence[Path]) -> tuple[Parcel, Brief]:
    settings = assignment.settings
    packer = Packer(settings.target, shipped)
    with started(settings) as executor:
        modules, sizes = tuple(executor.module_paths()), tuple(executor.module_sizes())
    travelling = dataclasses.replace(
        settings,
        target=packer.add_target(settings.target),
        other_builds={variant: packer.add_program(build) for variant, build in settings.other_builds.items()},
        sanitizer_builds=tuple(map(packer.add_program, settings.sanitizer_builds)),
        # No share of -E can be fixed for workers that come and go, so each may run all of it.
        executions=settings.executions and settings.executions * settings.workers,
        agent=None,  # it holds the key
    )
    # Those that a script starts, or that dlopen finds, are not among what the command names.
    for module in modules:
        packer.add_code(module)
        packer.add_library(module)
    assignment = dataclasses.replace(
        assignment,
        settings=travelling,
        seeds=[SeedFile(packer.add(seed.path), seed.size) for seed in assignment.seeds],
        crashes=[Path(packer.add(crash)) for crash in assignment.crashes],
        suspects=[Path(packer.add(suspect)) for suspect in assignment.suspects],
        plugins=[
            dataclasses.replace(one, library=Path(packer.add(one.library))) for one in assignment.plugins
        ],
    )
    return packer.close(), Brief(assignment, modules, sizes)
