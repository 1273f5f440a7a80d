"""Validating a harness: it must compile, neither crash nor leak on plain inputs, and reach the library."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pydantic

from fuzzer.agents.harness.library import Library, compiler_command
from fuzzer.base.errors import RunError
from fuzzer.base.sandbox import Sandbox, toolchain_paths
from fuzzer.compiler.toolchain import symbolizer

PLAIN_INPUTS = (b"", b"a", b"0", b"hello, world\n", b"\0" * 16, bytes(range(256)))
_TIMEOUT_S = 120
_EVIDENCE_CHARACTERS = 4000


class Reach(pydantic.BaseModel):
    edges: int
    paths: int  # distinct sets of edges among the inputs
    functions: list[str]


class Rejected(Exception):
    """Its text is the evidence for the agent."""


@dataclass(frozen=True)
class Validation:
    library: Library
    sandbox: Sandbox
    folder: Path  # empty, and used by nothing else

    @property
    def program(self) -> Path:
        return self.folder / "built" / "harness"

    def run(self, name: str, source: bytes, seeds: Sequence[bytes]) -> Reach:
        """Everything that the agent wrote is compiled and run in the sandbox."""
        (self.folder / name).write_bytes(source)
        files = []
        for number, data in enumerate(dict.fromkeys((*PLAIN_INPUTS, *seeds))):
            files.append(self.folder / f"input-{number}")
            files[-1].write_bytes(data)
        self._compile(name)
        self._replay(files)
        return self._reach(name, files)

    def _compile(self, name: str) -> None:
        library = self.library
        self.program.parent.mkdir()
        command, ours = compiler_command(
            library.link_arguments(self.folder / name, self.program), name[-2:] != ".c"
        )
        read = [*ours, *toolchain_paths(command[0]), *library.sources, *library.includes, *library.archives]
        result = self.sandbox.run(command, [*read, self.folder], [self.program.parent], timeout_s=_TIMEOUT_S)
        if not result.ok:
            raise Rejected(f"It does not compile:\n{self._tidy(result.output)}")

    def _replay(self, files: list[Path]) -> None:
        environment = {"ASAN_OPTIONS": "detect_leaks=1:handle_abort=1:allocator_may_return_null=1"}
        read = [self.folder]
        if program := symbolizer():
            environment["ASAN_SYMBOLIZER_PATH"] = program
            read += toolchain_paths(program)
        result = self.sandbox.run([self.program, *files], read, env=environment, timeout_s=_TIMEOUT_S)
        errors = result.stderr.decode(errors="replace")
        if "LeakSanitizer has encountered a fatal error" in errors:
            raise RunError("LeakSanitizer cannot work here; it needs ptrace, so leave any debugger or tracer")
        started = [file for file in files if f"Running: {file}\n" in errors]
        report = self._tidy(errors.rpartition(f"Running: {started[-1]}\n")[2] if started else errors)
        if "LeakSanitizer: detected memory leaks" in errors:
            raise Rejected(f"It leaks on plain inputs:\n{report}")
        if not result.ok or (started != files and not result.truncated):
            where = f"on the input {started[-1].read_bytes()[:80]!r}" if started else "before any input"
            raise Rejected(f"It {result.ending} {where}, and must return:\n{report}")

    def _reach(self, name: str, files: list[Path]) -> Reach:
        root = Path(__file__).parents[3]
        result = self.sandbox.run(
            [sys.executable, "-P", "-B", "-m", "fuzzer.agents.harness.probe", self.program, name, *files],
            [self.folder, root / "fuzzer"],
            env={"PYTHONPATH": str(root), "OPENBLAS_NUM_THREADS": "1"},
            file_mb=512,  # the memory shared with the target counts as a file, though little of it is touched
            timeout_s=_TIMEOUT_S,
        )
        try:
            reach = Reach.model_validate_json(result.stdout)
        except pydantic.ValidationError:
            raise Rejected(f"It does not run under the fuzzer:\n{result.output[-1000:]}") from None
        if not reach.edges:
            raise Rejected("It reaches no code of the library on any input, your seeds included.")
        if reach.paths < 2:
            raise Rejected(
                "The library does the same whatever the input is, so the input does not reach it. "
                f"These functions ran: {', '.join(reach.functions[:30])}"
            )
        return reach

    def _tidy(self, output: str) -> str:
        return output.replace(f"{self.folder}/", "")[:_EVIDENCE_CHARACTERS]
