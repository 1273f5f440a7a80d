"""The whole agent loop on real targets. Only the model's endpoint is a mock."""

import json
import shutil
from pathlib import Path

import pytest

from tests.agents.support import UNTIL_CRASH, Running, answer, wait_for
from tests.bridge.mock_model import KEY, MockModel, own_network
from tests.quality.support import PUZZLES, build, campaign, fuzzer, harness

ANSWERS = Path(__file__).parent / "answers"
SEALED = (ANSWERS / "sealed.c").read_text()
MUTATORS = ("--agent-tasks", "mutator")


def mutator(body):
    signature = "size_t frontier_mutate(uint8_t *data, size_t size, const frontier_context *ctx)"
    return f'#include "frontier_mutator.h"\n{signature} {{ {body} }}\n'


@pytest.mark.parametrize("agent", ["mini", "claude", "codex"])
@own_network
def test_each_back_end_gets_a_mutator_proven_and_loaded(tmp_path, agent):
    build(tmp_path, PUZZLES / "agent_sealed.c")
    with (
        MockModel({"mutator.c": SEALED}) as mock,
        Running(
            tmp_path, *UNTIL_CRASH, "--agent", agent, *MUTATORS, env=mock.environ(agent, tmp_path)
        ) as running,
    ):
        wait_for(lambda: len(list(running.out.glob("default/queue/*op:mutator-*"))) > 20)
        wait_for(lambda: '"accepted"' in (running.out / "default/requests.json").read_text())
        summary = running.stop()
    request = summary["requests"][0]
    assert (request["state"], request["attempts"]) == ("accepted", 1)
    assert request["edges"] > 0
    assert summary["mutators"][request["mutator"]]["finds"] > 0
    assert not any(
        KEY.encode() in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file()
    )


# One comparison, which no search passes, so that every run stalls at the same branch.
PASSWORD = harness("""
uint64_t given;
if (size < 8) return 0;
memcpy(&given, data, 8);
for (int round = 0; round < 3; round++) given = (given ^ given >> 29) * 0xbf58476d1ce4e5b9;
if (given == WANTED) abort();""")
PASSWORD_RS = """mod frontier;
frontier::export!(mutate);
fn mutate(data: &mut Vec<u8>, _: &frontier::Context) -> bool { *data = b"let me in".to_vec(); true }
"""


def test_the_cipher_puzzle_opens_with_a_rust_mutator(tmp_path):
    build(tmp_path, PUZZLES / "agent_cipher.c")
    assert campaign(tmp_path, *UNTIL_CRASH, "--mutator", ANSWERS / "cipher.rs")["crashes"]


def test_inbox_request_evidence_rust_replay_and_resume(tmp_path):
    wanted = int.from_bytes(b"let me i", "little")
    for _ in range(3):
        wanted = (wanted ^ wanted >> 29) * 0xBF58476D1CE4E5B9 % 2**64
    word = hex(wanted)
    source = PASSWORD.replace("WANTED", word)
    build(tmp_path, source)
    with Running(tmp_path, *UNTIL_CRASH, "--agent", "inbox") as running:
        request = running.request()
        text, verdict = request.read_text(), request.with_name("verdict.md")
        assert any(line.startswith(">>") and "given ==" in line for line in text.splitlines())
        assert f"right {word}" in text
        assert "offsets that move the operands: 0-7" in text
        assert len((request.parent / "inputs/0").read_bytes()) >= 8

        request.with_name("mutator.c").write_text(mutator("return size;"))
        wait_for(lambda: verdict.exists() and "0 took the wanted side" in verdict.read_text())
        assert f"with {word}" in verdict.read_text()
        assert not list(running.out.glob("mutators/*"))

        request.with_name("mutator.c").unlink()
        request.with_name("mutator.rs").write_text(PASSWORD_RS)
        assert running.summary()["crashes"]

    resumed = campaign(tmp_path, "-s", 1, "-E", 100_000)
    assert [tally["calls"] > 0 for tally in resumed["mutators"].values()] == [True]

    # The recording serves a build in another folder.
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    build(elsewhere, source)
    replayed = campaign(
        elsewhere, *UNTIL_CRASH, "--agent", "replay", "--recordings", running.out / "conversation_logs"
    )
    assert replayed["crashes"]


def test_an_impossible_branch_is_remembered_with_its_reason(tmp_path):
    build(tmp_path, PUZZLES / "agent_impossible.c")
    with Running(tmp_path, *UNTIL_CRASH, "--agent", "inbox") as running:
        running.request().with_name("impossible.txt").write_text("A square is never 2 modulo 4.")
        wait_for(lambda: "never 2 modulo 4" in (running.out / "default/requests.json").read_text())
    shutil.rmtree(running.out / "inbox")
    [request] = campaign(tmp_path, "-s", 1, "-E", 8_000_000, "--agent", "inbox")["requests"]
    assert (request["state"], request["reason"]) == ("impossible", "A square is never 2 modulo 4.")
    assert not list(running.out.glob("inbox/*/request.md"))


def test_nothing_is_spent_on_what_input_cannot_influence(tmp_path):
    much = "".join(f'printf("{n} %d", data[{n}]);' for n in range(40))
    body = f"""
    if (size < 40) return 0;
    char *volatile memory = malloc(16);
    if (!memory) {{ {much} }}
    free(memory);
    if (verbose > 2) {{ {much} puts("verbose"); }}
    volatile uint32_t square = *(uint32_t *)data * *(uint32_t *)data;
    if (square == 0x51f3a2c6) abort();"""
    build(tmp_path, harness(body, "int verbose;"))
    with Running(tmp_path, *UNTIL_CRASH, "--agent", "inbox") as running:
        [marked] = [line for line in running.request().read_text().splitlines() if line.startswith(">>")]
        assert len(running.stop()["requests"]) == 1
    assert "square ==" in marked


def test_a_submitted_mutator_is_loaded_without_a_restart(tmp_path):
    build(tmp_path, PUZZLES / "agent_sealed.c")
    (tmp_path / "bad.c").write_text(mutator("return size;"))
    with Running(tmp_path, "-j", 2, "-V", 120, "--stop-on-crash") as running:
        wait_for(lambda: '"sealed"' in fuzzer(tmp_path, "branches", "out", "--json").stdout)
        rejected = fuzzer(tmp_path, "try-mutator", "bad.c", "out", "--keep")
        assert (rejected.returncode, "0 took the wanted side" in rejected.stdout) == (1, True)
        assert fuzzer(tmp_path, "try-mutator", ANSWERS / "sealed.c", "out", "--keep").returncode == 0
        wait_for(lambda: len(list(running.out.glob("default/queue/*op:mutator-*"))) > 10)
        [tally] = running.stop()["mutators"].values()
    assert tally["edges"] > 0


def test_a_plugin_gets_live_operands(tmp_path):
    body = """
    uint64_t given, wanted = 7;
    if (size < 16) return 0;
    memcpy(&given, data, 8);
    for (size_t i = 8; i < size; i++) wanted = (wanted + data[i]) * 0x9e3779b97f4a7c15;
    volatile uint64_t mixed = given * 0xbf58476d1ce4e5b9;
    if (mixed == wanted) abort();"""
    build(tmp_path, harness(body))
    campaign(tmp_path, "-s", 1, "-E", 100_000)
    (tmp_path / "m.c").write_text(
        mutator("""
        if (!ctx->operand_count) return 0;
        uint64_t v = frontier_below(ctx, 2) ? ctx->operands->left_int : ctx->operands->right_int;
        v *= 0x96de1b173f119089;
        memcpy(data, &v, 8);
        return size;""")
    )
    assert json.loads(fuzzer(tmp_path, "try-mutator", "m.c", "out", "--json").stdout)["passed"]


@pytest.mark.parametrize(
    "body", ["abort();", "for (;;) *(volatile uint8_t *)data = 0;", "return ctx->capacity + 1;"]
)
def test_a_faulty_plugin_is_set_aside_and_the_others_go_on(tmp_path, body):
    build(tmp_path, PUZZLES / "agent_sealed.c")
    (tmp_path / "faulty.c").write_text(mutator(body))
    summary = campaign(tmp_path, *UNTIL_CRASH, "--mutator", "faulty.c", "--mutator", ANSWERS / "sealed.c")
    assert summary["crashes"]
    assert summary["mutators"]["sealed"]["finds"] > 0
    assert summary["mutators"]["faulty"]["failure"]
    assert "faulty is set aside" in summary["stderr"]


def test_a_wrong_key_is_said_at_once_and_a_key_never_reaches_the_target(tmp_path):
    build(tmp_path, harness('if (getenv("FUZZER_AGENT_API_KEY") || getenv("ANTHROPIC_API_KEY")) abort();'))
    with MockModel({}) as mock:
        environment = mock.environ("mini", tmp_path) | {"ANTHROPIC_API_KEY": KEY}
        assert not campaign(tmp_path, "-E", 100, "--agent", env=environment)["crashes"]
        environment["FUZZER_AGENT_API_KEY"] = "sk-made-up-wrong"
        refused = fuzzer(tmp_path, "-i", "seeds", "-o", "other", "--agent", "--", "./target", env=environment)
    assert (refused.returncode, "401" in refused.stderr) == (2, True)


def test_a_campaign_starts_from_enriched_seeds_and_leaves_the_originals(tmp_path, tmp_path_factory):
    build(tmp_path, harness('if (size == 9 && !memcmp(data, "enriched!", 9)) puts("reached");'))
    with MockModel({"seeds/one": "enriched!"}) as mock:
        environment = mock.environ("mini", tmp_path_factory.mktemp("home"))
        summary = campaign(tmp_path, "-E", 1, "--agent", "--seed-enrich", env=environment)
    assert "1 new seed" in summary["stderr"]
    assert {file.read_bytes() for file in tmp_path.glob("out/default/queue/*")} == {b"hello", b"enriched!"}
    assert [file.name for file in (tmp_path / "seeds").iterdir()] == ["seed"]


def test_a_mutator_that_misses_its_branch_and_opens_others_is_kept(tmp_path):
    cases = "".join(f'case {n}: printf("{n} %d", data[9] * {n}); break;' for n in range(8))
    mixed = "uint64_t h = 7; for (int i = 0; i < 8; i++) h = (h ^ data[i]) * 0x100000001b3, h ^= h >> 31;"
    hashed = 7
    for byte in b"sesame!!":
        hashed = (hashed ^ byte) * 0x100000001B3 % 2**64
        hashed ^= hashed >> 31
    much = "".join(f'printf("{n} %d", data[{n % 9}]);' for n in range(60))
    body = f"""if (size < 10) return 0; {mixed}
    volatile uint64_t square = h * h;
    if (square == 6) {{ {much} }}
    if (h == {hashed}u) switch (data[8] % 8) {{ {cases} }}"""
    build(tmp_path, harness(body))
    code = mutator('memcpy(data, "sesame!!", 8); data[8] = frontier_below(ctx, 8); return size;')
    with Running(tmp_path, *UNTIL_CRASH, "--agent", "inbox", *MUTATORS) as running:
        running.request()
        [request] = wait_for(
            lambda: [
                one
                for one in running.out.glob("inbox/*/request.md")
                if ">>" in one.read_text().partition("square == 6")[0][-30:]
            ]
        )
        verdict = answer(request, {"mutator.c": "#include <string.h>\n" + code})
        assert "0 took the wanted side" in verdict and "kept all the same" in verdict
        assert list(running.out.glob("mutators/*/mutator.c"))
