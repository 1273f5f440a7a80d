"""What to tell someone who brings a flag or variable of AFL++'s or libFuzzer's that we lack."""

import argparse
import difflib
import itertools
import re
from collections.abc import Iterator, Sequence

from fuzzer.base.errors import UsageError
from fuzzer.cli._afl_variables import ignored_afl_variables

_AUTOMATIC = "leave it out: the scheduler adapts by itself"
_OPERANDS = "leave it out: comparison operands are always used"
_SOURCE_ONLY = "only programs built with CC=fuzzer-cc can be fuzzed"
_KEEPS_GOING = "leave it out: a campaign goes on after a finding unless --stop-on-crash is given"

_AFL_FLAGS = {
    **dict.fromkeys(("-p", "-P", "-L", "-Z", "-D", "-d", "-z", "-u", "-a"), _AUTOMATIC),
    **dict.fromkeys(("-Q", "-O", "-U", "-W", "-X", "-Y", "-A", "-n"), _SOURCE_ONLY),
    "-c": "leave it out: the one build traces comparisons too; a separate build goes with --trace PATH",
    "-l": _OPERANDS,
    "-g": "have the harness return -1 for short inputs; -G sets the longest",
    "-C": "`fuzzer triage OUT` groups crashes, and `fuzzer tmin` shortens one",
    "-B": "give the earlier campaign's output folder to -i",
    "-T": "-S NAME names an instance",
    "-I": "use --stop-on-crash --fail-on-finding, or poll `fuzzer status --json OUT`",
    "-N": "-f FILE fixes the input's path",
    "-R": "--mutator FILE loads a mutator",
}
# {} is the value that was given.
_LIBFUZZER_FLAGS = {
    "max_len": "use -G {}",
    "timeout": "use -t MILLISECONDS; libFuzzer's is in seconds",
    "max_total_time": "use -V {}",
    "runs": "use -E {}",
    "seed": "use -s {}",
    "dict": "use -x {}",
    "seed_inputs": "put the files in the folder that -i names",
    **dict.fromkeys(("jobs", "workers", "fork"), "use -j {}"),
    **dict.fromkeys(("rss_limit_mb", "malloc_limit_mb"), "use -m {}"),
    **dict.fromkeys(
        ("artifact_prefix", "exact_artifact_path"), "crashes go to OUT/default/crashes, by -o OUT"
    ),
    **dict.fromkeys(("merge", "set_cover_merge", "merge_control_file"), "use `fuzzer cmin`"),
    **dict.fromkeys(("minimize_crash", "cleanse_crash"), "use `fuzzer tmin`"),
    **dict.fromkeys(("use_value_profile", "use_cmp", "use_memmem"), _OPERANDS),
    **dict.fromkeys(("ignore_crashes", "ignore_timeouts", "ignore_ooms"), _KEEPS_GOING),
    **dict.fromkeys(("error_exitcode", "timeout_exitcode"), "use --fail-on-finding"),
    **dict.fromkeys(("print_final_stats", "print_corpus_stats"), "use --json, or `fuzzer status OUT`"),
    **dict.fromkeys(("print_coverage", "print_pcs", "print_funcs"), "use `fuzzer branches OUT`"),
    **dict.fromkeys(
        (
            "len_control",
            "entropic",
            "mutate_depth",
            "cross_over",
            "shrink",
            "reduce_inputs",
            "focus_function",
        ),
        _AUTOMATIC,
    ),
    "detect_leaks": "a harness with ASan is checked for leaks; --fail-on-leak makes them fail the run",
    "close_fd_mask": "leave it out: the target's output is dropped unless --show-output is given",
    "only_ascii": "have the harness return -1 for other inputs",
    "reload": "-F DIR takes in new files from a folder",
    "help": "use --help",
}
_LIBFUZZER_FORM = re.compile(r"--?([a-z][a-z0-9_]+)=(.*)", re.S)


def _libfuzzer_advice(word: str) -> str | None:
    flag = _LIBFUZZER_FORM.fullmatch(word)
    return _LIBFUZZER_FLAGS[flag[1]].format(flag[2]) if flag and flag[1] in _LIBFUZZER_FLAGS else None


def refuse_their_flags(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Runs before argparse, which would take -fork=4 for our -f with the value `ork=4`."""
    ours = {name: action for action in parser._actions for name in action.option_strings}
    for previous, word in itertools.pairwise(["", *words]):
        is_flag = word.startswith("-") and not re.fullmatch(r"-[\d.]*", word)
        if word == "--" or not (is_flag or (previous in ours and ours[previous].nargs != 0)):
            return
        if not is_flag or word.partition("=")[0] in ours:
            continue
        if advice := _libfuzzer_advice(word):
            raise UsageError(f"{word} is libFuzzer's; {advice}; or give the flag to the harness itself")
        if f"-{word.partition('=')[0]}" in ours:
            raise UsageError(f"{word}: a long flag takes two dashes, as in -{word}")
        if _LIBFUZZER_FORM.fullmatch(word) and not word.startswith("--"):
            raise UsageError(f"{word} looks like libFuzzer's, and we have nothing like it; see fuzzer --help")
        if word[:2] in _AFL_FLAGS:
            raise UsageError(f"{word[:2]} is AFL++'s; {_AFL_FLAGS[word[:2]]}")
        if word[:2] not in ours:
            # argparse would take its value for the target, and complain of something else.
            raise UsageError(f"{word}: no such flag; {_nearest(word, list(ours))}")


def _nearest(word: str, flags: list[str]) -> str:
    near = difflib.get_close_matches(word.partition("=")[0], [flag for flag in flags if len(flag) > 2], 1)
    return f"try {near[0]}" if near else "see fuzzer --help"


def ignored_settings(target_arguments: Sequence[str], harness: bool) -> Iterator[str]:
    """A line for each habit that has no effect here."""
    yield from ignored_afl_variables()
    for word in itertools.takewhile("-ignore_remaining_args=1".__ne__, target_arguments if harness else ()):
        if hint := _libfuzzer_advice(word):
            yield f"{word} after the target is ignored; {hint}"
