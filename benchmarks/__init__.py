"""Measurements of frontier-fuzzer, run from a checkout. Private."""
