"""Setting up our own Python processes, whatever state their parent left."""

import atexit
import gc
import os
import signal


def tune_interpreter() -> None:
    """Call it before the heavy imports, and only in a process that is ours."""
    # If it is ignored, children leave no exit status.
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A closed standard stream's number would go to a file of ours, and be replaced in the target.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    # Nothing here multiplies matrices, and starting BLAS's threads takes time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the last collection frees only what exit would.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
