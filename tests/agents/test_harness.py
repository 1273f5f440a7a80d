"""A model's harness is kept only if it compiles, reaches the library, and neither crashes nor leaks."""

import json
import os
import subprocess
import sys

import pytest

from fuzzer.cli import main
from fuzzer.target.coverage import count_edges
from tests.bridge.mock_model import MockModel
from tests.grammar.support import write

HEADER = "#include <stddef.h>\nchar *shout(const char *text, size_t size);\n"
LIBRARY = """#include <stdlib.h>
#include "shout.h"
char *shout(const char *text, size_t size) {
  char *loud = calloc(size + 1, 1);
  for (size_t i = 0; i < size; i++) loud[i] = text[i] >= 'a' ? text[i] - 32 : text[i];
  return loud;
}
"""


def harness(body, name="harness.c"):
    head = (
        '#include <stdlib.h>\n#include "shout.h"\nint LLVMFuzzerTestOneInput(const char *data, size_t size)'
    )
    if name != "harness.c":
        head = f'extern "C" {{\n{head};\n}}\n' + head.rpartition("\n")[2]
    return {name: f"{head} {{ {body}; return 0; }}\n", "seeds/word": "quiet"}


@pytest.fixture
def write_harness(tmp_path, monkeypatch, capsys):
    source = tmp_path / "lib"
    source.mkdir()
    write(source, "shout.h", HEADER)
    write(source, "shout.c", LIBRARY)
    write(source, "tool.c", "int main(void) { return 9; }")
    write(source, "port.c", "#include <windows.h>")

    def run(answers, *flags):
        with MockModel(script=answers) as mock, monkeypatch.context() as patch:
            patch.setattr("os.environ", mock.environ("mini", tmp_path))
            words = ["--source", source, "-o", tmp_path / "out", "--attempts", len(answers), "--json", *flags]
            code = main(["harness", *map(str, words)])
        return code, capsys.readouterr(), mock.requests[-1].text if mock.requests else ""

    return run


def test_each_fault_goes_back_and_the_good_harness_serves_the_fuzzer(write_harness, tmp_path):
    faults = {
        "shout(": "does not compile",
        "free(shout(data, size + 1))": "heap-buffer-overflow",
        "shout(data, size)": "leaks on plain inputs",
        "if (size == 1) exit(0)": "exited with code 0 on the input b'a'",
        'free(shout("fixed", 5))': "the input does not reach it",
    }
    good = harness("free(shout(data, size))")
    code, printed, conversation = write_harness([*map(harness, faults), good])
    assert code == 0, printed.err
    places = [conversation.index(evidence) for evidence in faults.values()]
    assert places == sorted(places)
    assert "left out" in printed.err and "port.c" in printed.err
    written = json.loads(printed.out)
    assert written["functions"] == ["shout"]
    assert (tmp_path / "out/harness.c").read_text() == good["harness.c"]
    assert count_edges([written["program"]], [b"a"]) > 2

    os.unlink(written["program"])
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    subprocess.run(written["rebuild"], shell=True, check=True, env=os.environ | {"PATH": path})
    subprocess.run([written["program"], written["seeds"]], check=True, capture_output=True)
    code, printed, _ = write_harness([good])
    assert code == 2 and "never replaced" in printed.err


def test_nothing_is_kept_of_a_cxx_harness_that_misses_the_library(write_harness, tmp_path):
    code, printed, _ = write_harness([harness("delete new int(size)", "harness.cc")])
    assert code == 1 and "reaches no code of the library" in printed.err
    assert not list((tmp_path / "out").glob("harness*"))


def test_a_library_must_be_instrumented(write_harness, tmp_path):
    subprocess.run(["cc", "-c", tmp_path / "lib/shout.c", "-o", tmp_path / "plain.o"], check=True)
    code, printed, conversation = write_harness([{}], "--library", tmp_path / "plain.o")
    assert code == 2 and "not instrumented" in printed.err and not conversation
