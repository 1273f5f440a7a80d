"""What the benchmark's commands share: argument types, the builds flag and one-line errors."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from fuzzer.base.errors import RunError
from fuzzer.base.resources import cache_dir
from fuzzer.base.text import printable

DEFAULT_BUILDS = Path(cache_dir(), "bench")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_builds_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--builds", type=Path, default=DEFAULT_BUILDS, metavar="DIR", help="build cache (%(default)s)"
    )


def run_and_exit(main: Callable[[], None]) -> NoReturn:
    try:
        main()
    except (RunError, OSError) as error:
        print("benchmark: " + printable(str(error), keep="\n"), file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, RunError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
