"""The driver's files on a node: a mirror of their paths under one folder, which the node's workers share."""

import contextlib
import dataclasses
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ray

from fuzzer.base.files import lock_folder
from fuzzer.base.resources import cache_dir
from fuzzer.cluster.release import check_release
from fuzzer.target.command import Target


class File(NamedTuple):
    path: str
    content: bytes
    executable: bool


@dataclass(frozen=True)
class Bundle:
    name: str  # also stands for the node's folder in the paths that the driver sends
    release: str
    cwd: str
    folders: tuple[str, ...]
    library_folders: tuple[str, ...]
    variables: dict[str, str]
    chunks: tuple["ray.ObjectRef[list[File]]", ...]


@dataclass(frozen=True)
class _NodeTarget(Target):
    # For the target alone: Python and our helpers may need a library that has the name of one of its own.
    variables: tuple[tuple[str, str], ...] = ()

    def inherited(self) -> dict[str, str]:
        """The node's environment, less Ray's settings and token."""
        kept = {name: text for name, text in super().inherited().items() if not name.startswith("RAY_")}
        return kept | dict(self.variables)


def _bundle_cache() -> Path:
    cache = Path(cache_dir(), "cluster").resolve()
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache


def _remove_unused(cache: Path) -> None:
    for folder in cache.iterdir():
        with contextlib.suppress(BlockingIOError), lock_folder(folder, wait=False):
            shutil.rmtree(folder, ignore_errors=True)


def tidy() -> None:
    """Remove the bundles that nothing on this node is using."""
    with contextlib.suppress(OSError), lock_folder(cache := _bundle_cache()):
        _remove_unused(cache)


def _write(bundle: Bundle, root: Path) -> None:
    staged = f"{root}.partial"
    for folder in bundle.folders:
        os.makedirs(staged + folder, exist_ok=True)
    for chunk in bundle.chunks:
        for file in ray.get(chunk):
            path = Path(staged + file.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            if file.executable:
                path.chmod(0o700)
    os.rename(staged, root)


class Unpacked:
    """Holds a bundle on this node until it is closed, or its process ends."""

    def __init__(self, bundle: Bundle) -> None:
        check_release(bundle.release)
        self.bundle, self._hold = bundle, contextlib.ExitStack()
        with lock_folder(cache := _bundle_cache()):
            self.root = cache / bundle.name
            if not self.root.exists():
                _remove_unused(cache)
                _write(bundle, self.root)
            self._hold.enter_context(lock_folder(self.root, shared=True))

    def close(self) -> None:
        self._hold.close()

    def path(self, text: str | Path) -> str:
        return str(text).replace(self.bundle.name, str(self.root))

    def at_home(self, text: str) -> str:
        """With the driver's paths in place of this node's."""
        return text.replace(str(self.root), "")

    def target(self, target: Target) -> Target:
        folders = [f"{self.root}{folder}" for folder in self.bundle.library_folders]
        search = ":".join(filter(None, (*folders, os.environ.get("LD_LIBRARY_PATH"))))
        fields: dict[str, Any] = dataclasses.asdict(target) | {
            "argv": tuple(map(self.path, target.argv)),
            "preload": target.preload and self.path(target.preload),
            "sanitizer_options": (),  # they are among the bundle's variables
            "cwd": f"{self.root}{target.cwd}",
            "input_file": target.input_file and os.path.normpath(target.input_file),
        }
        variables = self.bundle.variables | ({"LD_LIBRARY_PATH": search} if search else {})
        return _NodeTarget(**fields, variables=tuple(variables.items()))
