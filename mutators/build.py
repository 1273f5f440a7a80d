"""Compiling a mutator's source to a shared library, in the sandbox."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import write_atomic
from fuzzer.base.sandbox import Sandbox, StrPath
from fuzzer.base.toolchain import c_compiler, rust_compiler
from fuzzer.mutators import abi

SUFFIXES = (".c", ".rs")
RUST_EDITION = "2021"
_TIMEOUT_S = 120
_MESSAGE_BYTES = 12_000

_C_FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE=", "-O2", "-fPIC", "-shared"),
    # Code that picks bytes apart leans on both.
    *("-fno-strict-aliasing", "-fwrapv"),
    *("-Werror=implicit-function-declaration", "-Werror=return-type", "-Werror=int-conversion"),
    "-fstack-protector-strong",
    # A helper named like one of libc's (`step`, `index`) must still be the plugin's own.
    "-Wl,-Bsymbolic",
)
_RUST_FLAGS = (
    *(f"--edition={RUST_EDITION}", "--crate-type=cdylib", "--crate-name=mutator", "--color=never"),
    *("-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols", "-Awarnings"),
)


class CompileError(UsageError):
    """The source does not compile. The text is the compiler's messages."""


def compile_plugin(source: Path, output: Path, sandbox: Sandbox, include_dirs: Sequence[Path] = ()) -> None:
    """Build `source` (.c or .rs) into `output`, which is untouched on failure.

    The compiler sees no other file of the user's, but for the C headers in `include_dirs`.
    """
    if source.suffix not in SUFFIXES:
        raise UsageError(f"{source}: a mutator's source must end in .c or .rs")
    if not source.is_file():
        raise UsageError(f"{source}: " + ("not a file" if source.exists() else "no such file"))
    code = source.read_bytes()
    # Messages keep the user's name for the file, unless a compiler would take it for something else.
    plain = source.name[0] not in "-@" and source.name != abi.RUST_MODULE.name
    name = source.name if plain else "mutator" + source.suffix
    folders = [folder.resolve() for folder in include_dirs]
    with tempfile.TemporaryDirectory(prefix="fuzzer-mutator-") as scratch:
        work = Path(scratch)
        (work / name).write_bytes(code)
        argv: list[StrPath]
        if source.suffix == ".c":
            shutil.copy(abi.HEADER, work)
            compiler = c_compiler()
            argv = [compiler.program, *_C_FLAGS, "-I.", *(f"-I{folder}" for folder in folders), name, "-lm"]
            # A libFuzzer mutator calls into its host, and often shares its file with a harness.
            if b"LLVMFuzzerCustom" not in code:
                argv.append("-Wl,--no-undefined")
        else:
            shutil.copy(abi.RUST_MODULE, work)
            compiler = rust_compiler()
            argv = [compiler.program, *_RUST_FLAGS, f"-Clinker={c_compiler().program}", name]
        result = sandbox.run(
            [*argv, "-o", "mutator.so"],
            read=[*compiler.paths, *folders],
            write=[work],
            env={"LANG": "C"},
            timeout_s=_TIMEOUT_S,
            max_output_bytes=_MESSAGE_BYTES,
        )
        if not result.ok:
            messages = result.output.strip() + ("\n[more messages left out]" if result.truncated else "")
            if result.exceeded or not messages:
                messages += f"\n{name}: the compiler {result.ending}"
            raise CompileError(messages.strip())
        library = work / "mutator.so"
        if library.is_symlink() or not library.is_file():
            raise CompileError(f"{name}: the compiler wrote no library")
        output.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(output, library.read_bytes())
