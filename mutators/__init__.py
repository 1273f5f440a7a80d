"""Mutator plugins: their ABI, compiling, sandboxing and loading. Private to frontier-fuzzer."""
