"""The C core, and views of its memory. Only this package may import it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuzzer.target import _native  # type: ignore[attr-defined]

ffi: Any = _native.ffi
lib: Any = _native.lib


def view(pointer: Any, count: int, dtype: Any) -> NDArray[Any]:
    """An array over memory that C owns. It must not outlive that memory."""
    if not count:
        return np.empty(0, dtype)
    return np.frombuffer(ffi.buffer(pointer, count * np.dtype(dtype).itemsize), dtype)


def pointer(ctype: str, array: NDArray[Any]) -> Any:
    """A pointer into `array`, which the caller keeps alive for as long as C uses it."""
    return ffi.cast(f"{ctype} *", ffi.from_buffer(array))
