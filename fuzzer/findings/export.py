"""A folder for each bug, ready to send: a report, the least input, and a script that stands alone."""

import dataclasses
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import counted, printable
from fuzzer.findings import formats
from fuzzer.findings.bugs import LEAK
from fuzzer.findings.frames import own_frames
from fuzzer.findings.groups import REPLAYS, Bug
from fuzzer.findings.sanitizer import Frame
from fuzzer.target import binary
from fuzzer.target.command import Target
from fuzzer.target.sources import Sources

_QUOTED_FRAMES, _QUOTED_LINES, _LISTED_FRAMES = 3, 5, 64
_REPORT_S = 30  # for a sanitizer to name the frames
_SCRIPT = """#!/bin/sh
# Usage: reproduce.sh [PROGRAM]
# Exits 1 while the bug is there, 0 once it is gone, and 2 if the program cannot be run.
# PROGRAM may come from any compiler, but needs the sanitizers that report.md names.
here=$(cd "$(dirname "$0")" && pwd) || exit 2
program={program}
[ $# -eq 0 ] || program=$1
case $program in /*) ;; *) program=$PWD/$program ;; esac
if [ ! -f "$program" ] || [ ! -x "$program" ]; then
  echo "cannot run $program; name your build as the argument" >&2
  exit 2
fi
work=$(mktemp -d) || exit 2
trap 'rm -rf "$work"' EXIT
# A copy, since the program may change or delete its input.
cp -R "$here"/{input} "$work" || exit 2
[ ! -d {cwd} ] || cd {cwd} || exit 2
{prepare}{command} 2>"$work/stderr"
status=$?
cat "$work/stderr" >&2
[ $status -ne 126 ] && [ $status -ne 127 ] || exit 2
# Only a signal or a report counts. The program may well refuse the input with an error code.
[ $status -le 128 ] || [ $status -gt 192 ] || exit 1
! grep -aEq '(ERROR|WARNING): (libFuzzer|[A-Za-z]+Sanitizer): |: runtime error: ' "$work/stderr"
"""


def _input_name(bug: Bug) -> str:
    extension = bug.build.target.extension.lstrip(".")
    return "inputs" if bug.sequence else f"input.{extension}" if extension else "input"


def _script(bug: Bug) -> str:
    build, name = bug.build, shlex.quote(_input_name(bug))
    target, path = build.target, f'"$work"/{name}'
    variables = build.variables(bug.failure)
    leaks = f"detect_leaks={int(bug.failure.report.kind == LEAK)}"
    variables["ASAN_OPTIONS"] = ":".join(filter(None, (variables.get("ASAN_OPTIONS"), leaks)))
    # A signal still shows when the program has closed its standard error.
    for variable in ("ASAN_OPTIONS", "MSAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS"):
        variables[variable] = f"{variables.get(variable, '')}:log_path=stderr:abort_on_error=1".lstrip(":")
    variables |= {"LD_PRELOAD": target.preload} if target.preload else {}
    prepare = f"cp {path} {shlex.quote(target.input_file)} || exit 2\n" if target.input_file else ""
    given = shlex.quote(target.input_file) if target.input_file else path + "/*" * bool(bug.sequence)
    words = [
        given.join(shlex.quote(part) if part else "" for part in word.split("@@")) or "''"
        for word in target.argv[1:]
    ]
    settings = [shlex.quote(f"{variable}={value}") for variable, value in variables.items()]
    stdin = "/dev/null" if target.takes_path or target.input_file else path
    # By way of the shell, since env would take a program with = in its path for a setting.
    command = " ".join(["env", *settings, "sh -c 'exec \"$@\"' sh", '"$program"', *words, f"<{stdin}"])
    return _SCRIPT.format(
        program=shlex.quote(target.program),
        input=name,
        cwd=shlex.quote(target.cwd),
        prepare=prepare,
        command=command,
    )


def code_block(text: str) -> str:
    """A code block whose fence is longer than any that `text` holds."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}\n{printable(text.rstrip(), keep=chr(10) + chr(9))}\n{fence}"


def as_plain_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>&#|~!]|(?<!\w)_|_(?!\w))", r"\\\1", printable(text))


def _tools_report(bug: Bug) -> str:
    """What the sanitizer prints, with its frames named; without one, what the program said, and our stack."""
    build = dataclasses.replace(bug.build, leaks=bug.failure.report.kind == LEAK, names_frames=True)
    if bug.sequence:
        files = sorted(Path(bug.sequence).iterdir())
        runs = (build.run_files(files, len(files)) for _ in range(REPLAYS))
    else:
        runs = (build.run(bug.data) for _ in range(REPLAYS))
    said = next((run.stderr for run in runs if run.code), b"").decode(errors="replace")
    if bug.failure.report.tool.endswith("Sanitizer") and bug.failure.report.tool in said:
        return said
    stack = formats.stack_lines(bug.failure.frames, _LISTED_FRAMES)
    return "\n".join(
        [
            said.split("==ERROR: frontier-fuzzer")[0].rpartition("\n")[0][-4000:],
            bug.failure.report.message,
            *stack,
        ]
    ).strip()


def _source(frames: Sequence[Frame], sources: Sources) -> list[str]:
    parts = []
    for frame in list(dict.fromkeys(own_frames(tuple(frames))))[:_QUOTED_FRAMES]:
        if quoted := sources.quote(frame.file, frame.line, _QUOTED_LINES, _QUOTED_LINES):
            parts += [as_plain_text(f"{frame.function}, at {frame.place}:"), code_block(quoted)]
    return parts or ["The source was not found."]


def _report(bug: Bug, sources: Sources) -> str:
    failure, target = bug.failure, bug.build.target
    with open(target.program, "rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    facts = {
        "command": shlex.join(target.argv) + "  (@@ is the input's path)" * target.takes_path,
        "program": target.program,
        "SHA-256": checksum,
        "sanitizers": ", ".join(binary.sanitizers([target.program])) or "none",
        **({"origin": str(bug.review)} if bug.review else {}),
        "compilers": "; ".join(binary.compilers(target.program)) or "unknown",
    }
    what = (
        f"{counted(bug.sequence_length, 'input')}, to be run in order"
        if bug.sequence
        else counted(len(bug.data), "byte")
    )
    repeats = f" It failed in {bug.repeats} of {REPLAYS} runs." * bug.flaky
    parts = [
        f"# {as_plain_text(failure.title)}",
        as_plain_text(f"At {failure.place or 'an unknown place'}. ID: {failure.key}."),
        f"Severity, guessed from the kind: {failure.severity.value}.",
        "## To reproduce",
        code_block("./reproduce.sh [PROGRAM]"),
        as_plain_text(f"It exits 1 while the bug is there. The input is beside it: {what}.{repeats}"),
        *([] if bug.sequence else [code_block(formats.preview(bug.data, 400))]),
        *("## Report", code_block(_tools_report(bug))),
        *("## Source", *_source(failure.frames, sources)),
        *("## Build", code_block("\n".join(f"{name + ':':12}{value}" for name, value in facts.items()))),
    ]
    return "\n\n".join(parts) + "\n"


def script_fails(folder: Path, bug: Bug) -> bool:
    """Whether the exported script shows the bug, in a few tries."""
    limit_s = bug.build.timeout_ms / 1000 * max(bug.sequence_length, 1) + bug.build.start_up_s + _REPORT_S
    script = Target((str(folder.absolute() / "reproduce.sh"),), limit_mb=0)
    return any(script.run_fresh(b"", limit_s).code == 1 for _ in range(REPLAYS))


def check_folder(folder: Path) -> None:
    """Call it before the work."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"--export {folder}: not a folder")


def export(bug: Bug, folder: Path, sources: Sources) -> Path | None:
    """Writes `folder`/KIND-ID, and leaves other files there alone. None if only a fuzzer can replay it."""
    if bug.sequence and not bug.build.harness:
        return None
    own = folder / f"{bug.failure.report.kind}-{bug.failure.key}"
    own.mkdir(parents=True, exist_ok=True)
    if bug.sequence:
        shutil.rmtree(own / "inputs", ignore_errors=True)
        shutil.copytree(bug.sequence, own / "inputs")
    else:
        write_atomic(own / _input_name(bug), bug.data)
    write_atomic(own / "reproduce.sh", os.fsencode(_script(bug)))
    (own / "reproduce.sh").chmod(0o755)
    write_atomic(own / "report.md", _report(bug, sources))
    return own
