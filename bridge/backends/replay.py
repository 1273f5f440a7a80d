"""replay: answers come from the conversation logs of earlier runs, and face the same trial as live ones."""

import functools
from typing import NoReturn

from fuzzer.base.errors import UsageError
from fuzzer.bridge import log
from fuzzer.bridge.backends import Backend
from fuzzer.bridge.conversation import Conversation, Finished
from fuzzer.bridge.failures import BackendError, BackendFailure
from fuzzer.bridge.log import Step
from fuzzer.bridge.task import Outcome


class Replay(Backend):
    parallel = 2
    recorded = True

    @property
    def name(self) -> str:
        return "replay"

    @functools.cached_property
    def _recordings(self) -> dict[tuple[str, str], list[log.Transcript]]:
        """Newest first. A conversation that brought no answer is no recording."""
        place = self.settings.recordings or self.out_dir / log.FOLDER
        found: dict[tuple[str, str], list[log.Transcript]] = {}
        for path in reversed(log.find(place) if self.settings.recordings or place.is_dir() else []):
            transcript = log.read(path)
            if transcript.outcome is Outcome.IMPOSSIBLE or any(a.files for a in transcript.attempts):
                found.setdefault((transcript.header.kind, transcript.header.key), []).append(transcript)
        return found

    def has_answer(self, kind: str, key: str) -> bool:
        return (kind, key) in self._recordings

    def check(self, conversation: Conversation) -> None:
        if not self._recordings and not self.settings.recordings:
            raise BackendError(BackendFailure.SETUP, "no recordings to answer from; add --recordings DIR")
        if not self._recordings and not log.find(self.settings.recordings or self.out_dir):
            raise UsageError(
                f"{self.settings.recordings}: holds no conversation logs; give an earlier run's output folder"
            )

    def solve(self, conversation: Conversation) -> NoReturn:
        task = conversation.task
        recordings = self._recordings.get((task.kind, task.key))
        conversation.request("replay")
        if not recordings:
            raise Finished(Outcome.NO_RECORDING, f"there is no recording for {task.kind} {task.key}")

        answers = [(t, a.files) for t in recordings for a in t.attempts if a.accepted]
        if not answers:
            for transcript in recordings:
                if transcript.end and transcript.outcome is Outcome.IMPOSSIBLE:
                    conversation.note(Step.AGENT, f"replay of {transcript.path.name}")
                    raise Finished(Outcome.IMPOSSIBLE, transcript.end.text)
            answers = [(recordings[0], a.files) for a in recordings[0].attempts if a.files]
        tried = []
        for transcript, files in answers:
            if files not in tried:
                tried.append(files)
                conversation.note(Step.AGENT, f"replay of {transcript.path.name}")
                conversation.hand_in(files)
        conversation.give_up(conversation.rejections())
