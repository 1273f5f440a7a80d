"""AFL++'s environment variables in a campaign: those that stand for a flag, and a note for the others."""

import argparse
import os
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from fuzzer.base.errors import UsageError
from fuzzer.cli._flags import whole_number
from fuzzer.compiler.afl_variables import is_for_builds
from fuzzer.corpus.files import MAX_INPUT_BYTES

_Value = TypeVar("_Value")

_OBEYED = """BENCH_UNTIL_CRASH CUSTOM_MUTATOR_LIBRARY CUSTOM_MUTATOR_ONLY DEBUG_CHILD EXIT_ON_TIME
FORKSRV_INIT_TMOUT HANG_TMOUT INPUT_LEN_MAX NO_UI PRELOAD"""
# What these ask for is so in every campaign, or they quiet a check or size a table that we do not have.
_ALWAYS_SO = """AUTORESUME CMPLOG_ONLY_NEW FAST_CAL I_DONT_CARE_ABOUT_MISSING_CRASHES IGNORE_PROBLEMS
IGNORE_SEED_PROBLEMS IGNORE_UNKNOWN_ENVS IMPORT_FIRST MAP_SIZE NO_CRASH_README NO_WARN_INSTABILITY PATH QUIET
SKIP_BIN_CHECK SKIP_CPUFREQ SKIP_CRASHES TESTCACHE_SIZE TMPDIR TRY_AFFINITY"""
_WITHOUT_NOTE = {f"AFL_{name}" for name in f"{_OBEYED} {_ALWAYS_SO}".split()}
_ADVICE = {
    "AFL_PYTHON_MODULE": "--mutator FILE takes C, Rust or a shared library",
    "AFL_EXIT_WHEN_DONE": "use --stop-when-idle SECONDS",
    "AFL_BENCH_JUST_ONE": "use -V SECONDS or -E N",
    "AFL_TARGET_ENV": "the target inherits the environment",
    "AFL_CRASH_EXITCODE": "only a signal is a crash, so have the target call abort()",
    "AFL_INPUT_LEN_MIN": "have the harness return -1 for short inputs",
    "AFL_EXIT_ON_SEED_ISSUES": "`fuzzer regress -i SEEDS` fails if a seed does",
    "AFL_CRASHING_SEEDS_AS_NEW_CRASH": "a seed that crashes is always saved as a crash",
    "AFL_NO_AFFINITY": "workers are pinned only to cores that are free",
}


def afl_value(name: str, parse: Callable[[str], _Value]) -> _Value | None:
    try:
        return parse(text) if (text := os.environ.get(name)) else None
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{name}: {error}") from None


def is_on(name: str) -> bool:
    return os.environ.get(name, "") not in ("", "0")


def apply_afl_variables(args: argparse.Namespace) -> None:
    """To the flags of the `fuzz` command. A flag that is given wins."""
    args.mutators += filter(None, re.split("[;:,]", os.environ.get("AFL_CUSTOM_MUTATOR_LIBRARY", "")))
    args.custom_mutator_only |= is_on("AFL_CUSTOM_MUTATOR_ONLY")
    args.stop_on_crash |= is_on("AFL_BENCH_UNTIL_CRASH")
    args.show_output |= is_on("AFL_DEBUG_CHILD")
    args.stop_when_idle = args.stop_when_idle or afl_value("AFL_EXIT_ON_TIME", whole_number(0)) or None
    args.max_input = args.max_input or afl_value("AFL_INPUT_LEN_MAX", whole_number(1, MAX_INPUT_BYTES))
    if hang_ms := afl_value("AFL_HANG_TMOUT", whole_number(1, 3_600_000)):
        given_ms, is_measured = args.timeout
        args.timeout = hang_ms if is_measured else max(hang_ms, given_ms), is_measured


def ignored_afl_variables() -> Iterator[str]:
    for name, value in os.environ.items():
        if value and name.startswith("AFL_") and name not in _WITHOUT_NOTE and not is_for_builds(name):
            yield f"{name} is ignored; {_ADVICE.get(name, 'we have nothing like it')}"
