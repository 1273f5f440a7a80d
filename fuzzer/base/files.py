"""Writing files so that a kill or a full disk never leaves half of one. Shared by every layer."""

import contextlib
import os
import threading
from pathlib import Path


def write_atomic(path: Path, content: bytes | str) -> None:
    """Create or replace `path`; a reader sees the old file or the whole new one."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    partial = path.with_name(f".partial-{threading.get_native_id()}")
    try:
        partial.write_bytes(data)
        os.replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
