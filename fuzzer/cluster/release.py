"""Making sure that a node runs the driver's own code: they exchange pickled objects."""

import functools
import hashlib
from pathlib import Path

from fuzzer.base.errors import UsageError

REMEDY = "install the same release of frontier-fuzzer, with its cluster extra, on every node"


@functools.cache
def release() -> str:
    total = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].glob("[!_]*/**/*.py")):
        total.update(path.read_bytes())
    return total.hexdigest()


def check_release(drivers: str) -> None:
    if drivers != release():
        raise UsageError(f"its frontier-fuzzer differs from the driver's; {REMEDY}")


def explain(error: Exception) -> str:
    """The last line of what Ray raised is the cause. Those before it are Ray's own stack."""
    last = str(error).strip().rpartition("\n")[2]
    return f"{last}; {REMEDY}" if "ModuleNotFoundError" in str(error) else last
