"""A head and nodes that share neither a network stack nor a folder."""

import contextlib
import json
import signal

import pytest

from benchmarks.kills import check_folder
from fuzzer.output.afl_stats import read_stats
from fuzzer.output.frontier_file import read_branches
from tests.bridge.mock_model import MockModel
from tests.cluster.hosts import HEAD, Network
from tests.engine.support import wait_for
from tests.grammar.support import compile_with, write
from tests.grammar.test_strategies import GOOD, PARSER
from tests.quality.support import PUZZLES, ROOT, build, fuzzer, harness, write_seed

PASSWORD = b"only-on-node-a"
# Only node a compares with the password, so only there can it be found. The others notice it by its hash.
RELAY = """
static char host[64];
if (!*host) gethostname(host, sizeof host);
if (size >= 14 && host[0] == 'a' && !memcmp(data, "only-on-node-a", 14)) puts("found");
volatile uint64_t hash = 0;
for (size_t i = 0; i < 14 && i < size; i++) hash = (hash ^ data[i]) * 0x100000001b3;
if (hash == HASH) fclose(fopen("/mnt/saw-the-password", "w"));
sealed_records(data, size);"""
# Unsealed records, half of the way to the bug. From nothing, that search can outlast a wait.
HALFWAY = b"".join(b"\2" + body + bytes(8) for body in (b"(a", b"(b", b"..", b".."))
LEAVES_A_MARK = """
#include <string.h>
#include <unistd.h>
__attribute__((constructor)) static void mark(void) {
  char host[64] = "";
  gethostname(host, sizeof host);
  if (!strcmp(host, "a") || !strcmp(host, "head")) fclose(fopen("/mnt/ran", "w"));
}"""


@pytest.fixture
def network(tmp_path):
    with contextlib.closing(Network(tmp_path)) as network:
        yield network


def build_relay(folder):
    """The puzzle is in a library that the program needs by full path, and whose name Python needs too."""
    flags = ("-O2", "-shared", "-fPIC", "-DLLVMFuzzerTestOneInput=sealed_records")
    library = build(folder, PUZZLES / "agent_sealed.c", flags=flags, name="libz.so.1")
    wanted = 0
    for byte in PASSWORD:
        wanted = (wanted ^ byte) * 0x100000001B3 % 2**64
    source = harness(RELAY.replace("HASH", hex(wanted)), "int sealed_records(const uint8_t *, size_t);")
    build(folder, source, library)


def runs_the_mutator(node):
    return any("bwrap" in command and "mutator-host" in command for command in node.commands())


def test_finds_and_mutators_cross_nodes_and_nothing_is_lost_when_one_dies(network, tmp_path):
    build_relay(tmp_path)
    write_seed(tmp_path, HALFWAY)
    out, instance = tmp_path / "out", tmp_path / "out/default"
    flags = ("-o", "out", "--json", "--ray", HEAD, "-j", 2)
    a = network.node("a")
    assert not a.path(tmp_path / "target").exists()
    driver = network.head.fuzzer("-i", "seeds", *flags, "--", "./target")

    def wait(condition, what):
        def checked():
            assert driver.poll() is None, driver.said.read_text()
            return condition()

        return wait_for(checked, what, 60)

    # The node that leads finds the password; one that joins later hears of it.
    wait(lambda: any(file.read_bytes().startswith(PASSWORD) for file in instance.glob("queue/*")), "a's find")
    b = network.node("b")
    wait(b.path("/mnt/saw-the-password").exists, "the find to reach b")

    sealed = wait(
        lambda: (
            (instance / "frontier.json").exists()
            and [one for one in read_branches(out) if one.function == "sealed"]
        ),
        "the frontier",
    )
    answer = ROOT / "tests/agents/answers/sealed.c"
    assert fuzzer(tmp_path, "try-mutator", answer, "out", "--keep", "--branch", sealed[0].id).returncode == 0
    wait(lambda: runs_the_mutator(a) and runs_the_mutator(b), "the mutator to reach both nodes")
    wait(lambda: list(instance.glob("crashes/id*")), "the crash behind the seal")

    before, executions = check_folder(instance, {}), int(read_stats(instance)["execs_done"])
    a.set_link("down")  # so that its end is silent
    a.kill()
    again = network.node("c")
    wait(again.path("/mnt/saw-the-password").exists, "the new node to get the corpus")
    wait(lambda: runs_the_mutator(again), "the new node to get the mutator")
    (instance / "frontier.json").unlink()
    wait((instance / "frontier.json").exists, "another worker to lead")
    assert int(read_stats(instance)["execs_done"]) > executions
    before = check_folder(instance, before)

    driver.inner.send_signal(signal.SIGKILL)
    driver.communicate()
    wait_for(
        lambda: not any("worker_process" in c for c in (*b.commands(), *again.commands())),
        "the workers to end",
    )
    resumed = network.head.result("-i", "-", *flags, "-E", 100_000, "--", "./target")
    check_folder(instance, before)
    assert [bug["title"] for bug in resumed["bugs"]] == ["abort in sealed_records"]
    assert all(tally["calls"] for tally in resumed["mutators"].values())
    assert not list(instance.glob(".pending/*"))


def test_the_grammar_loop_and_the_hardening_matrix_give_the_same_on_a_node(network, tmp_path):
    node = network.node("a")
    program = compile_with("cc", tmp_path, PARSER + LEAVES_A_MARK, "-g")
    grammar = write(tmp_path, "g.json", '{"<start>": ["()", "(<start>)"]}')
    loop = ("grammar", "loop", "--grammar", grammar, "-n", 20, "--iterations", 1, "--json")
    with MockModel({"strategy.py": GOOD}) as mock:
        network.head.environment |= {"FUZZER_AGENT": "replay"}
        recorded = fuzzer(tmp_path, *loop, "-o", "here", "--", program, env=mock.environ("mini", tmp_path))
    replay = ("--recordings", "here/conversation_logs", "--ray", HEAD)
    there = network.head.result(*loop, "-o", "there", *replay, "--", program)
    here = json.loads(recorded.stdout)
    assert there["iterations"][0]["summary"] == here["iterations"][0]["summary"]
    assert there["failures"] == here["failures"] != {}
    assert node.path("/mnt/ran").exists() and not network.head.path("/mnt/ran").exists()

    # The node has gcc, but not the second compiler, which is in the head's folder.
    del network.head.environment["FUZZER_AGENT"]
    wrapper = write(tmp_path, "own-cc", '#!/bin/sh\nexec gcc "$@"\n')
    wrapper.chmod(0o755)
    sweep = (
        "hardening",
        "run",
        "--cc",
        "gcc",
        "--cc",
        wrapper,
        "--mechanism",
        "fortify",
        "-s",
        1,
        "-E",
        3,
        "--json",
    )
    here = json.loads(fuzzer(tmp_path, *sweep, "-o", "matrix-here").stdout)
    there = network.head.result(*sweep, "-o", "matrix-there", "--ray", HEAD)
    assert there["matrix"] == here["matrix"]
    assert (tmp_path / "said").read_text().count("a node lacks this very compiler") == 1
