"""Asking for scripts that write whole inputs, and running them as a stage of the campaign."""
