"""Trimming conversation logs to recordings that can be shared."""

from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.bridge.log import Event, File, Step, Transcript
from fuzzer.bridge.task import Outcome


def trimmed(transcript: Transcript) -> str | None:
    """A log that holds only the accepted answer, or the reason why there can be none; else None.

    The request, the tools' output and the evidence are left out, since they quote the target's source.
    """
    if accepted := [attempt for attempt in transcript.attempts if attempt.accepted]:
        events = [
            Event(step=Step.ANSWER, files=[File.of(*item) for item in accepted[-1].files.items()]),
            Event(step=Step.VERDICT, accepted=True),
            Event(step=Step.END, outcome=Outcome.ACCEPTED),
        ]
    elif transcript.end and transcript.outcome is Outcome.IMPOSSIBLE:
        events = [Event(step=Step.END, text=transcript.end.text, outcome=Outcome.IMPOSSIBLE)]
    else:
        return None
    lines = [transcript.header.model_dump_json(), *(e.model_dump_json(exclude_defaults=True) for e in events)]
    return "\n".join(lines) + "\n"


def export(transcripts: Sequence[Transcript], folder: Path) -> list[Path]:
    """Write each conversation that ended in an answer under `folder`, trimmed. No log is ever replaced."""
    files = {folder / t.path.name: text for t in transcripts if (text := trimmed(t))}
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder}: not a folder; export to a new folder")
    for path, text in files.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise UsageError(f"{path}: already holds another conversation; export to a new folder")
    for path, text in files.items():
        folder.mkdir(parents=True, exist_ok=True)
        write_atomic(path, text)
    return list(files)
