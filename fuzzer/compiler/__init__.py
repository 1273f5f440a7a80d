"""fuzzer-cc and fuzzer-c++. Private."""
