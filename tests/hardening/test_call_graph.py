"""The call graph of a compiler's source."""

import re
import subprocess

import pytest

from fuzzer.hardening import retrieval
from fuzzer.hardening.build import RUNTIME_DIR
from fuzzer.hardening.call_graph import CallGraph, Node

FILES = {
    "system.h": "#define CHECK(emit) (emit (1) ? 0 : FAIL (1))\n#define FAIL fancy_abort\n"
    "static inline int\nsmall (void)\n{\n  return 1;\n}\n",
    "expand.cc": """
static void
helper (void)
{
}
void fancy_abort (int n) { }
void emit (void) { }
void
expand (void)
{
  /* emit () */ puts ("emit ()");
  helper ();
  CHECK (small);
  small ();
  targetm.stack_protect_guard ();
}
void Frame::grow (void) { }
void grow (void) { }
void Frame::layout (void) { grow (); }
void walk (Frame *frame) { frame->layout (); ops->run (); }
""",
    "target.cc": """
static void helper (void) { }
static void arm_guard (void) { helper (); }
#define TARGET_STACK_PROTECT_GUARD \\
  arm_guard
static void arm_run (void) { }
struct operations arm = { .run = arm_run };
""",
}


def graph_of(*roots):
    return CallGraph(list(retrieval.functions(roots)), roots)


@pytest.mark.parametrize(
    ("caller", "depth", "callees"),
    [
        ("expand", 1, "arm_guard@target.cc fancy_abort@expand.cc helper@expand.cc small@system.h"),
        ("Frame::layout", 1, "Frame::grow@expand.cc"),
        ("walk", 1, "Frame::layout@expand.cc arm_run@target.cc"),
        ("walk", 2, "Frame::layout@expand.cc arm_run@target.cc Frame::grow@expand.cc"),
    ],
)
def test_scopes_macros_methods_and_hooks(tmp_path, caller, depth, callees):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    graph, start = graph_of(tmp_path), Node(caller, str(tmp_path / "expand.cc"))
    found = graph.callees(start, depth)
    assert " ".join(f"{node.name}@{node.path.rpartition('/')[2]}" for node in found) == callees
    assert all(start in graph.callers(node, depth) for node in found)


def test_it_agrees_with_gcc(tmp_path):
    source = RUNTIME_DIR / "runtime.c"
    subprocess.run(["gcc", "-O0", "-fcallgraph-info", "-S", source], cwd=tmp_path, check=True)
    edges = re.findall(
        r'sourcename: "[^"]*?(\w+)" targetname: "[^"]*?(\w+)"', (tmp_path / "runtime.ci").read_text()
    )
    graph = graph_of(source)
    defined = {passage.function for passage in retrieval.functions([source])}
    compiled = {name for edge in edges for name in edge} & defined
    ours = {(name, callee.name) for name in compiled for callee in graph.callees(Node(name, str(source)))}
    assert len(ours) > 20
    assert ours == {edge for edge in edges if set(edge) <= defined}
