"""Asking for a mutator that passes a stalled branch."""
