"""fuzzer-llvm-ar and its like. For LTO, CMake takes `fuzzer-` for a toolchain's prefix and needs these."""

import os
import sys

from fuzzer.base.errors import RunError
from fuzzer.compiler.toolchain import find_clang, find_gcc, sibling


def main() -> int:
    tool = os.path.basename(sys.argv[0]).removeprefix("fuzzer-")
    try:
        if tool.startswith("gcc-"):
            program = sibling(find_gcc() or find_gcc("gcc") or "gcc", tool)
        else:
            program = os.path.join(os.path.dirname(find_clang()), tool)
        os.execv(program, [program, *sys.argv[1:]])
    except RunError as error:
        print(f"fuzzer-{tool}: {error}", file=sys.stderr)
    except OSError as error:
        print(f"fuzzer-{tool}: {program}: {error.strerror}", file=sys.stderr)
    return 1
