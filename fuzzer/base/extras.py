"""Refusing a command whose optional packages are missing."""

import importlib.util

from fuzzer.base.errors import RunError


def require(extra: str, module: str, purpose: str = "this command") -> None:
    if importlib.util.find_spec(module) is None:
        raise RunError(f'{purpose} needs the {extra} extra; in a checkout, run: pip install ".[{extra}]"')
