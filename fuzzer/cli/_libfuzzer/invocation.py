"""How the harness was started, and the target and inputs that this stands for."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.cli._libfuzzer.flags import Flags, parse_flags
from fuzzer.cli._output import notify
from fuzzer.corpus.files import MAX_INPUT_BYTES, SeedFile, list_as_libfuzzer
from fuzzer.target import binary
from fuzzer.target.command import Target, users_sanitizer_options

_NO_LIMIT_S = 1_000_000


class Interrupted(BaseException):
    """By a signal. Like KeyboardInterrupt, it is not caught as an error."""

    def __init__(self, is_graceful: bool) -> None:
        self.exit_code = 0 if is_graceful else 72


def name_of(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


@dataclass(frozen=True)
class Invocation:
    folder: str  # in which the harness was started
    program: str
    argv: tuple[str, ...]  # as it was given them
    words: tuple[str, ...]  # the arguments as LLVMFuzzerInitialize left them
    flags: Flags
    environment: dict[str, str]

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "Invocation":
        """`arguments` are those that `become_engine` in as_libfuzzer.c passes."""
        if len(arguments) < 4 or not arguments[2].isdecimal():
            raise UsageError("fuzzer-engine is started by a harness; run one with libFuzzer's flags")
        folder, program, count, *rest = arguments
        (name, *own), words = rest[: int(count)], rest[int(count) :]
        # A program may act on the name that it was called by, so that is kept if it leads to the program.
        found = os.path.join(folder, name) if os.sep in name else shutil.which(name)
        argv = (name if found and os.path.realpath(found) == program else program, *own)
        return cls(folder, program, argv, tuple(words), parse_flags(words), dict(os.environ))

    def arguments(self, words: Sequence[str]) -> list[str]:
        """For another engine, with these in place of `self.words`."""
        return [self.folder, self.program, str(len(self.argv)), *self.argv, *words]

    @property
    def timeout_s(self) -> int:
        return self.flags.timeout if 0 < self.flags.timeout < _NO_LIMIT_S else _NO_LIMIT_S

    def check_paths(self) -> None:
        """Before any work, so that a finding cannot be lost for want of a folder."""
        flags = self.flags
        artifacts = os.path.dirname(flags.exact_artifact_path or flags.artifact_prefix) or "."
        corpora = [] if flags.minimize_crash or flags.cleanse_crash else flags.paths
        # After the first, which gets the finds, a file will do too.
        for folder in (artifacts, *corpora[:1], *(path for path in corpora if not os.path.exists(path))):
            if flags.create_missing_dirs:
                os.makedirs(folder, exist_ok=True)
            if not os.path.isdir(folder):
                raise UsageError(f'The required directory "{folder}" does not exist')

    def leak_options(self) -> dict[str, str]:
        names = () if self.flags.detect_leaks else ("ASAN_OPTIONS", "LSAN_OPTIONS")
        return {name: f"{self.environment.get(name, '')}:detect_leaks=0" for name in names}

    @property
    def has_sanitizer_log(self) -> bool:
        """Whether reports go to a file, and not to standard error."""
        return any(
            name.endswith("SAN_OPTIONS") and "log_path" in value for name, value in self.environment.items()
        )

    def target(self) -> Target:
        """Changes this process's environment, from which the target takes the sanitizers' options."""
        flags = self.flags
        # Under libFuzzer, UBSan goes on after an error unless the build or the user says otherwise.
        if binary.built_in_option(self.program, "halt_on_error") is None:
            os.environ["UBSAN_OPTIONS"] = f"halt_on_error=0:{self.environment.get('UBSAN_OPTIONS', '')}"
        os.environ.update(self.leak_options())
        # The user's log is for the one report that is shown, not for every run that fails.
        for name, value in users_sanitizer_options():
            os.environ[name] = f"{value}:log_path=stderr" if "log_path" in value else value
        # libFuzzer hears of allocations only from a sanitizer.
        sees_allocations = binary.holds(self.program, b"__asan_init", b"__msan_init")
        return Target(
            self.argv,
            max(flags.rss_limit_mb, 0),
            cwd=self.folder,
            start_timeout_ms=_NO_LIMIT_S * 1000,
            sanitizer_options=users_sanitizer_options(),
            allocation_limit_mb=max(flags.malloc_limit_mb or flags.rss_limit_mb, 0) * sees_allocations,
            const_input=True,
        )

    def inputs_in(self, paths: Sequence[str]) -> list[SeedFile]:
        """Shortest first."""
        files = []
        for path in paths:
            listing = list_as_libfuzzer(Path(path))
            notify(f"INFO: {len(listing.files):8} files found in {path}")
            for note in listing.notes(MAX_INPUT_BYTES):
                notify(f"INFO: {note}")
            files += listing.files
        return sorted(files, key=lambda file: file.size)

    def seeds(self) -> list[SeedFile]:
        """Those of the corpus folders, and those that -seed_inputs names."""
        listed = self.flags.seed_inputs
        names = (read_text(Path(listed[1:])) if listed.startswith("@") else listed).split(",")
        named = [SeedFile(name, os.path.getsize(name)) for name in map(str.strip, names) if name]
        return self.inputs_in(self.flags.paths) + named

    def max_len(self, otherwise: int) -> int:
        return min(self.flags.max_len, MAX_INPUT_BYTES) if self.flags.max_len > 0 else otherwise
