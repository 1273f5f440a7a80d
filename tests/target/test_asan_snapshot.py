"""Under ASan, a run in snapshot mode gets the verdict that a fresh process gives it."""

import random

import pytest

from fuzzer.mutators.batch import pack
from fuzzer.target.command import ExitKind, Target
from fuzzer.target.executor import Executor, RunStatus
from fuzzer.target.snapshot_mode import SnapshotMode
from tests.quality.support import TOOLS, build

# Each byte is a step. Most of them leave something behind that a later run must not see.
PROGRAM = """
#include <setjmp.h>
#include <string>
#include <vector>
static char *early, *kept, table[16];
static int used;
static std::vector<std::string> names = {"a name that is too long to be stored in the object itself"};
static volatile char sink, *escaped;
static jmp_buf back;
__attribute__((constructor)) static void prepare() { early = (char *)calloc(1, 24); }
__attribute__((noinline)) static void descend(int depth, int how) {
  volatile char local[40];
  local[depth] = 1;
  if (depth) descend(depth - 1, how);
  if (how == 'e') exit(0);
  if (how == 'j') longjmp(back, 1);
  if (how == 't') throw 1;
}
__attribute__((noinline)) static void fill_stack(int size) {
  volatile char local[600];
  for (int at = 0; at < size; at++) local[at] = 1;
}
int main(int argc, char **argv) {
  FILE *input = fopen(argv[1], "rb");
  for (int step; (step = fgetc(input)) != EOF;)
    switch (step) {
      case 'm': kept = (char *)malloc(10); break;
      case 'L': kept = (char *)malloc(1 << 20); break;
      case 'n': kept = new char[10]; break;
      case 'f': free(kept); break;
      case 'w': if (kept) kept[9] = 1; break;
      case 'W': if (kept) kept[10] = 1; break;
      case 'g': table[used] = 1, used += 8; break;
      case 'o': sink = early[early[0]], early[0] += 12; break;
      case 'O': free(early); break;
      case 'v': names.push_back(names.back()); if (names.size() > 3) abort(); break;
      case 'E': sink = *strerror(9999); break;
      case 's': fill_stack(600); break;
      case 'S': fill_stack(599 + argc); break;
      case 'e': descend(20, step); break;
      case 'j': if (!setjmp(back)) descend(20, step); break;
      case 't': try { descend(20, step); } catch (int) {} break;
    }
}
"""
STEPS = b"mmLnffwwWggooOvvssSejtE"


@pytest.mark.parametrize("clang", ["clang-19", "clang-22"])
def test_random_steps_fail_exactly_where_fresh_processes_do(tmp_path, clang, monkeypatch):
    monkeypatch.setenv("FUZZER_CLANG", clang)
    flags = ["-O1", "-w", "-fsanitize=address", "-xc++"]
    target = Target((str(build(tmp_path, PROGRAM, flags=flags, compiler=TOOLS / "fuzzer-c++")), "@@"))
    rng = random.Random(1)
    inputs = [bytes(rng.choices(STEPS, k=rng.randint(1, 6))) for _ in range(120)]
    fresh = [target.run_fresh(data, 10).ending is ExitKind.CRASHED for data in inputs]
    assert 20 < sum(fresh) < 100
    with Executor(target, tmp_path, 64) as executor:
        mode = SnapshotMode(executor, True, pytest.fail)
        assert [executor.run(data) is RunStatus.CRASHED for data in inputs] == fresh
        # With no crash between them, all of these share one process.
        passing = [data for data, crashed in zip(inputs, fresh, strict=True) if not crashed] * 20
        assert executor.run_sequence(pack(passing)) == (None, len(passing))
        assert mode.active
