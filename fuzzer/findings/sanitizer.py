"""Reading what sanitizers, libFuzzer and our stack printer write when a program fails.

The text is the target's, so it may be cut off, coloured, or mixed with anything. Nothing here raises.
"""

import re
from dataclasses import dataclass

HARNESS_EXIT, PANIC = "harness-exit", "panic"
# What instrumentation/runtime/faults.c says of a fault when the program has a handler for it.
_CAUGHT, _RECOVERED = " (caught by the program's own handler)", "==frontier-fuzzer: the handler returned"
_LONGEST_LINE = 4096
_NULL_PAGE_BYTES = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_HEADER = re.compile(
    r"(?:ERROR|WARNING): (?P<tool>[A-Za-z]{1,24}Sanitizer|libFuzzer|frontier-fuzzer): (?P<message>.+)"
)
_UNDEFINED = ": runtime error: "
_SUMMARY = re.compile(r"SUMMARY: [A-Za-z]+: ([A-Za-z][\w-]*)")
_LEAK = re.compile(r"(Direct|Indirect) leak of (\d{1,20}) byte")
_FRAME = re.compile(r"\s*#(\d{1,6}) +(?:0x[0-9a-f]+ *)?(?:in )?(.*)")
_OFFSET = re.compile(r"\+0x([0-9a-f]{1,16})\)$")
_LINE = re.compile(r":(\d{1,9})(?::(\d{1,9}))?$")
_ACCESS = re.compile(
    r"^\s*(?:atomic )?(read|write) of size (\d{1,20})|caused by a (read|write) memory", re.IGNORECASE
)
_ADDRESS = re.compile(r"address 0x([0-9a-f]{1,16})")
_PANIC = re.compile(r"thread '.*' (?:\(\d+\) )?(panicked at .*)")
_PANIC_PLACE = re.compile(r"panicked at (?:'.*', )?(\S.*?\.rs):(\d{1,9}):(\d{1,9})")
_PANIC_LINES = 200  # Rust's own backtrace may follow
_WORD = re.compile(r"[A-Za-z][\w-]*")

_KIND_OF_OPENING = {
    "attempting double-free": "double-free",
    "attempting free": "bad-free",
    "requested allocation size": "out-of-memory",
    "allocation-size-too-big": "out-of-memory",
    "allocator is out of memory": "out-of-memory",
    "out of memory": "out-of-memory",
    "data race": "data-race",
    "thread leak": "thread-leak",
    "deadly signal": "deadly-signal",
    "fuzz target exited": "target-exited",
    "the harness exited": HARNESS_EXIT,
    "fuzz target overwrites": "input-overwritten",
    "SEGV": "segmentation-fault",
    "BUS": "bus-error",
    "FPE": "arithmetic-fault",
    "ILL": "illegal-instruction",
    "TRAP": "trap",
    "ABRT": "abort",
}
# What libc and the C++ library say just before they abort.
_KIND_OF_LAST_WORDS = {
    "assertion-failure": re.compile(r"Assertion .* failed"),
    "stack-smashing": re.compile(r"\*\*\* stack smashing detected"),
    "buffer-overflow": re.compile(r"\*\*\* buffer overflow detected"),
    "heap-corruption": re.compile(
        r"(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free or corruption"
        r"|corrupted (?:size|double-linked)|Fatal glibc error: malloc"
    ),
    "uncaught-exception": re.compile(r"terminate called|terminating (?:with|due to) uncaught"),
}
# UBSan names its check in the summary only under report_error_type=1.
_KIND_OF_UNDEFINED = {
    "unsigned integer overflow": "unsigned-integer-overflow",
    "signed integer overflow": "signed-integer-overflow",
    "division by zero": "integer-divide-by-zero",
    "shift exponent": "invalid-shift-exponent",
    "left shift of": "invalid-shift-base",
    "out of bounds for type": "out-of-bounds-index",
    "misaligned address": "misaligned-pointer-use",
    "null pointer of type": "null-pointer-use",
}


@dataclass(frozen=True, slots=True)
class Frame:
    """What is not known is empty or 0."""

    function: str = ""
    file: str = ""
    line: int = 0
    column: int = 0
    module: str = ""
    offset: int = 0
    discriminator: int = 0  # DWARF's; see frames.py

    @property
    def place(self) -> str:
        if self.file:
            return f"{self.file}:{self.line}" if self.line else self.file
        return f"{self.module}+{self.offset:#x}" if self.module else "an unknown address"

    def __str__(self) -> str:
        return f"{self.function} {self.place}".strip()


@dataclass(frozen=True, slots=True)
class Stack:
    title: str  # such as "freed by thread T0 here"
    frames: tuple[Frame, ...]


@dataclass(frozen=True, slots=True)
class Report:
    tool: str  # such as AddressSanitizer
    kind: str  # such as heap-buffer-overflow; only letters, digits, - and _
    message: str
    frames: tuple[Frame, ...] = ()  # where it failed, innermost first; for a leak, where it allocated
    related: tuple[Stack, ...] = ()  # where the memory was allocated, freed, or touched by another thread
    access: str = ""  # read or write
    size: int = 0  # bytes accessed or leaked
    after_failed_allocation: bool = False  # by default, the sanitizer would have stopped there

    @property
    def caught(self) -> bool:
        """Whether the program's own signal handler was called for it."""
        return self.message.endswith(_CAUGHT)


def _with_line(text: str) -> tuple[str, int, int]:
    if numbers := _LINE.search(text):
        return text[: numbers.start()], int(numbers[1]), int(numbers[2] or 0)
    return text, 0, 0


def _read_frame(text: str) -> Frame:
    """`function file:line:column (module+0x1f) (BuildId: 1f)`, any part of which may be missing."""
    text = text.partition(" (BuildId: ")[0].replace("(<unknown module>)", "").replace("<null>", "").strip()
    module, offset = "", 0
    if ending := _OFFSET.search(text):
        before = text[: ending.start()]
        # A path may hold brackets, and so may a C++ name.
        start = 0 if before.startswith("(/") else before.find(" (/") + 1 or before.rfind("(")
        module, offset, text = before[start + 1 :], int(ending[1], 16), before[: max(start, 0)].strip()
    text, line, column = _with_line(text)
    function, slash, path = text.partition(" /")
    if slash:
        return Frame(function, "/" + path, line, column, module, offset)
    function, _, file = text.rpartition(" ") if line else (text, "", "")
    return Frame(function, file, line, column, module, offset)


def _read_stacks(lines: list[str]) -> list[Stack]:
    stacks: list[tuple[str, list[Frame]]] = []
    title = ""
    for line in lines:
        if not (frame := _FRAME.match(line)):
            title = line.strip().removesuffix(":") or title
            continue
        if not stacks or int(frame[1]) == 0:
            stacks.append((title, []))
        stacks[-1][1].append(_read_frame(frame[2]))
    return [Stack(title, tuple(frames)) for title, frames in stacks]


def explain_abort(lines: list[str]) -> tuple[str, str] | None:
    """The kind of an abort and the line that tells it, from the lines written before it."""
    for index in reversed(range(max(len(lines) - _PANIC_LINES, 0), len(lines))):
        if panic := _PANIC.match(lines[index]):  # its message is on the next line, or was on this one
            return PANIC, " ".join((panic[1], *lines[index + 1 : index + 1 + panic[1].endswith(":")]))
    for line in reversed([line for line in lines[-12:] if line.strip()][-6:]):
        for kind, sign in _KIND_OF_LAST_WORDS.items():
            if sign.search(line):
                return kind, line.strip()
    return None


def panic_place(report: Report) -> Frame | None:
    """The line that a Rust panic names itself."""
    found = _PANIC_PLACE.match(report.message) if report.kind == PANIC else None
    return Frame("", found[1], int(found[2]), int(found[3])) if found else None


def kind_of(message: str, summary: str = "") -> str:
    for opening, kind in _KIND_OF_OPENING.items():
        if message.startswith(opening):
            address = _ADDRESS.search(message)
            is_null = opening == "SEGV" and address and int(address[1], 16) < _NULL_PAGE_BYTES
            return "null-dereference" if is_null else kind
    word = _WORD.match(message)
    return summary or (word[0] if word else "unknown")


def _read_leaks(lines: list[str]) -> list[Report]:
    """Indirect leaks hang from direct ones, and count only when there is nothing else: a cycle."""
    starts = [(index, leak) for index, line in enumerate(lines) if (leak := _LEAK.match(line))]
    ends = [index for index, _ in starts[1:]] + [len(lines)]
    wanted = "Direct" if any(leak[1] == "Direct" for _, leak in starts) else "Indirect"
    reports = []
    for (start, leak), end in zip(starts, ends, strict=False):
        if leak[1] == wanted:
            stacks = _read_stacks(lines[start:end])
            message = lines[start].removesuffix(" allocated from:")
            frames = stacks[0].frames if stacks else ()
            reports.append(Report("LeakSanitizer", "memory-leak", message, frames, size=int(leak[2])))
    return reports or [Report("LeakSanitizer", "memory-leak", "detected memory leaks")]


def _read_one(lines: list[str], before: list[str]) -> list[Report]:
    """`lines` run from a report's first line to the next report."""
    end = next((index for index, line in enumerate(lines) if line.startswith("SUMMARY: ")), len(lines))
    named = _SUMMARY.match(lines[end]) if end < len(lines) else None
    summary, lines = named[1] if named else "", lines[: max(end, 1)]
    stacks = _read_stacks(lines[1:])
    frames, related = stacks[0].frames if stacks else (), tuple(stacks[1:])

    if not (header := _HEADER.search(lines[0])):
        place, _, message = lines[0].partition(_UNDEFINED)
        kind = summary or "undefined-behavior"
        if kind == "undefined-behavior":
            kind = next((name for words, name in _KIND_OF_UNDEFINED.items() if words in message), kind)
        frames = frames or (Frame("", *_with_line(place)),)
        return [Report("UndefinedBehaviorSanitizer", kind, message, frames, related)]

    tool, message = header["tool"], header["message"].strip()
    if message.startswith("detected memory leaks"):
        return _read_leaks(lines)
    kind = kind_of(message, summary)
    if kind in ("abort", "deadly-signal") and (told := explain_abort(before)):
        kind, message = told[0], told[1] + _CAUGHT * message.endswith(_CAUGHT)
    # For an address that the processor cannot form, the kernel reports 0 and knows no direction.
    if any("dereference of a high value address" in line for line in lines[:5]):
        return [Report(tool, "segmentation-fault", message, frames, related)]
    access = next((found for line in lines[1:5] if (found := _ACCESS.search(line))), None)
    direction, size = ((access[1] or access[3]).lower(), int(access[2] or 0)) if access else ("", 0)
    return [Report(tool, kind, message, frames, related, direction, size)]


def split_lines(output: bytes | str) -> list[str]:
    text = output.decode(errors="surrogateescape") if isinstance(output, bytes) else output
    return [line[-_LONGEST_LINE:].rstrip() for line in _COLOUR.sub("", text).split("\n")]


def read_reports(output: bytes | str) -> list[Report]:
    """Every report in a program's standard error, in order. Each leak is a report of its own."""
    lines = split_lines(output)
    starts = [index for index, line in enumerate(lines) if _UNDEFINED in line or _HEADER.search(line)]
    reports = []
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        if not any(line.endswith(_RECOVERED) for line in lines[start:end]):
            reports += _read_one(lines[start:end], lines[max(start - _PANIC_LINES, 0) : start])
    return reports


def _only_follows(report: Report, earlier: Report) -> bool:
    """Whether `report` is only about how the process ended after `earlier`."""
    if earlier.caught and earlier.frames:  # the handler exited or aborted, with the fault still on the stack
        at = earlier.frames[0]
        return any((frame.module, frame.offset) == (at.module, at.offset) for frame in report.frames)
    # A sanitizer ends with abort(), which libFuzzer or the program's handler sees as well.
    from_sanitizer = earlier.tool.endswith("Sanitizer")
    return report.kind == "deadly-signal" or (from_sanitizer and report.caught and report.kind == "abort")


def read_report(output: bytes | str) -> Report | None:
    """The report that ended the program: the last, or the largest of its leaks. None if there is none."""
    reports = read_reports(output)
    while len(reports) > 1 and _only_follows(reports[-1], reports[-2]):
        reports.pop()
    if reports and reports[-1].kind == "memory-leak":
        return max((report for report in reports if report.kind == "memory-leak"), key=lambda r: r.size)
    return reports[-1] if reports else None
