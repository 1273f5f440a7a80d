"""Choosing what to work on next."""
