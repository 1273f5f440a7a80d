"""The request to check a crash under a model-written harness against the library's contract."""

import hashlib
import re
import shlex
from pathlib import Path

from fuzzer.agents.context import Context
from fuzzer.agents.excerpts import hex_dump
from fuzzer.agents.harness.build import NAMES
from fuzzer.bridge import prompts
from fuzzer.bridge.task import Candidate, Task, Verdict
from fuzzer.findings.formats import stack_lines
from fuzzer.findings.frames import own_frames
from fuzzer.findings.groups import Sighting
from fuzzer.findings.reviews import Fault, Review, save_review

KIND, _ANSWER = "review", "review.txt"
_FRAMES, _QUOTED = 20, 4


class ReviewRemedy:
    def __init__(self, context: Context, sighting: Sighting) -> None:
        self._context, self._sighting, self.place = context, sighting, sighting.failure.title

    def task(self) -> Task:
        context, failure, target = self._context, self._sighting.failure, self._sighting.build.target
        assert target.written
        folder, data = Path(target.written.folder), self._sighting.path.read_bytes()
        harness = {name: (folder / name).read_bytes() for name in NAMES if (folder / name).exists()}
        quoted = ((one, context.sources.quote(one.file, one.line, 25, 8)) for one in failure.frames[:_QUOTED])
        prompt = prompts.render(
            "review",
            __file__,
            harness=next(iter(harness.values()), ""),
            command=shlex.join(target.argv),
            failure=failure,
            stack=stack_lines(failure.frames, _FRAMES),
            related={
                one.title: stack_lines(own_frames(one.frames), _FRAMES) for one in failure.report.related
            },
            quotes=[f"{frame.place}\n{text}" for frame, text in quoted if text],
            dump=hex_dump(data),
            answer=_ANSWER,
        )
        # Another harness may reach the same stack by fair means, so no review may serve for two.
        written = hashlib.sha256(ascii((*harness.values(), target.argv[1:])).encode()).hexdigest()[:8]
        return Task(
            KIND,
            f"{failure.key}-{written}",
            self.place,
            prompt,
            (_ANSWER,),
            {"input": data},
            context.source_folders,
        )

    def judge(self, candidate: Candidate) -> Verdict:
        text = candidate[_ANSWER].decode(errors="replace")
        if not (found := re.fullmatch(r"\W*(library|harness)\W*:\W*(\w.*)", text, re.IGNORECASE | re.DOTALL)):
            return Verdict(False, f"Begin {_ANSWER} with `library:` or `harness:`, and then give the reason.")
        review = Review(Fault(found[1].lower()), found[2].strip())
        save_review(self._sighting.build.target, self._sighting.failure, review)
        return Verdict(True, f"The {review.fault} is at fault: {review.reason}")
