"""The numpy types that coverage is passed around in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Words = NDArray[np.uint32]


def grown(array: Any, size: int, fill: float = 0) -> Any:
    return np.concatenate([array, np.full(size - len(array), fill, array.dtype)])
