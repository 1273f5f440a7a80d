"""The plugins that a campaign loads: those that --mutator names, and those proven into OUT/mutators."""

import re
from collections.abc import Sequence
from pathlib import Path

from fuzzer.base.errors import UsageError
from fuzzer.base.sandbox import Sandbox
from fuzzer.base.text import Notify
from fuzzer.engine.messages import Plugin
from fuzzer.engine.settings import Settings
from fuzzer.mutators import store
from fuzzer.mutators.build import SUFFIXES, CompileError, compile_plugin
from fuzzer.mutators.host import PluginError, PluginHost
from fuzzer.mutators.pack import installed_mutators


def library_for(file: Path, scratch: Path, sandbox: Sandbox, include_dirs: Sequence[Path] = ()) -> Path:
    """A user's .c, .rs or .so as a shared library. A compiled one is put in `scratch`."""
    if file.suffix in SUFFIXES:
        compile_plugin(file, scratch / "mutator.so", sandbox, include_dirs)
        return scratch / "mutator.so"
    if not file.is_file():
        raise UsageError(f"{file}: no such file")
    if ".so" not in file.suffixes:
        raise UsageError(f"{file}: a mutator is a .c, .rs or .so file")
    return file.resolve()


class PluginLoader:
    def __init__(self, settings: Settings, scratch: Path, notify: Notify) -> None:
        self._out, self._scratch, self._notify = settings.out, scratch, notify
        self._sandbox = Sandbox(settings.sandbox)
        self._names: set[str] = set()
        self._stored: set[str] = set()
        self._waiting: list[Plugin] = []
        if settings.mutators or store.load_all(settings.out):
            self._sandbox.check()
        for spec in settings.mutators:
            if spec.startswith("pack:"):
                for packed in installed_mutators(spec.removeprefix("pack:")):
                    self._add(packed.name, packed.library, packed.branch)
                continue
            library = library_for(
                Path(spec), scratch / f"mutator-{len(self._names)}", self._sandbox, [Path(spec).parent]
            )
            try:
                PluginHost(library, self._sandbox, settings.max_input).close()
            except PluginError as error:
                raise UsageError(f"{spec}: {error}") from None
            self._add(re.sub(r"[^\w.-]", "_", Path(spec).stem, flags=re.ASCII), library, None)

    def _add(self, name: str, library: Path, branch: str | None) -> None:
        while name in self._names:
            name += "+"
        self._names.add(name)
        self._waiting.append(Plugin(name, library, branch))

    def new(self) -> list[Plugin]:
        """Those not handed out before."""
        for stored in store.load_all(self._out, self._notify):
            if stored.name in self._stored:
                continue
            self._stored.add(stored.name)
            try:
                file = stored.library if stored.library.is_file() else stored.source
                self._add(
                    stored.name,
                    library_for(file, self._scratch / f"stored-{stored.name}", self._sandbox),
                    stored.branch,
                )
            except CompileError:
                self._notify(f"{stored.source} no longer compiles, and is left out")
        waiting, self._waiting = self._waiting, []
        return waiting
