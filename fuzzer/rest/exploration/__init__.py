"""Choosing which operations to try, and running each attempt."""
