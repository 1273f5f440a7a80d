"""Refusing a command whose optional packages are missing."""

import importlib.util

from mutators.errors import RunError


def require(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise RunError(f'the {extra} extra is not installed; run pip install ".[{extra}]" in a checkout')
