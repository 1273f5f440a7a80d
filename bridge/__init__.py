"""Models and coding agents. Private to frontier-fuzzer."""
