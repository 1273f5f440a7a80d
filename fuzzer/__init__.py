"""frontier-fuzzer. Only what docs/ describes is public; every other name may change."""

# fuzzer-cc imports this file thousands of times in one build, so it imports nothing until it is asked to.
__all__ = ["Bug", "Error", "Result", "__version__", "run"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuzzer.api import Bug, Error, Result, __version__, run
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'fuzzer' has no attribute {name!r}")
        import fuzzer.api

        return getattr(fuzzer.api, name)
