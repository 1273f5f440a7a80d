"""Printing. Text from users, targets and models goes through `printable` on its way out."""

import contextlib
import json
import sys

from fuzzer.base.text import printable


def notify(text: str, keep: str = "") -> None:
    """To standard error. A terminal or pipe that has gone away must not end the work."""
    with contextlib.suppress(OSError):
        print(printable(text, keep), file=sys.stderr, flush=True)


def notify_lines(text: str) -> None:
    notify(text, keep="\n")


def print_lines(*lines: str) -> None:
    print("\n".join(map(printable, lines)))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))
