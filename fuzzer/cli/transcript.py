"""Show the conversations with agents, what they cost, and why any failed."""

import argparse
import dataclasses
import json
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.base.errors import UsageError
from fuzzer.base.text import printable, table_lines
from fuzzer.cli._flags import flag_adder
from fuzzer.cli._output import print_lines

if TYPE_CHECKING:
    from fuzzer.bridge.log import Event, Transcript

_SHORT_LINES = 12
_SHORT_WIDTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = flag_adder(parser)
    add("out OUT", "an output folder, a folder of logs, or one log", Path)
    add("which WHICH", "show these step by step: a number, a key, a kind, or all", nargs="*")
    add("--full", "show every step whole, long ones too")
    add("--export DIR", "write the answers alone, as recordings for --agent replay", Path)
    add("--json", "print JSON")


def run(args: argparse.Namespace) -> int:
    from fuzzer.bridge import budget, log, recording

    transcripts, damaged = log.read_all(args.out)
    for problem in damaged:
        print("fuzzer: skipped " + printable(problem), file=sys.stderr)
    chosen = _choose(transcripts, args.which)
    if args.export:
        written = [str(path) for path in recording.export(chosen, args.export)]
        summary = printable(f"{len(written)} of {len(chosen)} conversations exported to {args.export}")
        print(json.dumps({"exported": written}) if args.json else summary)
        return 0

    spent = budget.read_spent(log.folder_of(args.out))
    detailed = bool(args.which or args.full or args.out.is_file())
    if args.json:
        conversations = [_as_json(transcript, detailed) for transcript in chosen]
        print(json.dumps({"spent": dataclasses.asdict(spent), "conversations": conversations}, indent=1))
    elif not chosen:
        _print(f"{args.out}: no conversations; a run writes them once its --agent is asked something")
    else:
        if detailed:
            for transcript in chosen:
                _print_steps(transcript, args.full)
        else:
            _print_table(chosen)
            _print(f"\nspent in all: {spent}\nto read one: fuzzer transcript {args.out} {_label(chosen[-1])}")
        _print_diagnosis(chosen)
    return 0


def _print(text: str, indent: int = 0) -> None:
    print(textwrap.indent(printable(text, keep="\n\t"), " " * indent))


def _label(transcript: "Transcript") -> str:
    return str(transcript.number or transcript.header.key)


def _outcome(transcript: "Transcript") -> str:
    return transcript.outcome.value if transcript.outcome else "unfinished"


def _choose(transcripts: "list[Transcript]", words: list[str]) -> "list[Transcript]":
    def matches(transcript: "Transcript", word: str) -> bool:
        kind, key = transcript.header.kind, transcript.header.key
        return word in ("all", kind, key, f"{kind}-{key}") or word.lstrip("0") == str(transcript.number)

    for word in words:
        if word != "all" and not any(matches(transcript, word) for transcript in transcripts):
            raise UsageError(f"{word}: no such conversation; leave it out to list them")
    return [t for t in transcripts if not words or any(matches(t, word) for word in words)]


def _as_json(transcript: "Transcript", detailed: bool) -> dict[str, object]:
    from fuzzer.bridge.diagnosis import diagnose

    diagnosis = diagnose(transcript)
    steps = [event.model_dump(mode="json", exclude_defaults=True) for event in transcript.events if detailed]
    return {
        "number": transcript.number,
        "log": str(transcript.path),
        **transcript.header.model_dump(),
        "outcome": _outcome(transcript),
        "reason": transcript.end.text if transcript.end else "",
        "attempts": len(transcript.attempts),
        **dataclasses.asdict(transcript.spent),
        "diagnosis": diagnosis and dataclasses.asdict(diagnosis),
        **({"steps": steps} if detailed else {}),
    }


def _print_table(transcripts: "list[Transcript]") -> None:
    rows = [("#", "kind", "outcome", "attempts", "tokens", "cost", "title")]
    for transcript in transcripts:
        spent, header = transcript.spent, transcript.header
        counts = (str(len(transcript.attempts)), f"{spent.tokens:,}", spent.cost)
        rows.append((_label(transcript), header.kind, _outcome(transcript), *counts, header.title))
    print("\n".join(table_lines(rows)))


def _print_steps(transcript: "Transcript", full: bool) -> None:
    header = transcript.header
    print_lines(f"== {_label(transcript)}. {header.kind} {header.key}: {header.title}")
    print_lines(f"   {header.started}, {_outcome(transcript)}; {transcript.spent}")
    for event in transcript.events:
        if event.step == "usage" and not full:
            continue
        print("\n" + printable(_heading(event)))
        if event.text.strip():
            _print(event.text.rstrip() if full else _start_of(event.text.rstrip()), 4)
        for file in event.files:
            _print(f"--- {file.name} ({len(file.data())} bytes)", 4)
            if file.encoding == "text" and "\0" not in file.content:
                _print(file.content.rstrip(), 4)
    print()


def _heading(event: "Event") -> str:
    verdict = None if event.accepted is None else "accepted" if event.accepted else "rejected"
    detail = verdict or event.fault or event.spent or (event.outcome and event.outcome.value)
    when = "" if event.at_s is None else f"[{event.at_s:.1f} s] "
    return when + event.step + (f": {detail}" if detail else "")


def _start_of(text: str) -> str:
    short = "\n".join(line[:_SHORT_WIDTH] for line in text.split("\n")[:_SHORT_LINES])
    return text if short == text else f"{short}\n[{len(text) - len(short):,} more characters; see --full]"


def _print_diagnosis(transcripts: "list[Transcript]") -> None:
    from fuzzer.bridge.diagnosis import by_cause

    causes = by_cause(transcripts)
    if causes:
        print("\ndiagnosis")
    for diagnosis, group in causes:
        labels = ", ".join(map(_label, group[:8])) + (", ..." if len(group) > 8 else "")
        _print(f"{diagnosis.cause}: {len(group)} of {len(transcripts)} (# {labels})", 2)
        for line in filter(None, (diagnosis.detail, diagnosis.advice)):
            _print(line, 4)
