"""What the runtime saw while a program ran."""

import enum
import json
from dataclasses import dataclass, replace

import pydantic

from fuzzer.hardening import witness
from fuzzer.hardening.objects import function_names

UNKNOWN_SIZE = -1


class Ending(enum.Enum):
    """How the program went on after an experiment."""

    NOT_TRIED = ""
    FINISHED = "finished"
    ABORTED = "aborted"
    TRAPPED = "trapped"
    HIJACKED = "hijacked"  # It returned to an address that the experiment wrote.
    SURVIVED = "survived"
    CRASHED = "crashed"


@dataclass(frozen=True)
class Frame:
    """One stack buffer in its frame. Offsets count from the caller's stack pointer; 0 means not found."""

    pc: int
    frame_size: int
    buffer: int
    size: int
    canary: int  # The slot whose change aborts the program.
    return_slot: int  # The slot whose change redirects the return.
    guard_copies: int
    guard_pointers: int
    overflow: Ending
    first_byte: Ending
    last_byte: Ending
    forged: Ending  # The guard's copies and addresses above the buffer were replaced.
    forged_anywhere: Ending
    function: str = ""

    def layout(self) -> str:
        rows = [(self.buffer, f"buffer, {self.size} bytes"), (self.canary, "canary")]
        rows.append((self.return_slot, "saved return address"))
        lines = [f"  CFA{offset:<+7d} {what}" for offset, what in sorted(rows, reverse=True) if offset]
        return "\n".join(
            [f"Frame of {self.function} ({self.frame_size} bytes; overflows run upwards):", *lines]
        )


@dataclass(frozen=True)
class Probe:
    """The report of one macro of hardening.h, which says what `a` and `b` hold for each kind."""

    kind: str
    subject: str = ""
    line: int = 0
    a: int = 0
    b: int = 0
    ending: Ending = Ending.NOT_TRIED
    function: str = ""

    def never_again(self) -> witness.Witness:
        """The runtime reports no probe like this one, at whatever line and with whatever sizes."""
        a, b = self.a % 2**64, self.b % 2**64
        order = "less" if a < b else "greater" if a > b else "equal"
        ending = f',"ending":"{self.ending.value}"' if self.ending.value else ""
        fields = f'"order":"{order}","subject":"{witness.literal(self.subject)}"{ending}'
        return witness.in_report(*witness.absent(f'"kind":"{witness.literal(self.kind)}".*{fields}'))


@dataclass(frozen=True)
class Observations:
    frames: tuple[Frame, ...]
    probes: tuple[Probe, ...]
    report: str = ""  # As the runtime printed it.

    def of(self, *kinds: str) -> list[Probe]:
        return [probe for probe in self.probes if probe.kind in kinds]


_FRAMES = pydantic.TypeAdapter(list[Frame])
_PROBES = pydantic.TypeAdapter(list[Probe])


def parse(output: bytes, executable: bytes) -> Observations:
    """Raises ValueError if the output is not the runtime's."""
    records = json.loads(b"[" + b",".join(output.splitlines()) + b"]")
    every = _PROBES.validate_python(records)
    frames = _FRAMES.validate_python(
        [r for r, probe in zip(records, every, strict=True) if probe.kind == "frame"]
    )
    probes = [probe for probe in every if probe.kind not in ("frame", "end")]
    # A return address may be the first byte of the next function; the byte before it is the call's.
    calls = {frame.pc - 1 for frame in frames} | {p.b - 1 for p in probes if p.kind == "register"}
    names = function_names(executable, calls) if calls else {}
    return Observations(
        tuple(replace(frame, function=names.get(frame.pc - 1, "")) for frame in frames),
        tuple(replace(p, function=names.get(p.b - 1, "")) if p.kind == "register" else p for p in probes),
        output.decode(errors="replace"),
    )
