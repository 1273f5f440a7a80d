"""Judging replies, and logging, minimising and comparing what was found."""
