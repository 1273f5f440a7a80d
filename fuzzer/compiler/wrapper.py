"""fuzzer-cc and fuzzer-c++: clang, with our pass and runtime added."""

import os
import signal
import sys

from fuzzer.base.errors import RunError
from fuzzer.compiler.arguments import Command, expand
from fuzzer.compiler.toolchain import find_clang, pass_file, runtime_dir

# Past this many bytes the arguments go back into a response file.
_LONG_COMMAND = 100_000


def _in_memory(content: bytes) -> str:
    """The path of a file that clang, and what it starts, can read."""
    descriptor = os.memfd_create("fuzzer-cc", 0)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return f"/proc/self/fd/{descriptor}"


def _as_response_file(arguments: list[str]) -> list[str]:
    quoted = ('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in arguments)
    return ["@" + _in_memory(os.fsencode("".join(quoted)))]


def _check_settings() -> None:
    mode = os.environ.get("FUZZER_INST_MODE", "")
    if mode not in ("", "fast", "full", "trace"):
        raise RunError(f"FUZZER_INST_MODE={mode}: use fast, full or trace, or unset it for all three")
    for kind in ("ALLOWLIST", "DENYLIST"):
        name = f"FUZZER_{kind}" if os.environ.get(f"FUZZER_{kind}") else f"AFL_LLVM_{kind}"
        path = os.environ.get(name)
        if path and (os.path.isdir(path) or not os.access(path, os.R_OK)):
            raise RunError(
                f"{name}={path}: not a readable file; give an absolute path, since builds change folder"
            )
        if path:
            from pathlib import Path

            from fuzzer.base.files import read_text

            # The pass reads plain UTF-8, whatever an editor saved.
            os.environ[name] = _in_memory(read_text(Path(path)).encode())


def _run(is_cxx: bool) -> int:
    name, driver_flags = ("fuzzer-c++", ["--driver-mode=g++"]) if is_cxx else ("fuzzer-cc", [])
    try:
        _check_settings()
        clang = find_clang()
        command = Command(expand(sys.argv[1:]), is_cxx)
        arguments = command.for_clang(
            pass_file(clang) if command.needs_pass else None,
            runtime_dir(clang) if command.needs_runtime else None,
        )
        if sum(map(len, arguments)) > _LONG_COMMAND:
            arguments = _as_response_file(arguments)
        # Python ignores these two, and clang and its linker would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(clang, [clang, *driver_flags, *arguments])
    except (RunError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def main_c() -> int:
    return _run(is_cxx=False)


def main_cxx() -> int:
    return _run(is_cxx=True)
