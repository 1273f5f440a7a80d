"""inbox: each request is a folder, and a person or any tool answers by dropping files into it."""

import contextlib
import fcntl
import hashlib
import os
import signal
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import pydantic

from fuzzer.base.files import lock_folder, write_atomic
from fuzzer.bridge import prompts, workspace
from fuzzer.bridge.backends import Backend
from fuzzer.bridge.conversation import Conversation, Finished
from fuzzer.bridge.failures import BackendError, BackendFailure
from fuzzer.bridge.task import Candidate, Outcome, Verdict

_POLL_S = 0.1
# How long an answer must lie unchanged. It covers writers that reopen a file, and network file systems.
_SETTLE_S = 0.7


class _Status(pydantic.BaseModel):
    """status.json, for tools that watch the inbox and for the next run."""

    format: int = 1
    kind: str = ""
    key: str = ""
    title: str = ""
    state: str = "waiting"
    answers: list[str] = []
    attachments: list[str] = []
    attempts_left: int = 0
    rejected: str = ""  # The signature of the files that were last rejected, so that none is tried twice.


class Inbox(Backend):
    parallel = 8

    @property
    def name(self) -> str:
        return "inbox"

    def check(self, conversation: Conversation) -> None:
        folder = self.out_dir / "inbox"
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise BackendError(
                BackendFailure.SETUP, f"cannot write requests in {nearest}; choose another output folder"
            )

    def solve(self, conversation: Conversation) -> NoReturn:
        task = conversation.task
        root = self.out_dir / "inbox" / workspace.folder_name(task.kind, task.key)
        root.mkdir(parents=True, exist_ok=True)
        with _alone_in(root, conversation):
            request = _Request(root, conversation)
            try:
                while True:
                    request.try_answer(request.wait_for_answer())
            except Finished as end:
                # A request that was cut short stays open: the next run picks up what is dropped meanwhile.
                if end.outcome is not Outcome.CANCELLED:
                    request.save_status(end.outcome.value)
                raise


class _Request:
    def __init__(self, root: Path, conversation: Conversation) -> None:
        self._root = root
        self._conversation = conversation
        self._task = conversation.task
        try:
            earlier = _Status.model_validate_json((root / workspace.STATUS).read_bytes())
        except (OSError, pydantic.ValidationError):
            earlier = _Status()
        self._rejected = earlier.rejected
        if earlier.state != "waiting":  # Its last word was that the request is closed.
            (root / workspace.VERDICT).unlink(missing_ok=True)
        for name in earlier.attachments:  # Left behind, one could pass for an answer.
            path = root / name
            if name not in self._task.attachments and path.parent.resolve().is_relative_to(root.resolve()):
                with contextlib.suppress(OSError):
                    path.unlink()
        workspace.lay_out(root, self._task, conversation.request("inbox"))
        self.save_status("waiting")

    def save_status(self, state: str) -> None:
        status = _Status(
            kind=self._task.kind,
            key=self._task.key,
            title=self._conversation.hide(self._task.title),
            state=state,
            answers=list(self._task.answers),
            attachments=list(self._task.attachments),
            attempts_left=self._task.max_attempts - self._conversation.attempts,
            rejected=self._rejected,
        )
        write_atomic(self._root / workspace.STATUS, status.model_dump_json(indent=1) + "\n")

    def wait_for_answer(self) -> str:
        """Block until a new answer is completely written; return its signature."""
        seen, since = "", time.monotonic()
        while True:
            self._say_what_is_awaited()
            files = workspace.answer_files(self._root, self._task)
            signature = _signature(files)
            if signature != seen or os.path.lexists(self._root / workspace.HOLD):
                seen, since = signature, time.monotonic()
            elif files and signature != self._rejected and time.monotonic() - since >= _SETTLE_S:
                plain = (self._root / name for name, status in files.items() if stat.S_ISREG(status.st_mode))
                if not any(map(_is_being_written, plain)):
                    return signature
            self._conversation.pause(_POLL_S)

    def _say_what_is_awaited(self) -> None:
        state = f"waiting for an answer in {self._root}"
        strays = workspace.stray_files(self._root, self._task)
        if workspace.HOLD in strays:
            state += f" (held until `{workspace.HOLD}` is deleted)"
        elif strays:
            state += f" ({strays[0]} is not named {' or '.join(self._task.answers)})"
        self._conversation.state(state)

    def try_answer(self, signature: str) -> None:
        conversation = self._conversation
        files: Candidate = {}
        problem = None
        try:
            files = workspace.read_answer(self._root, self._task)
        except workspace.BadAnswer as error:
            problem = str(error)
        if _signature(workspace.answer_files(self._root, self._task)) != signature:
            return  # The writer came back while we read.
        try:
            verdict = conversation.reject(problem) if problem else conversation.hand_in(files)
        except Finished as end:
            if end.outcome is Outcome.IMPOSSIBLE:
                self._write_verdict(signature, Verdict(False, end.reason), "impossible")
            elif end.outcome is not Outcome.CANCELLED and conversation.last:
                self._write_verdict(signature, conversation.last, end.outcome.value)
            raise
        self._write_verdict(signature, verdict, "waiting")

    def _write_verdict(self, signature: str, verdict: Verdict, state: str) -> None:
        self._rejected = signature if state in ("waiting", "failed") else ""
        left = self._task.max_attempts - self._conversation.attempts
        text = prompts.render(
            "verdict", verdict=verdict, state=state, attempt=self._conversation.attempts, left=left
        )
        self.save_status(state)
        write_atomic(self._root / workspace.VERDICT, text)


def _signature(files: dict[str, os.stat_result]) -> str:
    facts = [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in files.items()]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _is_being_written(path: Path) -> bool:
    """The kernel refuses a read lease on a file that any process has open for writing."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that arrives while we hold the lease raises a signal: make it one that is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        # It also refuses for another user's file and on NFS, so a refusal needs the slower look.
        return _has_writer(os.fstat(descriptor))
    finally:
        os.close(descriptor)
    return False


def _has_writer(file: os.stat_result) -> bool:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for link in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR and os.path.samestat(link.stat(), file):
                        return True
    return False


@contextlib.contextmanager
def _alone_in(root: Path, conversation: Conversation) -> Iterator[None]:
    """Two instances in one output folder may ask the same thing. The second finds the first one's answer."""
    with contextlib.ExitStack() as held:
        while True:
            try:
                held.enter_context(lock_folder(root, wait=False))
                break
            except BlockingIOError:
                conversation.state(f"waiting for an answer in {root}")
                conversation.pause(_POLL_S)
        yield
