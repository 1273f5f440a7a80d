"""fuzzer-cc and fuzzer-c++: clang or gcc, with instrumentation and our runtime added."""

import os
import signal
import sys

from fuzzer.base.errors import RunError
from fuzzer.compiler import afl_variables
from fuzzer.compiler.additions import for_clang, for_gcc
from fuzzer.compiler.arguments import Command, expand
from fuzzer.compiler.toolchain import (
    cargo_archive,
    find_clang,
    find_gcc,
    pass_file,
    runtime_dir,
    sibling,
    version,
)

# Past this many bytes the arguments go back into a response file.
_LONG_COMMAND = 100_000


def _in_memory(content: bytes) -> str:
    """The path of a file that the compiler, and what it starts, can read."""
    descriptor = os.memfd_create("fuzzer-cc", 0)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/self/fd/{descriptor}"


def _as_response_file(arguments: list[str]) -> list[str]:
    quoted = ('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in arguments)
    return ["@" + _in_memory(os.fsencode("".join(quoted)))]


def _read_list(name: str, path: str) -> bytes:
    """As plain UTF-8, which the pass reads, whatever an editor saved."""
    if os.path.isdir(path) or not os.access(path, os.R_OK):
        raise RunError(
            f"{name}={path}: not a readable file; give an absolute path, since builds change folder"
        )
    from pathlib import Path

    from fuzzer.base.files import read_text

    return read_text(Path(path)).encode()


def _read_lists(command: Command) -> dict[str, list[bytes]]:
    """By the variable from which the pass takes them."""
    lists = {
        name: [_read_list("a coverage list", path) for path in paths]
        for name, paths in command.clang_lists.items()
    }
    for names in afl_variables.LISTS:
        chosen = next(filter(os.environ.get, names), None)
        lists[names[0]] = [_read_list(chosen, os.environ[chosen])] if chosen else []
    return lists


def _notes(command: Command, is_gcc: bool, has_lists: bool) -> list[str]:
    if not command.makes_code or command.is_probe or "AFL_QUIET" in os.environ:
        return []
    notes = afl_variables.ignored()
    if command.other_machine:
        notes.append(f"code for {command.other_machine} is not instrumented, and cannot be fuzzed")
    elif is_gcc and (has_lists or os.environ.get("FUZZER_INST_MODE")):
        notes.append("lists and FUZZER_INST_MODE are ignored with gcc, which instruments every function")
    return notes


def _is_under_ccache() -> bool:
    return os.path.realpath(f"/proc/{os.getppid()}/exe").endswith("ccache")


def _command_line(name: str, is_cxx: bool) -> list[str]:
    mode = os.environ.get("FUZZER_INST_MODE", "")
    if mode not in ("", "fast", "full", "trace"):
        raise RunError(f"FUZZER_INST_MODE={mode}: use fast, full or trace, or unset it for all three")
    gcc = find_gcc()
    compiler = gcc or find_clang()
    start = [sibling(gcc, "g++") if is_cxx else gcc] if gcc else [compiler, *["--driver-mode=g++"] * is_cxx]
    # AFL++'s switch for configure steps that its instrumentation would upset.
    is_plain = "AFL_NOOPT" in os.environ
    command = Command(expand(sys.argv[1:]), is_cxx, [] if is_plain else afl_variables.chosen_flags(bool(gcc)))
    lists = _read_lists(command)
    for variable, contents in lists.items():
        os.environ[variable] = "\n".join(map(_in_memory, contents))
    if "-E" in command.flags and _is_under_ccache():
        from fuzzer.compiler.ccache import header_for

        settings = [version(compiler), mode, is_plain, lists, command.implied]
        start += ["-include", header_for(settings)]
    if is_plain:
        return [*start, *command.arguments]
    for note in _notes(command, bool(gcc), any(lists.values())):
        print(f"{name}: note: {note}", file=sys.stderr)
    runtime = runtime_dir(compiler) if command.needs_runtime else None
    if gcc:
        return [*start, *for_gcc(command, runtime)]
    return [*start, *for_clang(command, pass_file(compiler) if command.is_instrumented else None, runtime)]


def _run(is_cxx: bool) -> int:
    name = "fuzzer-c++" if is_cxx else "fuzzer-cc"
    try:
        if sys.argv[1:] == ["--print-libfuzzer-archive"]:
            print(cargo_archive())
            return 0
        compiler, *arguments = _command_line(name, is_cxx)
        if sum(map(len, arguments)) > _LONG_COMMAND:
            arguments = _as_response_file(arguments)
        # Python ignores these two, and the compiler and its linker would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if not os.path.exists(compiler):
            raise RunError(f"{compiler}: no such program; run: sudo apt-get install g++")
        os.execv(compiler, [compiler, *arguments])
    except (RunError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def main_c() -> int:
    return _run(is_cxx=False)


def main_cxx() -> int:
    return _run(is_cxx=True)
