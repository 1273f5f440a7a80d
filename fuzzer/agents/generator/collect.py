"""Turning an agent's untrusted answer into checked seeds and dictionary tokens."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.bridge.conversation import shorten
from fuzzer.bridge.task import Candidate
from fuzzer.bridge.workspace import write_inside
from fuzzer.corpus.dictionary import parse_dictionary
from fuzzer.output.layout import ENRICHMENT_DICTIONARY

DICTIONARY = ENRICHMENT_DICTIONARY
ANSWERS = ("seeds/**", "generators/*.py", DICTIONARY)
GENERATOR_TIMEOUT_S = 30
MAX_GENERATORS = 32
MAX_SEEDS = 5000
MAX_TOTAL_MB = 64

_RUNNER = Path(__file__).resolve().with_name("sandbox_main.py")
_GENERATOR_MEMORY_MB = 1024
_MESSAGE_CHARACTERS = 2000
# A file's content, or None for a link or a special file.
_FILES = pydantic.TypeAdapter(dict[str, pydantic.Base64Bytes | None])


class GeneratorFailed(Exception):
    pass


@dataclass
class GeneratedSeeds:
    """What one answer yields."""

    seeds: dict[bytes, str] = field(default_factory=dict)  # Content -> its author's name for it.
    tokens: list[bytes] = field(default_factory=list)
    duplicates: int = 0
    dropped: list[str] = field(default_factory=list)  # Seeds that could not be used, each with its reason.
    errors: list[str] = field(default_factory=list)  # Parts of the answer that its author should mend.


def collect_seeds(
    answer: Candidate, originals: Iterable[bytes], sandbox: Sandbox, max_size: int
) -> GeneratedSeeds:
    found = GeneratedSeeds()
    known = set(originals)
    room_bytes = MAX_TOTAL_MB << 20
    with tempfile.TemporaryDirectory(prefix="fuzzer-enrich-") as scratch:
        root = Path(scratch)
        for name, content in answer.items():
            if name.startswith("generators/"):
                write_inside(root, name, content)
        for name, data in _offered(answer, root, sandbox, max_size, found.errors):
            if data is None:
                found.dropped.append(f"{name}: a link or a special file")
            elif not data:
                found.dropped.append(f"{name}: empty")
            elif len(data) > max_size:
                found.dropped.append(f"{name}: over {max_size} bytes")
            elif data in known or data in found.seeds:
                found.duplicates += 1
            elif len(found.seeds) >= MAX_SEEDS or len(data) > room_bytes:
                found.dropped.append(f"{name}: past the cap of {MAX_SEEDS} seeds or {MAX_TOTAL_MB} MiB")
            else:
                found.seeds[data] = name
                room_bytes -= len(data)
        if DICTIONARY in answer:
            try:
                found.tokens = parse_dictionary(answer[DICTIONARY], DICTIONARY)
            except UsageError as error:
                found.errors.append(str(error))
        # The agent knows its files by their own names.
        found.errors = [error.replace(f"{root}/", "") for error in found.errors]
    return found


def _offered(
    answer: Candidate, root: Path, sandbox: Sandbox, max_size: int, errors: list[str]
) -> Iterator[tuple[str, bytes | None]]:
    for name in sorted(answer):
        if name.startswith("seeds/"):
            yield name.removeprefix("seeds/"), answer[name]
    scripts = sorted(root.glob("generators/[!_]*.py"))
    if len(scripts) > MAX_GENERATORS:
        errors.append(f"only the first {MAX_GENERATORS} generators were run; merge them")
    for script in scripts[:MAX_GENERATORS]:
        try:
            yield from generate(script, sandbox, max_size, 0, GENERATOR_TIMEOUT_S).items()
        except GeneratorFailed as error:
            errors.append(f"generators/{script.name} {error}")


def generate(
    script: Path, sandbox: Sandbox, max_size: int, random_seed: int, timeout_s: float
) -> Mapping[str, bytes | None]:
    """The files that one run of the script writes."""
    with tempfile.TemporaryDirectory(prefix="fuzzer-generator-") as unconfined_folder:
        result = sandbox.run(
            [sys.executable, "-I", "-S", _RUNNER, script, str(max_size), str(random_seed)],
            read=[_RUNNER, script.parent],
            cwd="/tmp" if sandbox.enabled else unconfined_folder,
            env={"PYTHONHASHSEED": "0"},
            memory_mb=_GENERATOR_MEMORY_MB,
            file_mb=MAX_TOTAL_MB,
            timeout_s=timeout_s,
            max_output_bytes=2 * MAX_TOTAL_MB << 20,
        )
    if not result.ok:
        printed = shorten(result.stderr.decode(errors="replace").strip(), _MESSAGE_CHARACTERS)
        raise GeneratorFailed(result.ending + (f":\n{printed}" if printed else ""))
    try:
        files = _FILES.validate_json(result.stdout)
    except pydantic.ValidationError:
        raise GeneratorFailed(f"wrote more than {MAX_TOTAL_MB} MiB, or disturbed its runner") from None
    if not files:
        raise GeneratorFailed("wrote no file; write each seed into the current folder, by a relative name")
    return files
