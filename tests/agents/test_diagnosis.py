"""What a stall is put down to, and what is then asked for."""

import contextlib
import subprocess
from types import SimpleNamespace

import numpy as np

from fuzzer.agents.choice import Experience, Kind, Option, choose
from fuzzer.agents.context import Context
from fuzzer.agents.diagnosis import Diagnoser
from fuzzer.agents.excerpts import hex_dump
from fuzzer.agents.mutator.remedy import MutatorRemedy
from fuzzer.engine.messages import FrontierSnapshot
from fuzzer.engine.settings import Settings
from fuzzer.output.frontier_file import read_branches
from fuzzer.output.layout import read_setup, saved_inputs
from fuzzer.output.request_log import Request
from fuzzer.target.coverage import covered_edges
from tests.quality.support import HEADERS, TOOLS, build, campaign, harness


def much(name):
    calls = "".join(f'printf("{name} {n} %d", d[{n % 8}]);' for n in range(30))
    return f"__attribute__((noinline)) void {name}(const uint8_t *d) {{ {calls} }}\n"


@contextlib.contextmanager
def stalled(folder, command=("./target",)):
    campaign(folder, "-s", 1, "-E", 20_000, command=command, seed=b"sixteen and more bytes")
    setup, instance = read_setup(folder / "out"), folder / "out/default"
    queue = SimpleNamespace(paths=saved_inputs(instance / "queue"))
    output = SimpleNamespace(folder=instance, scratch=folder, queue=queue)
    context = Context(
        SimpleNamespace(settings=Settings(setup.target, folder / "out"), setup=setup, output=output), ""
    )
    with contextlib.closing(context):
        with context.analyzing() as analyzer:
            covered = covered_edges(analyzer.executor, (path.read_bytes() for path in queue.paths))
            modules = tuple(analyzer.executor.graph.paths)
            context.snapshot = FrontierSnapshot(
                read_branches(instance), covered.astype(np.uint8).tobytes(), modules
            )
            context.edges = set(analyzer.executor.graph.shared_numbers(np.flatnonzero(covered)).tolist())
            known = context.snapshot, queue.paths, context.covered(analyzer), set(), set()
            diagnoser = Diagnoser(analyzer, setup.harness, {"unlinked": 500})
            found = diagnoser.diagnose(*known, {})
            sides = {one.sides[0].id: "harness" for one in found.branches}
            given_up = diagnoser.diagnose(*known, sides)
        yield context, found, given_up


def marked(folder, side):
    return (folder / "target0.c").read_text().splitlines()[side.line - 1]


def test_only_what_bytes_move_or_a_foreign_parser_decides_is_put_down_to_input(tmp_path):
    (tmp_path / "z.c").write_text(
        '#include <string.h>\nint unpack(const void *d) { return -!!memcmp(d, "PK.zipped", 9); }'
    )
    subprocess.run(["cc", "-c", "z.c"], cwd=tmp_path, check=True)
    source = (
        "".join(map(much, ("verbose", "starved", "unpacked", "counted", "sealed", "api")))
        + """
    int unpack(const void *);
    static int writer(const char *text) { api((const uint8_t *)text); return 0; }
    int (*volatile handler)(const char *);
    void set_up_writing(void) { handler = writer; }
    __attribute__((noinline)) int option(const char *word) { return word[0] == '-' && word[1] == 'v'; }
    int main(int count, char **words) {
      uint8_t d[16] = {0};
      FILE *file = fopen(words[1], "rb");
      volatile size_t size = fread(d, 1, 16, file);
      fclose(file);
      if (option(words[1])) verbose(d);
      char *volatile memory = malloc(16);
      if (!memory) starved(d);
      int (*volatile report)(const char *) = puts;
      if (d[9] * d[9] == 2) report("never");
      if (unpack(d) == 0) unpacked(d);
      if (size == 99) counted(d);
      volatile uint32_t square = *(uint32_t *)d * *(uint32_t *)d;
      if (square == 0x51f3a2c6) sealed(d);
    }"""
    )
    build(tmp_path, source, tmp_path / "z.o", flags=["-O1"])
    with stalled(tmp_path, ("./target", "@@")) as (_, found, given_up):
        asked = {
            marked(tmp_path, one.sides[0]).split()[-1]: one.influence
            for one in found.branches
            if one.instructions > 30
        }
    assert asked.keys() == {"unpacked(d);", "sealed(d);"}
    assert asked["unpacked(d);"].foreign_call == "unpack"
    assert {one.name for one in found.reachable} == {"unpacked", "sealed"}
    assert {"verbose", "api", "unlinked"} <= {one.name for one in found.unreachable}
    assert found.beyond_harness > 500
    assert not given_up.branches and given_up.beyond_harness > found.beyond_harness + 100


def test_an_error_is_followed_to_its_check_and_the_request_names_what_matters(tmp_path):
    (tmp_path / "errors.h").write_text("#define BAD_SEAL 77\n#define OTHER 77\n")
    source = (
        HEADERS
        + '#include <fuzzer/FuzzedDataProvider.h>\n#include "errors.h"\n'
        + much("behind")
        + """
namespace seal {
__attribute__((noinline)) int check(const uint8_t *d) {
  volatile uint32_t square = *(uint32_t *)(d + 8) * *(uint32_t *)(d + 8);
  if (square != 0x51f3a2c6) { puts("no"); return BAD_SEAL; }
  return puts("yes") < 0;
}
__attribute__((noinline)) void open(const uint8_t *d) {
  int error = check(d);
  if (error) return;
  behind(d);
}
}
extern "C" """
        + harness("""FuzzedDataProvider given(data, size);
    if (given.ConsumeBool() || size < 16) return 0;
    puts("first");
    seal::open(data); /* the call */""")
    )
    (tmp_path / "entry.cc").write_text(source)
    flags = ["-O1", "-DLEVEL=3", f"-ffile-prefix-map={tmp_path}=/elsewhere", "-fsanitize=fuzzer"]
    subprocess.run([TOOLS / "fuzzer-c++", *flags, "entry.cc", "-o", "target"], cwd=tmp_path, check=True)
    with stalled(tmp_path) as (context, found, _):
        [branch] = [one for one in found.branches if one.instructions]
        text = MutatorRemedy(context, branch).task().prompt
    assert [side.function for side in branch.sides] == ["open", "check"]
    marks = [line.split(maxsplit=2)[2] for line in text.splitlines() if line.startswith(">>")]
    assert [mark[:12] for mark in marks] == ["if (error) r", "if (square !", "seal::open(d"]
    assert "0x4d, which is BAD_SEAL\n" in text and "operands: 8-11" in text and "-DLEVEL=3" in text
    assert str(tmp_path / "entry.cc") in text.partition("Read this file first")[2][:300]


def test_a_dump_shows_the_bytes_that_matter():
    rows = [line[:6] for line in hex_dump(bytes(5000), [4000]).splitlines()]
    assert rows[-5:] == ["...", "000f90", "000fa0", "000fb0", "..."] and rows[0] == "000000"


def chosen(options, requests=(), pending=()):
    return [one.key for one in choose(options, pending, Experience(requests), 20_000)]


def test_the_choice_follows_promise_cost_and_experience():
    small, large = Option(Kind.MUTATOR, "small", 30, True), Option(Kind.MUTATOR, "large", 900, True)
    generator, wider = (
        Option(Kind.GENERATOR, "generator", 5000, True),
        Option(Kind.HARNESS, "wider", 9000, True),
    )
    assert chosen([small]) == []
    assert chosen([Option(Kind.MUTATOR, "wanted line", 3, True, True)]) == ["wanted line"]
    assert chosen([small, large, generator, wider]) == ["wider", "generator"]
    assert chosen([large], pending=[generator]) == []
    barren = [Request("g", "", "accepted", kind="generator", instructions=5000, edges=2)]
    assert chosen([large, generator], barren) == ["large"]
    assert chosen([generator], barren * 2) == []
    dear = [
        Request("h", "", "accepted", kind=kind, instructions=100, edges=6, tokens=tokens)
        for kind, tokens in (("harness", 9000), ("generator", 1000))
    ]
    assert chosen([generator, wider], dear) == ["generator", "wider"]
