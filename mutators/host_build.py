"""Compiling the plugin host on first use."""

import hashlib
import os
import platform
import tempfile
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox, StrPath
from fuzzer.base.toolchain import c_compiler
from fuzzer.mutators import abi

SOURCES = Path(__file__).resolve().with_name("host_program")
FLAGS = ("-std=c11", "-D_GNU_SOURCE", "-O2", "-fvisibility=hidden", "-rdynamic", f"-I{abi.HEADER.parent}")


def host_program(cache_dir: Path, sandbox: Sandbox) -> Path:
    """The host's executable. Builders may race: each renames a whole and equal file into place."""
    digest = hashlib.sha256(repr((FLAGS, platform.machine(), platform.libc_ver())).encode())
    for path in (abi.HEADER, *sorted(SOURCES.glob("*.[ch]"))):
        digest.update(path.read_bytes())
    program = cache_dir.absolute() / f"mutator-host-{digest.hexdigest()[:16]}"
    if program.exists():
        return program
    compiler = c_compiler()
    program.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".building-", dir=program.parent) as work:
        argv: list[StrPath] = [compiler.program, *FLAGS, *sorted(SOURCES.glob("*.c")), "-ldl", "-o", "host"]
        read = [SOURCES, abi.HEADER.parent, *compiler.paths]
        result = sandbox.run(argv, read=read, write=[work], timeout_s=120)
        if not result.ok:
            raise RunError(
                f"cannot build the mutator host: {compiler.program} {result.ending}; check that libc's "
                f"headers are installed (`sudo apt install libc6-dev`)\n{result.output.strip()}"
            )
        os.replace(Path(work, "host"), program)
    return program
