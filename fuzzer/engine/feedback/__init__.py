"""Deciding which inputs to keep: for new coverage, a smaller branch distance, or a failure."""
