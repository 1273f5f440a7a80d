"""Seed enrichment: an agent reads the source, and its seeds join a copy of the corpus."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.agents.generator.collect import (
    ANSWERS,
    DICTIONARY,
    GENERATOR_TIMEOUT_S,
    MAX_SEEDS,
    GeneratedSeeds,
    collect_seeds,
)
from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify, counted
from fuzzer.bridge import prompts
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.task import Candidate, Outcome, Result, Task, Verdict
from fuzzer.corpus.dictionary import dictionary_line, load_dictionary
from fuzzer.corpus.files import SeedFile, list_seeds
from fuzzer.output.layout import ENRICHMENT_FOLDER
from fuzzer.target.coverage import count_edges

_SAMPLES = 12
_SAMPLE_BYTES = 160
_LISTED = 10
_NAME_CHARACTERS = 100


@dataclass(frozen=True)
class Enriched:
    """When nothing came of it, `failure` says why and `corpus` is the original, so a campaign can go on."""

    corpus: Path
    dictionary: Path | None
    added: list[Path]
    log: Path
    usd: float | None  # None when the model's price is not known.
    recorded: bool
    failure: str | None = None
    dictionary_tokens: int = 0
    duplicates: int = 0
    dropped: list[str] = field(default_factory=list)
    edges_before: int | None = None  # Counted only when there is a target.
    edges_after: int | None = None

    @property
    def edges_added(self) -> int | None:
        if self.edges_before is None or self.edges_after is None:
            return None
        return self.edges_after - self.edges_before

    def summary(self) -> str:
        if self.failure:
            return f"no seeds were added: {self.failure}"
        parts = [f"{counted(len(self.added), 'new seed')} in {self.corpus}"]
        if self.edges_added is not None:
            parts.append(f"edges {self.edges_before} -> {self.edges_after} ({self.edges_added:+})")
        if self.dictionary:
            parts.append(f"{counted(self.dictionary_tokens, 'token')} in {self.dictionary}")
        if self.recorded:
            parts.append("from a recording")
        elif self.usd != 0:
            parts.append("cost unknown" if self.usd is None else f"${self.usd:.2f}")
        return "; ".join(parts)


def enrich(
    corpus: Path,
    sources: Sequence[Path],
    bridge: Bridge,
    sandbox: Sandbox,
    out_dir: Path,
    destination: Path | None,
    max_size: int,
    *,
    target: Sequence[str] = (),
    check_agent: bool = False,
    notify: Notify = lambda line: None,
) -> Enriched:
    """Ask for seeds, and copy them with the originals to `destination` (default: `<corpus>.enriched`).

    With a `target`, an answer that adds no edge is sent back. `check_agent` is for a caller that has not run
    `bridge.check()`. `notify` gets progress and warnings, which may hold an agent's text.
    """
    destination = destination or _beside(corpus)
    _check_request(corpus, sources, out_dir, destination)
    files = _list_originals(corpus, notify)
    originals = {name: file.read(max_size) for name, file in files.items()}
    sandbox.check()
    validation = _Validation(list(originals.values()), sandbox, max_size, target)
    if check_agent:
        bridge.check(notify)

    result = bridge.solve(_task(originals, sources, max_size, target), validation.judge, notify)
    if validation.best is None:
        failure = _explain(result)
        return Enriched(corpus, None, [], result.log, result.usd, result.recorded, failure=failure)
    found = validation.best.found
    if result.outcome is not Outcome.ACCEPTED:
        notify(f"keeping the usable part of the best answer, though {_explain(result)}")
    for line in _listed(found.dropped):
        notify(f"dropped {line}")

    dictionary, tokens = _record(out_dir / ENRICHMENT_FOLDER, validation.best)
    destination.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():  # Whole, since a later campaign may allow longer inputs.
        _keep(destination, name, file.read(file.size))
    added = [_keep(destination, f"agent-{name}", data) for data, name in found.seeds.items()]
    return Enriched(
        destination,
        dictionary,
        added,
        result.log,
        result.usd,
        result.recorded,
        dictionary_tokens=tokens,
        duplicates=found.duplicates,
        dropped=found.dropped,
        edges_before=validation.edges_before,
        edges_after=validation.best.edges,
    )


@dataclass(frozen=True)
class _Attempt:
    answer: Candidate
    found: GeneratedSeeds
    edges: int | None

    @property
    def worth(self) -> tuple[int, int, int]:
        return self.edges or 0, len(self.found.seeds), len(self.found.tokens)


class _Validation:
    """Judges answers, and remembers the best: one broken script should not waste all that was paid for."""

    def __init__(
        self, originals: list[bytes], sandbox: Sandbox, max_size: int, target: Sequence[str]
    ) -> None:
        self._originals = originals
        self._sandbox = sandbox
        self._max_size = max_size
        self._target = list(target)
        self.best: _Attempt | None = None
        # A target that does not run is found out here, before any money is spent.
        self.edges_before = self._edges([])

    def judge(self, answer: Candidate) -> Verdict:
        found = collect_seeds(answer, self._originals, self._sandbox, self._max_size)
        attempt = _Attempt(answer, found, self._edges(list(found.seeds)))
        problems = list(found.errors)
        facts = [counted(len(found.seeds), "new seed"), counted(found.duplicates, "duplicate")]
        facts.append(counted(len(found.tokens), "dictionary token"))
        if not found.seeds:
            problems.append("There is no new seed.")
        elif attempt.edges is not None and self.edges_before is not None:
            facts.append(f"{self.edges_before} edges before and {attempt.edges} after")
            if attempt.edges <= self.edges_before:
                problems.append(
                    "The seeds reach no code that the present ones do not. They may be refused early: "
                    "compare them with the first checks that the program makes."
                )
        usable = found.seeds or found.tokens
        if not problems or (usable and (self.best is None or attempt.worth >= self.best.worth)):
            self.best = attempt
        dropped = [f"dropped {line}" for line in _listed(found.dropped)]
        return Verdict(not problems, "\n".join([*problems, ", ".join(facts), *dropped]))

    def _edges(self, seeds: list[bytes]) -> int | None:
        return count_edges(self._target, self._originals + seeds) if self._target else None


def _beside(corpus: Path) -> Path:
    named = corpus if corpus.name not in ("", "..") else corpus.resolve()
    return named.parent / f"{named.name}.enriched"


def _check_request(corpus: Path, sources: Sequence[Path], out_dir: Path, destination: Path) -> None:
    if not sources:
        raise UsageError("seed enrichment needs the target's source; add --source DIR")
    for path, flag in ((destination, "--seed-enrich-dir"), (out_dir, "-o")):
        if path.resolve().is_relative_to(corpus.resolve()):
            raise UsageError(f"{path}: lies in the corpus, which is never changed; choose another {flag}")
        nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UsageError(f"{nearest}: not a folder that can be written to; choose another {flag}")
    for path in (corpus, out_dir):
        if path.resolve().is_relative_to(destination.resolve()):
            raise UsageError(
                f"{destination}: every file in {path} would become a seed; choose another --seed-enrich-dir"
            )


def _list_originals(corpus: Path, notify: Notify) -> dict[str, SeedFile]:
    listing = list_seeds(corpus)
    for line in _listed(listing.skipped):
        notify(f"skipped {line}")
    root = corpus.parent if corpus.is_file() else corpus
    return {os.path.relpath(file.path, root): file for file in listing.files}


def _task(
    originals: Mapping[str, bytes], sources: Sequence[Path], max_size: int, target: Sequence[str]
) -> Task:
    names = sorted(originals)
    spread = names[:: max(1, len(names) // _SAMPLES)][:_SAMPLES]
    prompt = prompts.render(
        "prompt",
        __file__,
        count=len(names),
        samples=[f"{n} ({len(originals[n])} bytes): {originals[n][:_SAMPLE_BYTES]!r}" for n in spread],
        target=shlex.join(target),
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        timeout_s=GENERATOR_TIMEOUT_S,
        dictionary=DICTIONARY,
        max_size=max_size,
        max_seeds=MAX_SEEDS,
    )
    # A campaign makes one such request, so a constant key lets its recording serve in any checkout.
    return Task(
        "enrich", "seeds", "Write seeds and a dictionary", prompt, ANSWERS, source_dirs=tuple(sources)
    )


def _explain(result: Result) -> str:
    if result.outcome is Outcome.IMPOSSIBLE:
        return f"the agent calls it impossible: {result.reason}"
    return result.reason


def _record(folder: Path, attempt: _Attempt) -> tuple[Path | None, int]:
    """Keep an answer beside those of earlier runs. Returns the dictionary of them all, and its length."""
    for data, name in attempt.found.seeds.items():
        _keep(folder / "seeds", name, data)
    for name, content in attempt.answer.items():
        if name.startswith("generators/"):
            _keep(folder / "generators", name.removeprefix("generators/"), content)
    path = folder / DICTIONARY
    earlier = load_dictionary(path) if path.exists() else []
    known = set(earlier)
    fresh = [token for token in dict.fromkeys(attempt.found.tokens) if token not in known]
    if fresh:
        folder.mkdir(parents=True, exist_ok=True)
        kept = path.read_bytes().rstrip(b"\n") + b"\n" if path.exists() else b""
        write_atomic(path, kept + b"".join(map(dictionary_line, fresh)))
    return (path if earlier or fresh else None), len(earlier) + len(fresh)


def _keep(folder: Path, name: str, data: bytes) -> Path:
    """Write `data` in `folder` under a tame form of `name`. No other file is ever replaced."""
    tame = re.sub(r"[^\w.,:+=-]", "_", name, flags=re.ASCII)[-_NAME_CHARACTERS:]
    path = folder / re.sub(r"^[.-]", "_", tame)
    while os.path.lexists(path):
        if path.is_file() and path.read_bytes() == data:
            return path
        path = path.with_stem(f"{path.stem}-{hashlib.sha256(data).hexdigest()[:8]}")
    folder.mkdir(parents=True, exist_ok=True)
    write_atomic(path, data)
    return path


def _listed(lines: Sequence[str]) -> list[str]:
    return [*lines[:_LISTED], *([f"{len(lines) - _LISTED} more"] if len(lines) > _LISTED else [])]
