"""Events: the inputs that the C core hands to Python, each with the reason why."""

import enum
import os
from dataclasses import dataclass
from typing import Any

from fuzzer.target.native import ffi, lib


class EventKind(enum.IntEnum):
    CRASH = lib.FF_EVENT_CRASH
    HANG = lib.FF_EVENT_HANG
    OUT_OF_MEMORY = lib.FF_EVENT_OUT_OF_MEMORY
    EXIT = lib.FF_EVENT_EXIT  # a harness exited, or the program's own handler hid a fault
    UNFREED = lib.FF_EVENT_UNFREED  # a harness allocated more blocks than it freed
    COVERAGE = lib.FF_EVENT_COVERAGE
    CLOSER = lib.FF_EVENT_CLOSER


@dataclass(frozen=True, slots=True)
class Fault:
    """A failure as the failing process saw it. Without a `name`, it recorded nothing."""

    kind: int  # an EventKind
    status: int = 0  # as from waitpid; 0 for a crash that corrupted the shared memory
    name: str = ""  # AddressSanitizer's, such as heap-buffer-overflow, or the signal's, such as SEGV
    writes: bool = False
    # Each frame's module and offset, innermost first. The module is empty if it is not instrumented.
    frames: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Event:
    kind: int  # an EventKind
    data: bytes
    # What was new: packed hit counts (COVERAGE), cmp sites (CLOSER), or else the counters of a failure.
    keys: list[int]
    status: int = 0  # of a failure, as in Fault; for UNFREED, whether the input has new coverage
    fault: Fault = Fault(EventKind.CRASH)
    hash: int = 0  # of the fault. The C core queues another like it only if that has new counters
    earlier_inputs: int = 0  # how many its process had run before a crash
    history: bytes = b""  # the latest of those, packed


def read_fault(kind: int, status: int, recorded: Any, target: Any) -> Fault:
    """From an `ff_fault` and the `ff_target` whose modules it numbers."""
    if not (name := ffi.string(recorded.kind).decode(errors="replace")):
        return Fault(kind, status)

    def path(module: int) -> str:
        return os.fsdecode(ffi.string(target.modules[module].path)) if module < target.module_count else ""

    frames = tuple((path(frame.module), frame.offset) for frame in recorded.frames[0 : recorded.depth])
    return Fault(kind, status, name, bool(recorded.writes), frames)


def read_event(event: Any, target: Any) -> Event:
    data, keys = (
        ffi.buffer(event.data, event.size)[:],
        ffi.unpack(event.keys, event.key_count) if event.keys else [],
    )
    if not event.hash:
        return Event(event.kind, data, keys, event.status)
    fault = read_fault(event.kind, event.status, event.fault, target)
    history = ffi.buffer(event.history, event.history_size)[:] if event.history_size else b""
    return Event(event.kind, data, keys, event.status, fault, event.hash, event.earlier_inputs, history)
