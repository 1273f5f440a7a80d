"""Reporting a failing input as libFuzzer would, and saving it under libFuzzer's name for it.

The report comes from the harness itself, which runs the input again in the user's own environment. So the
sanitizers' options, their symbolizer and their exit codes all apply. See runtime/libfuzzer_replay.c.
"""

import base64
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.environment import without_keys
from fuzzer.base.files import write_named
from fuzzer.base.process import kill_group, watch
from fuzzer.cli._libfuzzer.invocation import Invocation, name_of
from fuzzer.cli._output import notify
from fuzzer.corpus.files import SeedFile
from fuzzer.engine.campaign.writer import rescue
from fuzzer.output.layout import FindingKind
from fuzzer.target import binary

_PASSED = b"NOTE: fuzzing was not performed"  # the last line of a replay that met no failure
_OWN_LINES = (b"Running: ", b"Executed ", _PASSED)
_KEPT_BYTES, _SHOWN_BYTES = 1 << 20, 256
_SHORT_TIMEOUT_S = 1  # for the stack of a hang, which has outlasted -timeout already
_PATIENCE_S = 120  # for the start-up and the symbolizer
_OUT_OF_MEMORY_EXIT = 71
_KIND_OF_SIGN = {
    b"ERROR: libFuzzer: timeout": "timeout",
    b"ERROR: libFuzzer: out-of-memory": "oom",
    b"ERROR: LeakSanitizer: detected": "leak",
}
# Such a build has something to print or write that the fork server's processes keep to themselves.
_PROFILE_MARKS = (b"LLVM_PROFILE_FILE", b"GCOV_PREFIX")


@dataclass(frozen=True)
class Report:
    kind: str  # crash, leak, oom or timeout
    text: str
    exit_code: int


def _replay(call: Invocation, path: Path, timeout_s: int, count: int) -> tuple[int, bytes]:
    """The exit code, which is 0 only if every input ran to its end, and what the harness printed."""
    environment = (
        without_keys(call.environment) | call.leak_options() | {"FUZZER_REPORT_TIMEOUT": str(timeout_s)}
    )
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb"):
            process = subprocess.Popen(
                [*call.argv, f"-replay={path}"],
                executable=call.program,
                cwd=call.folder,
                env=environment | {"FUZZER_ABORT_ON_PANIC": "1"},
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                start_new_session=True,
            )
        said, deadline = bytearray(), time.monotonic() + count * timeout_s + _PATIENCE_S
        try:
            for [chunk] in watch(process, [reading], 0.1):
                said += chunk
                del said[:-_KEPT_BYTES]
                if time.monotonic() > deadline:
                    break
        finally:
            kill_group(process)
    code = process.wait() or call.flags.error_exitcode * (_PASSED not in said)
    return code if code >= 0 else 128 - code, bytes(said)


def _text(said: bytes) -> str:
    lines = (line for line in said.splitlines() if not line.startswith(_OWN_LINES))
    return b"\n".join(lines).decode(errors="replace")


def _write_in_order(inputs: Sequence[bytes], folder: Path) -> None:
    for number, data in enumerate(inputs):
        (folder / f"{number:06}").write_bytes(data)


def kind_of(seen: FindingKind) -> str:
    """libFuzzer's word for it, which starts an artifact's name."""
    names = {FindingKind.HANG: "timeout", FindingKind.OUT_OF_MEMORY: "oom", FindingKind.LEAK: "leak"}
    return names.get(seen, "crash")


def report_on_growth(call: Invocation) -> Report:
    """For memory that passed the limit over many inputs."""
    lines = (
        f"=={os.getpid()}== ERROR: libFuzzer: out-of-memory (limit: {call.flags.rss_limit_mb}Mb)",
        "NOTE: the target keeps or leaks memory over many inputs. None is to blame: the artifact is empty.",
        "SUMMARY: libFuzzer: out-of-memory",
    )
    return Report("oom", "\n".join(lines), _OUT_OF_MEMORY_EXIT)


def report_on(call: Invocation, inputs: Sequence[bytes], seen: FindingKind) -> Report | None:
    """`inputs` run in one process, and the engine has `seen` the last one fail.

    None if that is no failure under libFuzzer, as when the program's own handler recovers from a fault.
    """
    flags, is_hang = call.flags, seen is FindingKind.HANG
    with tempfile.TemporaryDirectory(prefix="fuzzer-") as folder:
        _write_in_order(inputs, Path(folder))
        code, said = _replay(call, Path(folder), _SHORT_TIMEOUT_S if is_hang else call.timeout_s, len(inputs))
    kind = next((kind for sign, kind in _KIND_OF_SIGN.items() if sign in said), "crash")
    if code and (b"ERROR: " in said or b"Sanitizer: " in said):
        return Report(kind, _text(said), code)
    if code and call.has_sanitizer_log:
        return Report(kind_of(seen), _text(said), code)
    if not code and seen in (FindingKind.EXIT, FindingKind.OUT_OF_MEMORY):
        return None
    problem, own_code = {
        FindingKind.HANG: (f"timeout after {call.timeout_s} seconds", flags.timeout_exitcode),
        FindingKind.OUT_OF_MEMORY: ("out-of-memory", _OUT_OF_MEMORY_EXIT),
        FindingKind.EXIT: ("fuzz target exited", flags.error_exitcode),
        FindingKind.LEAK: ("detected memory leaks", flags.error_exitcode),
    }.get(seen, ("deadly signal", flags.error_exitcode))
    lines = (
        _text(said),
        f"=={os.getpid()}== ERROR: libFuzzer: {problem}",
        "" if code else "NOTE: it failed while fuzzing, but not when it ran again, so there is no stack.",
        f"SUMMARY: libFuzzer: {problem}",
    )
    return Report(kind_of(seen), "\n".join(filter(None, lines)), own_code)


def save_artifact(call: Invocation, kind: str, inputs: Sequence[bytes]) -> str:
    """Returns the path of the last of `inputs`. If there are others, a folder beside it gets them all."""
    path = call.flags.exact_artifact_path or f"{call.flags.artifact_prefix}{kind}-{name_of(inputs[-1])}"
    with rescue(inputs[-1]):
        write_named(Path(path), inputs[-1])
    if len(inputs) > 1:
        (folder := Path(f"{path}.sequence")).mkdir(exist_ok=True)
        _write_in_order(inputs, folder)
    return path


def announce(call: Invocation, report: Report, inputs: Sequence[bytes]) -> None:
    notify(report.text, keep="\n\t")
    path = save_artifact(call, report.kind, inputs)
    notify(f"artifact_prefix='{call.flags.artifact_prefix}'; Test unit written to {path}")
    if len(inputs[-1]) <= _SHOWN_BYTES:
        notify(f"Base64: {base64.b64encode(inputs[-1]).decode()}")
    if len(inputs) > 1:
        notify(f"INFO: it fails only after other inputs; to run them all, give the harness {path}.sequence")


def needs_whole_replay(call: Invocation) -> bool:
    """For the errors that UBSan recovers from, and for a coverage build's profile."""
    return binary.holds(call.program, *_PROFILE_MARKS) or binary.UBSAN in binary.sanitizers([call.program])


@dataclass(frozen=True)
class Ending:
    text: str
    exit_code: int
    failed: int | None  # the index of the input that failed; None if they all ran


def replay_to_the_end(call: Invocation, files: Sequence[SeedFile]) -> Ending:
    """Run them in a process that then exits, as those of the fork server never do."""
    with tempfile.TemporaryDirectory(prefix="fuzzer-") as folder:
        for number, file in enumerate(files):
            Path(folder, f"{number:07}").symlink_to(os.path.abspath(file.path))
        code, said = _replay(call, Path(folder), call.timeout_s, len(files))
        started = re.findall(rb"Running: %s/(\d+)" % re.escape(os.fsencode(folder)), said)
    return Ending(_text(said), code, int(started[-1]) if code and started and _PASSED not in said else None)
