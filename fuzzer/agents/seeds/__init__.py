"""Asking for seeds and a dictionary."""
