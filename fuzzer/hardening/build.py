"""Compiling, linking and running one program in the sandbox, each step only when a checker asks for it."""

import functools
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError

from fuzzer.base.sandbox import Result, Sandbox, toolchain_paths
from fuzzer.hardening import observations, toolchains
from fuzzer.hardening.objects import ObjectFile
from fuzzer.hardening.toolchains import BuildError, Toolchain

RUNTIME_DIR = Path(__file__).with_name("runtime")
# The runtime finds frames through the unwind tables, which not every target emits by default.
COMPILE_FLAGS = ("-fasynchronous-unwind-tables",)
RUNTIME_FLAGS = ("-O1", "-fno-stack-protector", "-U_FORTIFY_SOURCE", *COMPILE_FLAGS)
_WRAP = "-Wl,--wrap=main,--wrap=malloc,--wrap=calloc,--wrap=realloc,--undefined=__chk_fail"
_STEP_S = 60.0
_RUN_S = 20.0
_OUTPUT_BYTES = 1 << 28  # gcov's report on a compiler is the largest.

_runtimes: dict[Toolchain, bytes] = {}


class OutOfTime(Exception):
    """The caller's deadline passed. Unlike an error, this says nothing about the toolchain."""


def link_flags(toolchain: Toolchain, flags: Sequence[str], is_clang: bool) -> list[str]:
    # Sanitizer flags would pull in run-time libraries that trapping CFI and shadow stacks do not need.
    kept = [flag for flag in flags if not flag.startswith("-fsanitize=") or "cfi" in flag]
    needs_lld = is_clang and any(flag.startswith("-flto") for flag in flags)
    return [*kept, "-static", _WRAP, *(["-fuse-ld=lld"] if needs_lld else []), *toolchain.link_flags]


class Build:
    """One program under one toolchain and its flags, in a scratch folder that the caller owns."""

    def __init__(
        self,
        source: str,
        toolchain: Toolchain,
        flags: Sequence[str],
        sandbox: Sandbox,
        folder: Path,
        deadline: float | None = None,
        include_dirs: Sequence[str] = (),
    ) -> None:
        self.source, self.toolchain, self.flags, self.folder = source, toolchain, tuple(flags), folder
        self.sandbox, self._deadline, self._include_dirs = sandbox, deadline, include_dirs
        self.identity = toolchains.identify(toolchain, sandbox)
        self._run_error: BuildError | None = None
        self.write("program.c", source.encode(errors="surrogateescape"))

    def choice(self, *prefixes: str) -> str:
        """The last flag that starts with one of `prefixes`, which is the one in force."""
        given = (*self.toolchain.command[1:], *self.flags)
        return next((flag for flag in reversed(given) if flag.startswith(prefixes)), "")

    @property
    def defers_code(self) -> bool:
        return self.choice("-flto", "-fno-lto").startswith("-flto")

    def run(
        self,
        argv: Sequence[str],
        read: Sequence[Path],
        limit_s: float,
        env: Mapping[str, str] | None = None,
        writes: bool = False,
    ) -> Result:
        """Runs in the scratch folder, which it may change only if it `writes`."""
        read, write = (read, [self.folder]) if writes else ([*read, self.folder], [])
        left_s = limit_s if self._deadline is None else min(limit_s, self._deadline - time.monotonic())
        if left_s > 0:
            result = self.sandbox.run(
                argv, read, write, self.folder, env, timeout_s=left_s, max_output_bytes=_OUTPUT_BYTES
            )
            if not result.timed_out or left_s == limit_s:
                return result
        raise OutOfTime

    def cc(self, *arguments: str, env: Mapping[str, str] | None = None) -> Result:
        includes = [word for path in (RUNTIME_DIR, *self._include_dirs) for word in ("-I", str(path))]
        argv = [*toolchains.command_line(self.toolchain), *includes, *arguments]
        read = [*self.toolchain.readable(), RUNTIME_DIR, *map(Path, self._include_dirs)]
        result = self.run(argv, read, _STEP_S, env, writes=True)
        if not result.ok:
            said = result.stderr.decode(errors="replace").strip()[:3000]
            raise BuildError(f"{self.toolchain.name} {result.ending}:\n{said}")
        return result

    def read(self, name: str) -> bytes:
        """A file that a sandboxed step wrote, which must not lead us out of the folder."""
        path = self.folder / name
        if path.is_symlink() or not path.is_file():
            raise BuildError(f"{self.toolchain.name} wrote no {name}; check the flags")
        return path.read_bytes()

    def write(self, name: str, content: bytes) -> None:
        """Never through a link that a sandboxed step left."""
        (self.folder / name).unlink(missing_ok=True)
        with (self.folder / name).open("xb") as file:
            file.write(content)

    def compile(self, env: Mapping[str, str] | None = None) -> Result:
        usage = ("-fstack-usage",)
        usage_flags = usage if toolchains.accepts(self.toolchain, usage, self.sandbox) else ()
        return self.cc(
            *self.flags, *COMPILE_FLAGS, *usage_flags, "-c", "program.c", "-o", "program.o", env=env
        )

    @functools.cached_property
    def object(self) -> ObjectFile:
        """The compiled code. Under link-time optimisation there is none yet, so it has no functions."""
        name = "program.o"
        if self.defers_code:
            name = "empty.o"
            self.cc("-c", "-x", "c", "/dev/null", "-fno-lto", "-o", name)
        try:
            return ObjectFile(self.read(name), self.identity.isa)
        except ELFError as problem:
            raise BuildError(f"{self.toolchain.name} wrote no ELF object: {problem}") from None

    @functools.cached_property
    def stack_usage(self) -> dict[str, str]:
        """For each function that the compiler generated, as against assembly: static, dynamic or bounded."""
        if not (self.folder / "program.su").exists():
            return {}
        rows = [line.split("\t") for line in self.read("program.su").decode(errors="replace").splitlines()]
        return {row[0].rpartition(":")[2]: row[2] for row in rows if len(row) == 3}

    @functools.cached_property
    def preprocessed(self) -> str:
        """The source after macros and conditionals, with the contents of strings blanked."""
        text = self.cc(*self.flags, "-E", "-P", "program.c").stdout.decode(errors="replace")
        return re.sub(r'"(?:\\.|[^"\\\n])*"', lambda m: m[0] if "stack-protector" in m[0] else '""', text)

    def functions_with(self, attribute: str) -> set[str]:
        """The functions declared with an attribute that matches the pattern."""
        if not re.search(attribute, self.source) and '#include "' not in self.source.replace(
            '"hardening', ""
        ):
            return set()
        names = set()
        for head in re.split(r"[;{}]", self.preprocessed):
            if re.search(attribute, head):
                bare = re.sub(
                    r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\[\[.*?\]\]", "", head
                )
                if name := re.search(r"(\w+)\s*\((?!\s*\*)", bare):
                    names.add(name[1])
        return names

    @functools.cached_property
    def has_main(self) -> bool:
        if self.defers_code:
            return re.search(r"\bmain\s*\(", self.source) is not None
        return any(function.name == "main" for function in self.object.functions)

    def _link(self) -> None:
        if self.toolchain not in _runtimes:
            self.cc(*RUNTIME_FLAGS, "-c", str(RUNTIME_DIR / "runtime.c"), "-o", "runtime.o")
            _runtimes[self.toolchain] = self.read("runtime.o")
        self.write("runtime.o", _runtimes[self.toolchain])
        flags = link_flags(self.toolchain, self.flags, self.identity.is_clang)
        self.cc("program.o", "runtime.o", *flags, "-o", "program")

    def run_as_written(self) -> Result:
        """The program's own output and exit code. One that needs the runtime gives the runtime's report."""
        if re.search(r"\bsink(_code)?\s*\(|\bPROBE_|\bhardening_", self.source):
            self._link()
        else:
            flags = link_flags(self.toolchain, self.flags, self.identity.is_clang)
            self.cc("program.o", *(flag for flag in flags if flag != _WRAP), "-o", "program")
        return self._execute()

    def _execute(self) -> Result:
        """Run the linked program, under an emulator unless it is the host's own kind."""
        runner = toolchains.runner(self.toolchain, self.identity.isa)
        read = [*toolchain_paths(runner[0]), *map(Path, self.toolchain.read)] if runner else []
        return self.run([*runner, "./program"], read, _RUN_S)

    @functools.cached_property
    def observed(self) -> observations.Observations:
        if not self.has_main:
            return observations.Observations((), ())
        if self._run_error is None:
            try:
                return self._observe()
            except BuildError as problem:
                self._run_error = problem
        raise self._run_error

    def _observe(self) -> observations.Observations:
        self._link()
        result = self._execute()
        if result.exceeded or result.exit_code >= 125:
            said = result.stderr.decode(errors="replace").strip()[:500]
            raise BuildError(f"the program {result.ending} before any experiment changed it. {said}".strip())
        try:
            return observations.parse(result.stdout, self.read("program"))
        except ValueError:
            raise BuildError("the program garbled the runtime's report") from None
