"""Building something into the user's cache folder once, however many processes ask at the same time."""

import hashlib
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.files import lock_folder
from fuzzer.base.resources import BUILT, cache_dir


def fingerprint(*inputs: object) -> str:
    """A hash of all that a build depends on, for its name in the cache."""
    return hashlib.sha256(repr((inputs, platform.machine(), platform.libc_ver())).encode()).hexdigest()[:16]


def build_once(name: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder `name`, which `build` fills unless an earlier call has finished doing so."""
    folder, lock = Path(cache_dir(), name), Path(cache_dir(), "locks", name)
    if (folder / BUILT).exists():
        return folder
    try:
        lock.mkdir(parents=True, exist_ok=True)
        with lock_folder(lock):
            if not (folder / BUILT).exists():
                shutil.rmtree(folder, ignore_errors=True)  # left by a build that was killed
                folder.mkdir(parents=True)
                build(folder)
                (folder / BUILT).touch()
    except OSError as error:
        raise RunError(
            f"{cache_dir()}: {error.strerror}; set FUZZER_CACHE_DIR to a folder that you can write"
        ) from None
    return folder
