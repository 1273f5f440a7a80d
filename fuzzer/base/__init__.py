"""Errors, files, processes and the sandbox. Private.

fuzzer-cc imports this file on every run, so it imports nothing.
"""
