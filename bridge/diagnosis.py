"""Why conversations brought no accepted answer, read from their logs alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzer.bridge.failures import ADVICE, BackendFailure
from fuzzer.bridge.log import Step, Transcript
from fuzzer.bridge.task import Outcome

_FAULTS = {fault.value: fault for fault in BackendFailure}


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    detail: str
    advice: str


def diagnose(transcript: Transcript) -> Diagnosis | None:
    """None when there is nothing to mend: an answer was accepted, or the task was called impossible."""
    end, outcome = transcript.end, transcript.outcome
    if outcome in (Outcome.ACCEPTED, Outcome.IMPOSSIBLE):
        return None
    if end is None or outcome is Outcome.CANCELLED:
        cause = "still open, or killed" if end is None else "the run ended first"
        if transcript.header.agent == "inbox":
            return Diagnosis(cause, "", "answer the request in the inbox folder; the next run picks it up")
        return Diagnosis(cause, _last_error(transcript), "let the run go on, or resume it")
    if outcome is Outcome.OVER_BUDGET:
        return Diagnosis("a cap was reached", end.text, "caps count every run into one output folder")
    if outcome is Outcome.NO_RECORDING:
        return Diagnosis("no recording", end.text, "use a live agent, or add --agent-fallback")
    errors = transcript.steps(Step.ERROR)
    fault = _FAULTS.get(errors[-1].fault or "") if errors else None
    if fault and (outcome is Outcome.UNAVAILABLE or transcript.events[-2] is errors[-1]):
        return Diagnosis(fault.value, errors[-1].text, ADVICE[fault])
    if outcome is Outcome.UNAVAILABLE:
        return Diagnosis("no agent was available", end.text, "see the conversations before this one")
    return _diagnose_answers(transcript, end.text)


def _diagnose_answers(transcript: Transcript, reason: str) -> Diagnosis:
    answers = [attempt for attempt in transcript.attempts if attempt.files]
    if not answers:
        return Diagnosis(
            "the agent gave no answer", reason, "use a stronger model, or one that can call tools"
        )
    detail = _telling_line(answers[-1].evidence)
    if any(event.text.startswith("replay of") for event in transcript.steps(Step.AGENT)):
        return Diagnosis(
            "the recorded answer was rejected", detail, "if the target has changed, record it anew"
        )
    if len(answers) > 1 and all(attempt.files == answers[0].files for attempt in answers):
        return Diagnosis("the agent repeated a rejected answer", detail, "use a stronger model")
    advice = "see whether the request shows the source that matters (--source), or use a stronger model"
    return Diagnosis("every answer was rejected", detail, advice)


def _last_error(transcript: Transcript) -> str:
    errors = transcript.steps(Step.ERROR)
    return f"last error: {errors[-1].text}" if errors else ""


def _telling_line(evidence: str) -> str:
    lines = [line.strip() for line in evidence.splitlines() if line.strip()] or [""]
    return next((line for line in lines if re.search(r"[Ee]rror(\[\w+\])?:", line)), lines[0])[:300]


def by_cause(transcripts: Sequence[Transcript]) -> list[tuple[Diagnosis, list[Transcript]]]:
    """The commonest cause first, each with the diagnosis of its latest conversation."""
    latest: dict[str, Diagnosis] = {}
    groups: dict[str, list[Transcript]] = {}
    for transcript in transcripts:
        if diagnosis := diagnose(transcript):
            latest[diagnosis.cause] = diagnosis
            groups.setdefault(diagnosis.cause, []).append(transcript)
    return sorted(((latest[cause], group) for cause, group in groups.items()), key=lambda pair: -len(pair[1]))
