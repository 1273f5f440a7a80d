"""Finding a project's harnesses and their settings: in OSS-Fuzz's layout, and in fuzzer.toml."""

import configparser
import dataclasses
import os
import re
import shlex
import tomllib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pydantic

from fuzzer.base.errors import UsageError
from fuzzer.base.files import read_text
from fuzzer.base.text import Notify
from fuzzer.corpus.files import MAX_INPUT_BYTES
from fuzzer.engine.settings import Settings
from fuzzer.output.layout import RESERVED_NAMES
from fuzzer.target import binary

PROJECT_FILE = "fuzzer.toml"
_MOST_SEEDS, _MOST_SEED_BYTES = 1_000_000, 4 << 30  # in one archive
_SANITIZERS = {"asan": "ASAN_OPTIONS", "msan": "MSAN_OPTIONS", "ubsan": "UBSAN_OPTIONS"}
_NEEDLESS_OPTIONS = (
    "close_fd_mask",
    "len_control",
    "use_value_profile",
    "print_final_stats",
    "reduce_inputs",
)
_LIBRARY_NAME = re.compile(r".*\.(so(\.\d+)*|o|a)")


class Program(pydantic.BaseModel, extra="forbid", frozen=True, strict=True):
    """One table of fuzzer.toml. Paths are relative to the project's folder."""

    command: str | list[str]
    seeds: str | None = None
    dictionary: str | None = None
    extension: Annotated[str, pydantic.Field(pattern=r"^[^/]*$")] = ""
    timeout_ms: Annotated[int, pydantic.Field(ge=1, le=3_600_000)] | None = None
    memory_mb: Annotated[int, pydantic.Field(ge=0, le=1 << 30)] | None = None
    max_input: Annotated[int, pydantic.Field(ge=1, le=MAX_INPUT_BYTES)] | None = None

    @property
    def argv(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.command) if isinstance(self.command, str) else self.command)


class _ProjectFile(pydantic.BaseModel, extra="forbid"):
    programs: dict[str, Program] = {}


def _first_problem(error: pydantic.ValidationError) -> str:
    # A misspelt key also makes the right one missing, and it is the misspelling that must be named.
    first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    if first["type"] == "extra_forbidden":
        known = "[programs.NAME]" if len(first["loc"]) == 1 else ", ".join(Program.model_fields)
        return f"{'.'.join(map(str, first['loc']))}: unknown; use {known}"
    return f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg']}"


def _read_project_file(path: Path) -> dict[str, Program]:
    try:
        programs = _ProjectFile.model_validate(tomllib.loads(read_text(path))).programs
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        raise UsageError(f"{path}: {_first_problem(error)}") from None
    for name, program in programs.items():
        try:
            if not program.argv or any("\0" in word for word in program.argv):
                raise ValueError("it is empty, or holds a zero byte")
            if isinstance(program.command, str) and {"<", ">", "|", "&&", ";", "<@@", "2>&1"} & {
                *program.argv
            }:
                raise ValueError("it is not run by a shell; without @@, the input comes on standard input")
        except ValueError as error:
            raise UsageError(f"{path}: programs.{name}.command: {error}") from None
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
            raise UsageError(f"{path}: {name!r} cannot name a program; use letters, digits, - and _")
    return programs


def _may_be_program(path: Path) -> bool:
    """One that has lost its permission to run counts, so that it is named and not passed over."""
    named_so = _LIBRARY_NAME.fullmatch(path.name) or path.name.startswith(".")
    return not named_so and path.is_file()


def find_programs(folder: Path, notify: Notify) -> dict[str, Program]:
    """Those of fuzzer.toml, and each other executable in `folder` that is a libFuzzer-style harness."""
    programs = _read_project_file(folder / PROJECT_FILE) if (folder / PROJECT_FILE).exists() else {}
    named = {os.path.basename(word) for program in programs.values() for word in program.argv}
    for path in sorted(folder.iterdir()):
        if path.name in named or path.name in programs or not _may_be_program(path):
            continue
        if binary.holds(
            str(path), b"it takes inputs as -replay=", b"ERROR: libFuzzer: ", b"##SIG_AFL_PERSISTENT##"
        ):
            programs[path.name] = Program(command=[f"./{path.name}"])
        elif binary.holds(str(path), b"FFuzzer\0"):
            notify(f"{path.name} is no harness, so it is left out; give its command in {PROJECT_FILE}")
    return programs


@dataclass(frozen=True)
class _Options:
    """NAME.options."""

    limits: dict[str, Any] = dataclasses.field(default_factory=dict)  # fields of Program
    sanitizers: dict[str, str] = dataclasses.field(default_factory=dict)


def _read_options(path: Path, notify: Notify) -> _Options:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#",))
    try:
        # An indented line would be taken for the rest of the value above it.
        parser.read_file((line.strip() for line in read_text(path).splitlines()), path.name)
    except configparser.Error as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from None
    options = _Options()
    numbers = {"max_len": ("max_input", 1), "timeout": ("timeout_ms", 1000), "rss_limit_mb": ("memory_mb", 1)}
    for title in parser.sections():
        section = title.strip().lower()
        for key, value in parser.items(title):
            if section in _SANITIZERS or (section, key) == ("libfuzzer", "detect_leaks"):
                variable = _SANITIZERS.get(section, "ASAN_OPTIONS")
                options.sanitizers[variable] = f"{options.sanitizers.get(variable, '')}:{key}={value}".lstrip(
                    ":"
                )
            elif section == "libfuzzer" and key in numbers:
                if not re.fullmatch(r"[0-9]{1,12}", value):
                    raise UsageError(f"{path}: {key}: {value!r} is not a whole number")
                field, unit = numbers[key]
                # To libFuzzer 0 is no limit. Here that is so only for memory.
                options.limits.update(
                    {field: int(value) * unit} if int(value) or key == "rss_limit_mb" else {}
                )
            elif (section, key) == ("libfuzzer", "dict"):
                options.limits["dictionary"] = value
            elif section != "libfuzzer" or key not in _NEEDLESS_OPTIONS:
                notify(f"{path.name}: [{title}] {key} has no effect here")
    return options


def _unpack(archive: Path, folder: Path, max_input: int) -> None:
    """Members are numbered, so that no name in the archive can lead out of `folder`."""
    try:
        with zipfile.ZipFile(archive) as seeds:
            members = [
                one for one in seeds.infolist() if not one.is_dir() and "__MACOSX/" not in one.filename
            ]
            if (
                len(members) > _MOST_SEEDS
                or sum(min(m.file_size, max_input) for m in members) > _MOST_SEED_BYTES
            ):
                raise UsageError(f"{archive}: over the limit of 1,000,000 seeds or 4 GiB")
            for number, member in enumerate(members):
                name = re.sub(r"[^\w.-]", "_", os.path.basename(member.filename), flags=re.ASCII)[:80]
                with seeds.open(member) as seed:
                    (folder / f"{number}-{name}").write_bytes(seed.read(max_input))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError) as error:
        raise UsageError(f"{archive}: cannot unpack it: {error}") from None


def settings_for(
    name: str, program: Program, folder: Path, shared: Settings, scratch: Path, notify: Notify
) -> Settings:
    """`shared` with the harness's own settings, which win. Seeds may be unpacked into the empty `scratch`."""
    if name in RESERVED_NAMES:
        raise UsageError(f"the output folder needs the name {name} for itself; rename the harness")
    path = folder / f"{name}.options"
    options = _read_options(path, notify) if path.exists() else _Options()
    try:
        program = Program.model_validate(options.limits | program.model_dump(exclude_unset=True))
    except pydantic.ValidationError as error:
        raise UsageError(f"{path}: {_first_problem(error)}") from None

    def chosen(named: str | None, *usual: str) -> Path | None:
        return (
            folder / named
            if named
            else next((folder / one for one in usual if (folder / one).exists()), None)
        )

    max_input = program.max_input or shared.max_input
    seeds = chosen(program.seeds, f"{name}_seed_corpus.zip", f"{name}_seed_corpus") or scratch
    if seeds.name == f"{name}_seed_corpus.zip":
        _unpack(seeds, seeds := scratch, max_input)
    dictionary, first, users = (
        chosen(program.dictionary, f"{name}.dict"),
        program.argv[0],
        dict(shared.target.sanitizer_options),
    )
    target = dataclasses.replace(
        shared.target,
        argv=(
            f"./{first}" if os.sep not in first and (folder / first).is_file() else first,
            *program.argv[1:],
        ),
        cwd=os.path.abspath(folder),
        extension=program.extension,
        limit_mb=shared.target.limit_mb if program.memory_mb is None else program.memory_mb,
        sanitizer_options=tuple(
            (variable, ":".join(filter(None, (options.sanitizers.get(variable), users.get(variable)))))
            for variable in options.sanitizers | users
        ),
    )
    return dataclasses.replace(
        shared,
        name=name,
        target=target,
        inputs=seeds,
        max_input=max_input,
        timeout_ms=program.timeout_ms or shared.timeout_ms,
        dictionaries=(str(dictionary),) if dictionary else (),
    )
