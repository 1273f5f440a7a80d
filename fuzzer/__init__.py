"""frontier-fuzzer. Only what docs/ describes is public; every other name may change."""

# fuzzer-cc imports this file thousands of times in one build, so it imports nothing.
__version__ = "0.1.0"
