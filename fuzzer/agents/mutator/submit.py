"""Trying a mutator from a file against a campaign's frontier, and keeping it if it is proven."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.analyzer import Analyzer
from fuzzer.agents.mutator.validation import Validation, try_library
from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.engine.campaign.plugin_loader import library_for
from fuzzer.mutators import store
from fuzzer.mutators.build import SUFFIXES
from fuzzer.output.frontier_file import Blocker, read_branches
from fuzzer.output.layout import find_instance, read_setup, saved_inputs

_BRANCHES_TRIED = 5


@dataclass(frozen=True)
class Submission:
    passed: bool
    branch: str
    place: str
    evidence: str
    kept_as: str | None = None


def place_of(blocker: Blocker) -> str:
    return f"{os.path.basename(blocker.file)}:{blocker.line}"


def keep_proven(
    out: Path, blocker: Blocker, source: Path, library: Path, validation: Validation, author: str
) -> store.Stored:
    """Every campaign in `out` loads it within seconds, and again on resume."""
    record = {
        "branch": blocker.id,
        "place": place_of(blocker),
        "author": author,
        "mutants": validation.mutants,
        "taken": validation.taken,
    }
    return store.save(out, blocker.id, source, library, record)


def try_mutator(
    file: Path, out: Path, branch_id: str | None, sandbox: Sandbox, keep: bool = False
) -> Submission:
    """Without a branch, the few with the most code behind them are tried."""
    blockers = read_branches(instance := find_instance(out))
    chosen = (
        [blocker for blocker in blockers if blocker.id == branch_id]
        if branch_id
        else blockers[:_BRANCHES_TRIED]
    )
    if not chosen:
        raise UsageError(
            f"{branch_id or out}: not on the frontier; see `fuzzer branches {out}`"
            if blockers
            else f"{out}: no branch is left untaken"
        )
    if keep and file.suffix not in SUFFIXES:
        raise UsageError(f"{file}: only a .c or .rs mutator can be kept; load a library with --mutator")
    sandbox.check()
    queue = saved_inputs(instance / "queue")
    with tempfile.TemporaryDirectory(prefix="fuzzer-") as scratch:
        library = library_for(file, Path(scratch), sandbox)
        with contextlib.closing(Analyzer(read_setup(out), Path(scratch))) as analyzer:
            missed = []
            for blocker in chosen:
                validation = try_library(
                    analyzer.executor, library, sandbox, analyzer.samples(blocker, queue)
                )
                if validation.passed:
                    kept = (
                        keep_proven(instance.parent, blocker, file, library, validation, "submitted").name
                        if keep
                        else None
                    )
                    return Submission(True, blocker.id, place_of(blocker), validation.evidence(), kept)
                missed.append(Submission(False, blocker.id, place_of(blocker), validation.evidence()))
                if validation.failure:
                    break
            return missed[0]
