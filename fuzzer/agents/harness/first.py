"""A campaign with no target: it fuzzes a harness that is written for it, in OUT/NAME/harnesses/0."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.harness.build import NAMES
from fuzzer.agents.harness.library import built_archives
from fuzzer.agents.harness.stored import written_target
from fuzzer.agents.harness.writer import Request, rebuild_harness, write_harness
from fuzzer.base.errors import UsageError
from fuzzer.base.records import read_record, write_record
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.bridge.session import Bridge
from fuzzer.engine.settings import Settings
from fuzzer.output.written import first_harness_folder
from fuzzer.target import binary

_ATTEMPTS = 4


@dataclass(frozen=True)
class _Library:
    """library.json: the flags that named the library, for a resume."""

    sources: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    rebuild: str = ""  # a shell command


def _archives_under(sources: Sequence[Path], notify: Notify) -> list[Path]:
    for archive in (found := built_archives(sources)):
        if not binary.holds(str(archive), b"__asan_"):
            raise UsageError(
                f"{archive} was built without ASan, so most memory errors would pass unseen; "
                "build it with -fsanitize=address, or name it with --library to fuzz it as it is"
            )
        notify(f"linking {archive}")
    return found


def with_first_harness(
    settings: Settings, archives: Sequence[Path], flags: Sequence[str], bridge: Bridge | None, notify: Notify
) -> Settings:
    """The harness is written, or an earlier run's is built again."""
    folder, sandbox = first_harness_folder(settings.out / settings.name), Sandbox(settings.sandbox)
    record, remedy = folder / "library.json", "delete it, and give --source again"
    stored = read_record(record, _Library, remedy) if record.exists() else _Library()
    sources = settings.sources or tuple(map(Path, stored.sources))
    named, flags = archives or list(map(Path, stored.archives)), flags or stored.flags
    if not sources or not all(map(Path.is_dir, sources)):
        raise UsageError(f"{folder}: its library's source is gone; say where it is with --source")
    linked = named or _archives_under(sources, notify)
    request = Request(sources, folder, (), linked, flags, "", _ATTEMPTS, settings.inputs)
    if source := next((folder / name for name in NAMES if (folder / name).exists()), None):
        rebuild = rebuild_harness(request, source, sandbox, notify)
    elif bridge:
        written = write_harness(request, bridge, sandbox, notify)
        rebuild = written.rebuild
        notify(f"the model-written {written.source} reaches {written.edges:,} edges")
    else:
        raise UsageError("no target, and no agent to write a harness; add --agent NAME")
    paths = (tuple(str(path.absolute()) for path in part) for part in (sources, named))
    write_record(record, dataclasses.asdict(_Library(next(paths), next(paths), tuple(flags), rebuild)))
    return dataclasses.replace(
        settings,
        target=written_target(settings.target, folder, settings.sandbox),
        sources=sources,
        inputs=folder / "seeds",
        foreign=(*settings.foreign, *filter(Path.is_dir, [settings.inputs] if settings.inputs else [])),
    )
