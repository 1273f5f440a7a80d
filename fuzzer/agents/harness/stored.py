"""Keeping a model's harness, and making a target of one that was kept."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fuzzer.agents.harness.build import PROGRAM, Rejected, build
from fuzzer.agents.harness.relink import Relink, needed_to_run
from fuzzer.base.errors import RunError
from fuzzer.base.files import write_atomic
from fuzzer.base.sandbox import Sandbox
from fuzzer.output.written import read_harness
from fuzzer.target.command import Target, Written


def save_seeds(folder: Path, seeds: Iterable[bytes]) -> None:
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for data in seeds:
        write_atomic(folder / "seeds" / hashlib.sha256(data).hexdigest()[:16], data)


def written_target(
    base: Target, folder: Path, sandbox: bool, arguments: Sequence[str] | None = None
) -> Target:
    """The harness in `folder`, or with `arguments` the user's program. It has the limits of `base`."""
    folder = Path(os.path.abspath(folder))
    return dataclasses.replace(
        base,
        argv=(str(folder / PROGRAM),) if arguments is None else (base.program, *arguments),
        input_file=None,
        extension=base.extension or Path(base.input_file or "").suffix,
        written=Written(str(folder), needed_to_run(base) if base.argv else (), sandbox),
    )


def stored_target(base: Target, folder: Path, number: int, sandbox: bool) -> Target:
    """That command of a stored answer. A harness is built again if the library has changed since."""
    stored = read_harness(folder)
    if not stored.source:
        return written_target(base, folder, sandbox, stored.arguments[number])
    relink = Relink(base)
    if stored.built_for != relink.fingerprint or not (folder / PROGRAM).exists():
        try:
            rebuild = build(relink, folder / stored.source, Sandbox(sandbox))
        except Rejected as error:
            raise RunError(f"{folder / stored.source}: {' '.join(str(error).split())[:300]}") from None
        dataclasses.replace(stored, built_for=relink.fingerprint, rebuild=rebuild).write(folder)
    return written_target(base, folder, sandbox)
