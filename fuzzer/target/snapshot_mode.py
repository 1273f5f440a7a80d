"""Snapshot mode: a plain program runs many inputs in one process, with its state restored after each.

The runtime does the restoring. This module switches the mode on, and off for good if the runtime refuses it
or if runs differ from forked ones.
"""

from collections.abc import Sequence

from fuzzer.base.text import Notify
from fuzzer.target.executor import Executor, RunStatus
from fuzzer.target.native import lib

_REASONS = {
    lib.FF_REFUSED_SANITIZER: "of the sanitizers, only ASan and UBSan allow it",
    lib.FF_REFUSED_HEAP: "it frees memory from before main, which under ASan needs clang 19 or later",
    lib.FF_REFUSED_CONSTRUCTORS: "the linker has put constructors after the fork point",
    lib.FF_REFUSED_MEMORY: "it has too much memory to restore",
    lib.FF_REFUSED_GUARD: "it opens files before main, or this is not x86-64 Linux 5.9+ with seccomp",
}
# x86-64's numbers for the calls that programs most often meet this with.
_CALLS = {
    **dict.fromkeys((56, 57, 58, 435), "starts a thread or process"),
    **dict.fromkeys((9, 10, 11, 25), "changes its mappings or loads a library"),
    **dict.fromkeys((33, 292, 436), "replaces or closes its descriptors"),
    222: "sets a timer",
    302: "lowers a limit",
    59: "runs another program",
}
# An input that makes such a call is forked, with the rest of its round. That is borne once in so many runs.
_RUNS_A_REFUSAL = 500


class SnapshotMode:
    def __init__(self, executor: Executor, wanted: bool, notify: Notify) -> None:
        self._executor, self._notify = executor, notify
        self._active = wanted and executor.server.c.style == lib.FF_STYLE_MAIN
        self._refusals = 0
        target = executor.server.target
        if self._active and target.wants_leaks and target.holds(b"__asan_init"):
            self._give_up("detect_leaks=1 looks for leaks as a process ends")
        self._switch(self._active)

    def _switch(self, on: bool) -> None:
        lib.ff_allow_snapshot_mode(self._executor.server.c, on)

    def _give_up(self, reason: str) -> None:
        self._active = False
        self._switch(False)
        self._notify(f"forking for each input, which is slower: {reason}")

    def refresh(self) -> None:
        """Act on a refusal by the runtime, which has been forking since."""
        if not self._active or not (refusal := lib.ff_snapshot_refusal(self._executor.server.c)):
            return
        self._refusals += 1
        if refusal > 0 and self._refusals * _RUNS_A_REFUSAL < self._executor.executions:
            lib.ff_forget_snapshot_refusal(self._executor.server.c)
            return
        call = _CALLS.get(refusal, f"makes system call {refusal}, which we cannot undo")
        self._give_up(_REASONS.get(refusal, f"the target {call}"))

    @property
    def active(self) -> bool:
        self.refresh()
        return self._active

    def _paths(self, inputs: Sequence[bytes], on: bool) -> list[tuple[int, int]]:
        self._switch(on)
        # A failure's hit counts do not matter. Those of endless recursion depend on where the stack began.
        statuses = map(self._executor.run, inputs)
        return [(one, self._executor.path_hash() * (one is RunStatus.COMPLETED)) for one in statuses]

    def check(self, inputs: Sequence[bytes]) -> None:
        """Fall back to forking if an input with a steady path when forked takes another in snapshot mode."""
        if not self.active:
            return
        forked, restored = self._paths(inputs, False), self._paths([*inputs, *inputs], True)
        differing = [n for n, path in enumerate(forked) if {restored[n], restored[n + len(inputs)]} != {path}]
        # A program that reads the clock differs from itself too, but not always in the same way.
        for number in differing[:3]:
            again = [inputs[number]] * 4
            if set(self._paths(again, False)) == {forked[number]} and set(
                self._paths([*inputs, *again], True)[-4:]
            ) != {forked[number]}:
                self._give_up("an input took another path in snapshot mode")
                return
        self._switch(self.active)
