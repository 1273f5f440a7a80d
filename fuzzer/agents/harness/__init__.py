"""Harness writing: an agent reads a library, and its harness is kept only if it passes a trial."""
