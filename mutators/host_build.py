"""Compiling the plugin host on first use."""

from pathlib import Path

from fuzzer.base.cache import build_once, fingerprint
from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.base.sandbox import Sandbox, StrPath
from fuzzer.base.toolchain import c_compiler
from fuzzer.mutators import abi

_HOST, _NATIVE = Path(__file__).resolve().with_name("host_program"), Path(shipped("native"))
_FOLDERS = (_HOST, _NATIVE, abi.HEADER.parent)
SOURCES = (*sorted(_HOST.glob("*.c")), _NATIVE / "havoc.c", _NATIVE / "fuzzer_mutate.c")
FLAGS = ("-std=c11", "-D_GNU_SOURCE", "-O2", "-fvisibility=hidden", *(f"-I{path}" for path in _FOLDERS))


def host_program(sandbox: Sandbox) -> Path:
    """The host's executable."""

    def build(folder: Path) -> None:
        compiler = c_compiler()
        argv: list[StrPath] = [compiler.program, *FLAGS, *SOURCES, "-rdynamic", "-ldl", "-o", "host"]
        result = sandbox.run(argv, [*_FOLDERS, *compiler.paths], [folder], timeout_s=120)
        if not result.ok:
            raise RunError(
                f"cannot build the mutator host: {compiler.program} {result.ending}; check that libc's "
                f"headers are installed (`sudo apt install libc6-dev`)\n{result.output.strip()}"
            )

    sources = [path.read_bytes() for folder in _FOLDERS for path in sorted(folder.glob("*.[ch]"))]
    return build_once(f"mutator-host-{fingerprint(FLAGS, sources)}", build) / "host"
