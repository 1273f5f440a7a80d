"""Finding the folders that ship beside the Python code, and the user's cache."""

# On the usual path of fuzzer-cc: `os` is the only import that costs nothing.
import os

BUILT = ".built"  # the file that marks a folder in the cache as complete
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def shipped(name: str) -> str:
    """The top-level folder `name` of a checkout, or its copy inside an installed wheel."""
    packed = os.path.join(_PACKAGE, "_data", name)
    return packed if os.path.isdir(packed) else os.path.join(os.path.dirname(_PACKAGE), name)


def cache_dir() -> str:
    """Where compiled passes, runtimes and downloaded sources are kept. It may not exist yet."""
    if chosen := os.environ.get("FUZZER_CACHE_DIR"):
        return os.path.abspath(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(base, "frontier-fuzzer")
