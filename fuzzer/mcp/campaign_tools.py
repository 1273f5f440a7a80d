"""The tools for helping a campaign of the main fuzzer. Their docstrings are what a client's model reads."""

import base64
import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fuzzer.agents.mutator.submit import try_mutator
from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.mutators import abi
from fuzzer.output.afl_stats import read_status
from fuzzer.output.frontier_file import missing_graphs, read_branches

_INPUT_BYTES = 2048


class CampaignTools:
    def __init__(self, out: Path | None, sandbox: Sandbox) -> None:
        self._chosen, self._sandbox = out, sandbox

    def tools(self) -> list[Callable[..., object]]:
        return [self.campaign_status, self.hard_branches, self.mutator_guide, self.submit_mutator]

    @property
    def _out(self) -> Path:
        # Never the client's choice: a campaign's folder names the program that a trial runs.
        if self._chosen is None:
            raise UsageError("there is no campaign; start the server as `fuzzer mcp OUT`")
        return self._chosen

    def campaign_status(self) -> dict[str, Any]:
        """Say whether the campaign is running, with its executions, edges, corpus and findings."""
        return read_status(self._out)

    def hard_branches(
        self, limit: Annotated[int, Field(ge=1, le=200)] = 10, only_hard: bool = True
    ) -> dict[str, Any]:
        """List the branches on which the campaign has stalled, the most uncovered code first.

        Each has its place, its closest operands, and the start of the input that came closest, in base64.
        With `only_hard` false, list every branch that has an untaken side.
        """
        frontier = read_branches(self._out)
        shown = [branch for branch in frontier if branch.hard or not only_hard][:limit]
        branches = [
            {
                **branch.public(),
                "input_size": len(branch.input),
                "input_base64": base64.b64encode(branch.input[:_INPUT_BYTES]).decode(),
            }
            for branch in shown
        ]
        note = missing_graphs(self._out)
        return {"branches": branches, "frontier": len(frontier), **({"note": note} if note else {})}

    def mutator_guide(self) -> str:
        """Explain how to write a mutator. Read it before submit_mutator."""
        return abi.guide()

    def submit_mutator(
        self,
        source: Annotated[str, Field(min_length=1, max_length=200_000)],
        branch: str | None = None,
        language: Literal["c", "rust"] = "c",
    ) -> dict[str, Any]:
        """Try a mutator in the sandbox on a branch, given by its id. If it takes the missing side, the
        campaign loads it; otherwise the evidence says what it did instead."""
        with tempfile.TemporaryDirectory(prefix="fuzzer-") as scratch:
            file = Path(scratch, "mutator.c" if language == "c" else "mutator.rs")
            file.write_text(source, errors="replace")
            return dataclasses.asdict(try_mutator(file, self._out, branch, self._sandbox, keep=True))
