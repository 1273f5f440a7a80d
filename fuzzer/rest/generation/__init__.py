"""Building valid and invalid requests."""
