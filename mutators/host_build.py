"""Compiling the plugin host on first use."""

from pathlib import Path

from fuzzer.base.cache import build_once, fingerprint
from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox, StrPath
from fuzzer.base.toolchain import c_compiler
from fuzzer.mutators import abi

SOURCES = Path(__file__).resolve().with_name("host_program")
FLAGS = ("-std=c11", "-D_GNU_SOURCE", "-O2", "-fvisibility=hidden", "-rdynamic", f"-I{abi.HEADER.parent}")


def host_program(sandbox: Sandbox) -> Path:
    """The host's executable."""

    def build(folder: Path) -> None:
        compiler = c_compiler()
        argv: list[StrPath] = [compiler.program, *FLAGS, *sorted(SOURCES.glob("*.c")), "-ldl", "-o", "host"]
        result = sandbox.run(argv, [SOURCES, abi.HEADER.parent, *compiler.paths], [folder], timeout_s=120)
        if not result.ok:
            raise RunError(
                f"cannot build the mutator host: {compiler.program} {result.ending}; check that libc's "
                f"headers are installed (`sudo apt install libc6-dev`)\n{result.output.strip()}"
            )

    sources = [path.read_bytes() for path in (abi.HEADER, *sorted(SOURCES.glob("*.[ch]")))]
    return build_once(f"mutator-host-{fingerprint(FLAGS, sources)}", build) / "host"
