"""libFuzzer's flags: those that we act on, those that only tune its search, and those that get a note."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

HELP = """\
Usage: HARNESS [-flag=value]... [CORPUS_FOLDER... | FILE...]
With folders or none, it fuzzes on frontier-fuzzer's engine, and finds go to the first. Files are only run.
With no flag at all, folders are only run too.

  -max_total_time=S  -runs=N  -stop_file=PATH     when to stop
  -timeout=S  -rss_limit_mb=N  -malloc_limit_mb=N  -detect_leaks=0  -max_len=N  -only_ascii=1
  -dict=FILE  -seed=N  -seed_inputs=A,B|@FILE  -reload=0  -create_missing_dirs=1
  -artifact_prefix=PREFIX  -exact_artifact_path=PATH  -error_exitcode=N  -timeout_exitcode=N
  -jobs=N  -workers=N                             separate runs, each with its fuzz-N.log
  -fork=N  -ignore_crashes=1  -ignore_timeouts=0  -ignore_ooms=0
  -merge=1 NEW OLD...                             add to NEW what has more coverage
  -minimize_crash=1 FILE  -cleanse_crash=1 FILE
  -print_final_stats=1  -verbosity=0

libFuzzer's other flags are accepted. See docs/switching.md."""

# They tune libFuzzer's search or its output, or the harness reads them itself when it replays an input.
_WITHOUT_EFFECT = frozenset(
    """len_control mutate_depth reduce_depth shuffle prefer_small cross_over cross_over_uniform_dist keep_seed
    use_counters use_memmem use_value_profile use_cmp shrink reduce_inputs entropic fork_corpus_groups
    entropic_feature_frequency_threshold entropic_number_of_rarest_features entropic_scale_per_exec_time
    purge_allocator_interval merge_control_file report_slow_units print_funcs close_fd_mask
    handle_segv handle_bus handle_abrt handle_ill handle_fpe handle_trap handle_int handle_term handle_xfsz
    handle_usr1 handle_usr2 handle_winexcept""".split()  # noqa: SIM905
)
_COVERAGE = "`fuzzer coverage` and `fuzzer showmap --lines` say what a corpus covers"
_ADVICE = {
    **dict.fromkeys(("print_coverage", "print_full_coverage", "dump_coverage", "print_pcs"), _COVERAGE),
    **dict.fromkeys(("focus_function", "exit_on_src_pos"), "`fuzzer --reach FILE:LINE` steers at a line"),
    **dict.fromkeys(
        """exit_on_item data_flow_trace collect_data_flow features_dir mutation_graph_file trace_malloc
        print_corpus_stats analyze_dict""".split(),  # noqa: SIM905
        "frontier-fuzzer has nothing like it",
    ),
}


@dataclass
class Flags:
    """The fields have libFuzzer's names and defaults."""

    artifact_prefix: str = ""
    cleanse_crash: int = 0
    create_missing_dirs: int = 0
    detect_leaks: int = 1
    dict: str = ""
    error_exitcode: int = 77
    exact_artifact_path: str = ""
    fork: int = 0
    help: int = 0
    ignore_crashes: int = 0
    ignore_ooms: int = 1
    ignore_timeouts: int = 1
    jobs: int = 0
    malloc_limit_mb: int = 0
    max_len: int = 0
    max_total_time: int = 0
    merge: int = 0
    minimize_crash: int = 0
    only_ascii: int = 0
    print_final_stats: int = 0
    reload: int = 1
    rss_limit_mb: int = 2048
    runs: int = -1
    seed: int = 0
    seed_inputs: str = ""
    set_cover_merge: int = 0
    stop_file: str = ""
    timeout: int = 1200
    timeout_exitcode: int = 70
    verbosity: int = 1
    workers: int = 0

    paths: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def merges(self) -> bool:
        return bool(self.merge or self.set_cover_merge)

    def _take(self, word: str) -> None:
        name, equals, value = word[1:].partition("=")
        if equals and _TYPES.get(name) is str:
            setattr(self, name, value)
        elif equals and _TYPES.get(name) is int:
            digits = re.match(r"-?[0-9]{1,15}", value)
            setattr(self, name, number := int(digits[0]) if digits else 0)
            if not digits or digits[0] != value:
                self.notes.append(
                    f"WARNING: {word} is not a whole number; as in libFuzzer, it means {number}"
                )
        elif equals and name in _ADVICE:
            self.notes += [f"WARNING: {word} is ignored; {_ADVICE[name]}"] * (value != "0")
        elif name.startswith("-"):  # these are for the harness itself
            if equals and name[1:] in _TYPES:
                self.notes.append(f"WARNING: {word} is ignored; libFuzzer's flags take one dash")
        elif not (equals and name in (*_WITHOUT_EFFECT, "ignore_remaining_args")):
            self.notes.append(f"WARNING: unrecognized flag '{word}'; use -help=1 to list all flags")


_TYPES = {one.name: one.type for one in dataclasses.fields(Flags) if one.type in (int, str)}


def parse_flags(words: Sequence[str]) -> Flags:
    flags = Flags()
    for word in itertools.takewhile("-ignore_remaining_args=1".__ne__, words):
        flags._take(word) if word.startswith("-") else flags.paths.append(word)
    return flags
