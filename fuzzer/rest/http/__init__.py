"""Encoding and sending requests, and masking credentials."""
