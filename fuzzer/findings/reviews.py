"""Whose fault a crash under a model-written harness is: the library's, or the harness's own.

Such a crash is a *suspect*, and counts as a bug only once its review blames the library.
"""

import dataclasses
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.records import read_record, write_record
from fuzzer.findings.bugs import Failure
from fuzzer.target.command import Target


class Fault(enum.StrEnum):
    LIBRARY = "library"
    HARNESS = "harness"
    UNREVIEWED = "unreviewed"


_WORDS = {
    Fault.LIBRARY: "a model found that it keeps the library's contract",
    Fault.HARNESS: "it breaks the library's contract",
    Fault.UNREVIEWED: "not checked against the library's contract",
}


@dataclass(frozen=True)
class Review:
    fault: Fault
    reason: str = ""
    harness: str = ""  # the folder that holds what the model wrote

    def __str__(self) -> str:
        reason = f": {' '.join(self.reason.split())[:400]}" if self.reason else ""
        return f"from the model-written harness in {self.harness}; {_WORDS[self.fault]}{reason}"


def _path(folder: str, bug: str) -> Path:
    return Path(folder, "reviews", f"{bug}.json")


def save_review(target: Target, failure: Failure, review: Review) -> None:
    assert target.written
    (path := _path(target.written.folder, failure.key)).parent.mkdir(exist_ok=True)
    write_record(path, {"fault": review.fault, "reason": review.reason})


def read_review(folder: str, bug: str) -> Review:
    if (path := _path(folder, bug)).exists():
        stored = read_record(path, Review, "delete it, and the crash is reviewed again")
        return dataclasses.replace(stored, harness=folder)
    return Review(Fault.UNREVIEWED, harness=folder)


def review_of(seen: Sequence[tuple[Target, Failure]]) -> Review | None:
    """For one bug, from the ways in which it was seen. None if a harness of the user's shows it."""
    reviews = [read_review(target.written.folder, failure.key) for target, failure in seen if target.written]
    if len(reviews) < len(seen):
        return None
    for fault in (Fault.LIBRARY, Fault.HARNESS):
        found = [review for review in reviews if review.fault is fault]
        # That one harness is to blame says nothing of another that fails at the same place.
        if found and (
            fault is Fault.LIBRARY or {one.harness for one in found} == {one.harness for one in reviews}
        ):
            return found[0]
    return next(review for review in reviews if review.fault is Fault.UNREVIEWED)


def is_suspect(review: Review | None) -> bool:
    return review is not None and review.fault is not Fault.LIBRARY


def is_dismissed(review: Review | None) -> bool:
    return review is not None and review.fault is Fault.HARNESS
