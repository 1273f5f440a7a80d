"""Making our own Python processes start and end sooner."""

import atexit
import gc
import os


def tune_interpreter() -> None:
    """Call it before the heavy imports, and only in a process that is ours."""
    # Nothing here multiplies matrices, and starting BLAS's threads takes time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the last collection frees only what exit would.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
