"""Running build commands, and asking a built target what it covers."""

import linecache
import os
import re
import subprocess
from pathlib import Path

import numpy as np

from fuzzer.target.command import Target
from fuzzer.target.coverage import open_executor
from fuzzer.target.elf import NONE, read_module
from fuzzer.target.executor import RunStatus

PROGRAMS = Path(__file__).parent / "programs"

LIBRARY = """int puts(const char *);
int parse(const char *text) {
  if (text[0] == 'x') return puts("x"), 1;
  return 0;
}
"""
MAIN = """int parse(const char *text), getchar(void);
int main(void) {
  char text[1] = {(char)getchar()};
  return parse(text);
}
"""
HARNESS = """int parse(const char *text);
int LLVMFuzzerTestOneInput(const char *data, unsigned long size) { return size && parse(data) > 1; }
"""


def write(**files):
    """`write(main_c=...)` writes main.c."""
    for name, text in files.items():
        Path(".".join(name.rsplit("_", 1))).write_text(text)


def attempt(command, stdin=""):
    return subprocess.run(["bash", "-ec", command], input=stdin, capture_output=True, text=True)


def sh(command, stdin=""):
    """The output of commands that must succeed without a warning."""
    done = attempt(command, stdin)
    assert (done.returncode, done.stderr) == (0, ""), f"{command}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done.stdout


def fuzzing(*argv, **settings):
    return open_executor(Target(argv, **settings))


def taken(executor, data):
    """The edges that the full variant reports."""
    executor.run(data)
    executor.refresh()
    return set(np.flatnonzero(executor.edges(data)).tolist())


def functions(executor, data):
    return {executor.graph.edge_place(edge).function for edge in taken(executor, data)}


def assert_variants_agree(executor, data):
    """Fast and full take the same edges, and trace records every comparison that decided a branch there."""
    full, graph = taken(executor, data), executor.graph
    assert executor.run(data) == RunStatus.COMPLETED
    counted = np.flatnonzero(graph.edges["counter"] != NONE)
    # Each module's counters are followed by its lookup counters, which stand for no edge.
    ends = np.cumsum([len(read_module(path).tables["edges"]) for path in graph.paths])
    edge_of_counter = np.insert(counted, np.searchsorted(counted, ends).repeat(2048), -1)
    fast = set(edge_of_counter[executor.hit_counts().keys].tolist()) - {-1}
    assert fast
    assert [graph.edge_place(edge) for edge in fast ^ full.intersection(counted.tolist())] == []
    traced = set(executor.comparisons.trace(data, 1)["site"].tolist())
    decided = set(graph.sides["branch"][np.isin(graph.sides["edge"], list(full))].tolist())
    untraced = [graph.branch_place(b) for b in decided if graph.branches["site"][b] not in {*traced, NONE}]
    # The branch on `a && b` belongs to `b`, which does not run if `a` decides.
    assert [at for at in untraced if not re.search(r"&&|\|\|", linecache.getline(at.file, at.line))] == []


def assert_library_is_covered(*argv):
    """For a program that passes its input to LIBRARY. Returns the names of the instrumented modules."""
    with fuzzing(*argv) as executor:
        news = taken(executor, b"x") - taken(executor, b"y")
        assert 3 in {executor.graph.edge_place(edge).line for edge in news}
        for data in (b"x", b"y"):
            assert_variants_agree(executor, data)
        return sorted(map(os.path.basename, executor.graph.paths))
