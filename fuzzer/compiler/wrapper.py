"""fuzzer-cc and fuzzer-c++: clang, with our pass and runtime added."""

import os
import sys

from fuzzer.compiler.arguments import Command, expand
from fuzzer.compiler.toolchain import ToolchainError, find_clang, support_dir

# Past this many bytes the arguments go back into a response file.
_LONG_COMMAND = 100_000


def _as_response_file(arguments: list[str]) -> list[str]:
    quoted = ('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in arguments)
    descriptor = os.memfd_create("arguments", 0)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(os.fsencode("".join(quoted)))
    return [f"@/proc/self/fd/{descriptor}"]


def _run(name: str, driver_flags: list[str]) -> int:
    try:
        mode = os.environ.get("FUZZER_INST_MODE", "")
        if mode not in ("", "fast", "full", "trace"):
            raise ToolchainError(
                f"FUZZER_INST_MODE={mode}: use fast, full or trace, or unset it for all three"
            )
        clang = find_clang()
        command = Command(expand(sys.argv[1:]))
        arguments = command.for_clang(support_dir(clang) if command.makes_code else None)
        if sum(map(len, arguments)) > _LONG_COMMAND:
            arguments = _as_response_file(arguments)
        os.execv(clang, [clang, *driver_flags, *arguments])
    except (ToolchainError, OSError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1


def main_c() -> int:
    return _run("fuzzer-cc", [])


def main_cxx() -> int:
    return _run("fuzzer-c++", ["--driver-mode=g++"])
