"""Compiling, linking and running one program in the sandbox, each step only when a checker asks for it."""

import contextlib
import functools
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError

from fuzzer.base.sandbox import Result, Sandbox, toolchain_paths
from fuzzer.hardening import c_source, observations, toolchains
from fuzzer.hardening.objects import Function, ObjectFile
from fuzzer.hardening.toolchains import BuildError, Toolchain

RUNTIME_DIR = Path(__file__).with_name("runtime")
# The runtime finds frames through the unwind tables, which not every target emits by default.
COMPILE_FLAGS = ("-fasynchronous-unwind-tables",)
RUNTIME_FLAGS = ("-O1", "-fno-stack-protector", "-U_FORTIFY_SOURCE", *COMPILE_FLAGS)
_WRAP = "-Wl,--wrap=main,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free,--undefined=__chk_fail"
# The options that an attribute may hold in a string, to turn a mechanism off for one function.
_OPTION = re.compile("stack-protector|branch-protection|sign-return-address")
_LITERAL = r'"(?:\\.|[^"\\\n])*"'
# A string. It is `kept` if it is a declaration's assembler name, or the character constant '"'.
_STRING = re.compile(rf"""(?P<kept>asm_*\s*\(\s*(?:""\s*)?"[\w$]+"|'\\?"')|{_LITERAL}""")
_ASM_STATEMENT = re.compile(rf"\b_*asm_*\b[\w\s]*\(\s*((?:{_LITERAL}\s*)+)")
# gcc adds a library to the link for these, even under -nostdlib. The object remembers them anyway.
_LINKS_LIBRARY = ("-fopenmp", "-fopenacc", "-fgnu-tm")
_STEP_S = 60.0
_RUN_S = 20.0
_OUTPUT_BYTES = 1 << 28  # gcov's report on a compiler is the largest.

_runtimes: dict[Toolchain, bytes] = {}


class OutOfTime(Exception):
    """The caller's deadline passed. Unlike an error, this says nothing about the toolchain."""


def _linker(flags: Sequence[str], is_clang: bool) -> list[str]:
    return ["-fuse-ld=lld"] if is_clang and any(flag.startswith("-flto") for flag in flags) else []


def link_flags(toolchain: Toolchain, flags: Sequence[str], is_clang: bool) -> list[str]:
    # Sanitizer flags would pull in run-time libraries that trapping CFI and shadow stacks do not need.
    kept = [flag for flag in flags if not flag.startswith("-fsanitize=") or "cfi" in flag]
    return [*kept, "-static", _WRAP, *_linker(flags, is_clang), *toolchain.link_flags]


def shared_library_flags(toolchain: Toolchain, flags: Sequence[str], is_clang: bool) -> list[str]:
    # The kernel's code model cannot be position-independent.
    kept = [flag for flag in flags if not flag.startswith(("-fsanitize=", "-mcmodel=kernel"))]
    return [*kept, "-fPIC", "-shared", *_linker(flags, is_clang), *toolchain.link_flags]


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
        peers: Sequence[Toolchain] = (),
    ) -> None:
        self.source, self.toolchain, self.flags, self.folder = source, toolchain, tuple(flags), folder
        self.sandbox, self._deadline, self._include_dirs = sandbox, deadline, include_dirs
        self._peers = peers
        self.identity = toolchains.identify(toolchain, sandbox)
        self._run_error: BuildError | None = None
        self.write("program.c", source.encode(errors="surrogateescape"))

    @property
    def given(self) -> tuple[str, ...]:
        """The flags, after those that are part of the compiler's command."""
        return (*self.toolchain.command[1:], *self.flags)

    def choice(self, *prefixes: str) -> str:
        """The last flag that starts with one of `prefixes`, which is the one in force."""
        return next((flag for flag in reversed(self.given) if flag.startswith(prefixes)), "")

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
    def peers(self) -> list["Build"]:
        """The same program from each peer toolchain that can compile it, with the flags that it accepts."""
        builds = []
        for toolchain in self._peers:
            # Beside our folder's files, but under a name that no sandboxed step could have prepared.
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            with contextlib.suppress(BuildError):
                flags = [flag for flag in self.flags if toolchains.accepts(toolchain, (flag,), self.sandbox)]
                peer = Build(
                    self.source, toolchain, flags, self.sandbox, folder, self._deadline, self._include_dirs
                )
                peer.compile()
                builds.append(peer)
        return builds

    @functools.cached_property
    def object(self) -> ObjectFile:
        """The compiled code. Under link-time optimisation, a link of this one file generates it."""
        name = "program.o"
        if self.defers_code:
            name = "code.o"
            own = (
                ("-fuse-ld=lld",)
                if self.identity.is_clang
                else ("-flinker-output=nolto-rel", "-fstack-usage")
            )
            flags = [flag for flag in self.flags if flag not in _LINKS_LIBRARY]
            self.cc("program.o", *flags, *COMPILE_FLAGS, *own, "-r", "-nostdlib", "-o", name)
        try:
            code = ObjectFile(self.read(name), self.identity.isa)
        except ELFError as problem:
            raise BuildError(f"{self.toolchain.name} wrote no ELF object: {problem}") from None
        if code.is_for_another_isa:
            raise BuildError(
                f"{self.toolchain.name} is for {code.isa}, but the flags choose another ISA; "
                'make that flag part of the compiler, as in --cc "gcc -m32"'
            )
        return code

    def shared_library(self, compile: Sequence[str] = (), link: Sequence[str] = ()) -> ObjectFile:
        """The program, built again with more flags, and linked to be read rather than run."""
        flags = [*shared_library_flags(self.toolchain, self.flags, self.identity.is_clang), *compile]
        # A hidden symbol must be defined within the library, though it belongs to another file.
        stand_ins = [f"-Wl,--defsym={name}=_DYNAMIC" for name in sorted(self.object.undefined_hidden)]
        self.cc("program.c", *flags, *link, *stand_ins, "-o", "program.so")
        return ObjectFile(self.read("program.so"), self.identity.isa)

    @functools.cached_property
    def assembly(self) -> str:
        self.cc(*self.flags, *COMPILE_FLAGS, "-S", "program.c", "-o", "program.s")
        return self.read("program.s").decode(errors="replace")

    @functools.cached_property
    def stack_usage(self) -> dict[str, str]:
        """For each function that the compiler generated, as against assembly: static, dynamic or bounded."""
        if self.defers_code and self.identity.is_clang:
            # Its linker reports no stack usage, but its bitcode tells which functions are its own.
            bitcode = self.cc("-S", "-emit-llvm", "-x", "ir", "program.o", "-o", "-").output
            return dict.fromkeys(re.findall(r"^define [^@\n]*@([\w.$]+)\(", bitcode, re.MULTILINE), "unknown")
        pattern = "*.ltrans*.su" if self.defers_code and self.object.functions else "program.su"
        text = "".join(self.read(path.name).decode(errors="replace") for path in self.folder.glob(pattern))
        rows = [line.split("\t") for line in text.splitlines()]
        return {row[0].rpartition(":")[2]: row[2] for row in rows if len(row) == 3}

    @functools.cached_property
    def compiled(self) -> list[Function]:
        """The functions that came from C, with their clones.

        Assembly is its author's business, and nothing is promised of what the compiler makes up itself:
        thunks, outlined code, or the resolver of a function with several versions.
        """
        names = {name.partition(".")[0] for name in self.stack_usage}
        if not names <= set(re.findall(r"[\w$]+", self.source)):
            names &= set(re.findall(r"[\w$]+", self.preprocessed))
        return [
            function
            for function in self.object.functions
            if function.source_name in names and not function.is_resolver and ".resolver" not in function.name
        ]

    def label(self, function: Function) -> str:
        """The name under which the assembly has a function's code. An alias or an IFUNC has none."""
        same = (
            f
            for f in self.compiled
            if (f.section, f.start, f.size) == (function.section, function.start, function.size)
        )
        return next((f.name for f in same if f.name in self.stack_usage), function.name)

    @functools.cached_property
    def _expanded(self) -> str:
        return self.cc(*self.flags, "-E", "-P", "program.c").stdout.decode(errors="replace")

    @functools.cached_property
    def preprocessed(self) -> str:
        """The source after macros and conditionals. Strings are emptied, but for options and symbols."""

        def emptied(string: re.Match[str]) -> str:
            return string[0] if string["kept"] or _OPTION.search(string[0]) else '""'

        return _STRING.sub(emptied, self._expanded)

    @functools.cached_property
    def macros(self) -> dict[str, str]:
        """Each macro's value at the end of the source."""
        text = self.cc(*self.flags, "-E", "-dM", "program.c").stdout.decode(errors="replace")
        return dict(re.findall(r"^#define (\w+) (.*)", text, re.MULTILINE))

    @functools.cached_property
    def definitions(self) -> list[c_source.Definition]:
        """The functions of `preprocessed`."""
        return c_source.definitions(self.preprocessed)

    def mentions(self, pattern: str) -> bool:
        """Whether `preprocessed` matches. A file that can have no macros spares the compiler a run."""
        has_macros = "#" in self.source or self.choice("-D", "-include", "-imacros", "-Wp,", "-Xp", "@")
        return bool((has_macros or re.search(pattern, self.source)) and re.search(pattern, self.preprocessed))

    def functions_with(self, attribute: str) -> set[str]:
        """The functions that may have an attribute that matches the pattern, among other names."""
        return c_source.may_have(self.preprocessed, attribute) if self.mentions(attribute) else set()

    def has_inline_assembly(self, pattern: str) -> bool:
        """Whether the text of an asm statement matches. Inlining may have carried it to any function."""
        statements = _ASM_STATEMENT.findall(self._expanded) if self.mentions("asm") else []
        return any(re.search(pattern, re.sub(r"\\[nt]", " ", text)) for text in statements)

    @functools.cached_property
    def has_main(self) -> bool:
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
