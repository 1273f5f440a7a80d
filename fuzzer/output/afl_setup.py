"""How AFL++ ran its target, from the two files in which it says so."""

import contextlib
import itertools
import os
import shlex
import sys
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.text import printable
from fuzzer.output.layout import Setup
from fuzzer.target.command import DEFAULT_TIMEOUT_MS, Target

_MAX_INPUT = 1 << 20
_HEADING = "# command line:\n"


def write_command_line(instance: Path) -> None:
    """Ours, in fuzzer_setup. That file is what makes a folder an instance."""
    write_atomic(instance / "fuzzer_setup", f"{_HEADING}{printable(shlex.join(sys.argv))}\n")


def _flags(instance: Path) -> dict[str, str]:
    """Each flag of afl-fuzz's own, with the word after it."""
    text = os.fsdecode((instance / "fuzzer_setup").read_bytes()).partition(_HEADING)[2]
    with contextlib.suppress(ValueError):  # it does not escape a quote in an argument
        return dict(itertools.pairwise(itertools.takewhile("--".__ne__, shlex.split(text))))
    return {}


def read_afl_setup(instance: Path) -> Setup:
    try:
        argv = tuple(os.fsdecode((instance / "cmdline").read_bytes()).removesuffix("\n").split("\n"))
        flags = _flags(instance)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}, so the target is unknown") from None
    # AFL++ does not record the folder that it ran in. It is most likely this one, or one above its output.
    folders = (Path.cwd(), *instance.absolute().parents)
    cwd = next((folder for folder in folders if (folder / argv[0]).is_file()), folders[0])
    target = Target(argv, input_file=flags.get("-f"), extension=flags.get("-e", ""), cwd=str(cwd))
    given = flags.get("-t", "").removesuffix("+")
    timeout_ms = max(int(given) if given.isdecimal() else 0, DEFAULT_TIMEOUT_MS)
    harness = not target.takes_path and target.holds(b"LLVMFuzzerTestOneInput")
    return Setup(target, harness, timeout_ms, _MAX_INPUT, {}, (), ())
