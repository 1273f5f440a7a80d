"""Generators and wider harnesses, from the stall to the bug. The tests answer through the inbox."""

import json
import shutil
import subprocess

from tests.agents.support import Running, answer, wait_for
from tests.bridge.mock_model import MockModel
from tests.quality.support import HEADERS, TOOLS, build, campaign, fuzzer, harness


def steps(count, body='puts("N");'):
    return "".join(
        f'case {n}: {body.replace("N", str(n))} printf("{n} %d %d", d[1] * {n + 3}, d[2]); break;'
        for n in range(count)
    )


def requests(running):
    return {
        one["id"]: one for one in json.loads((running.out / "default/requests.json").read_text())["requests"]
    }


GENERATOR = """import random
for n in range(40):
    body = bytes([random.randrange(KINDS), 1, 2, 3])
    seal = 7
    for byte in body:
        seal = (seal * 0x9E3779B1 + byte) % 2**64
    given = seal * pow(0xFF51AFD7ED558CCD, -1, 2**64) % 2**64
    open(f"record-{n}", "wb").write(body + (given * SEALED).to_bytes(8, "little"))
"""


def test_a_generator_is_judged_by_family_runs_on_and_is_revised(tmp_path):
    source = f"""
    __attribute__((noinline)) void decode_record(const uint8_t *d) {{ switch (d[0]) {{ {steps(60)} }} }}
    __attribute__((noinline)) void decode_table(const uint8_t *d) {{ switch (d[1]) {{ {steps(80)} }} }}"""
    # The seal has 64 bits, because the fuzzer sometimes guesses one of 32 before the generator is tried.
    body = """if (size < 12) return 0;
    uint64_t seal = 7;
    for (int i = 0; i < 4; i++) seal = seal * 0x9e3779b1 + data[i];
    volatile uint64_t given = *(uint64_t *)(data + 4) * 0xff51afd7ed558ccd;
    if (given - seal + 5 > 10) return 0;
    decode_record(data);
    volatile uint32_t square = *(uint32_t *)data * *(uint32_t *)data;
    if (square == 6) decode_table(data);"""
    build(tmp_path, harness(body, source), flags=["-O1", "-fsanitize=fuzzer"])
    with Running(tmp_path, "--agent", "inbox", "--agent-tasks", "generator") as running:
        request = running.request("generator-default-1")
        assert "decode_table" in request.read_text()
        script = GENERATOR.replace("KINDS", "60")
        verdict = answer(
            request, {"generators/g.py": script.replace("SEALED", "0"), "generators/bad.py": "1 / 0"}
        )
        assert (
            "record: " in verdict
            and "did not get past target0.c:" in verdict
            and "ZeroDivisionError" in verdict
        )
        verdict = answer(request, {"generators/g.py": script.replace("SEALED", "1"), "generators/bad.py": ""})
        assert "first to run decode_record" in verdict
        assert "earlier/g.py" in running.request("generator-default-2").read_text()
        first = running.stop()["requests"][0]
    assert (first["kind"], first["state"]) == ("generator", "accepted") and first["edges"] > 30
    # One run writes at most 40 kinds of record. The stage has to find the rest.
    shutil.rmtree(running.out / "default/queue")
    campaign(tmp_path, "-V", 2)
    assert len(list(running.out.glob("default/queue/*op:generator-1*"))) > 10


LIBRARY = {
    "lib.h": "#include <stdint.h>\nint peek(const uint8_t *d);\nvoid render(const uint8_t *d);\n",
    "peek.c": '#include "lib.h"\nint peek(const uint8_t *d) { return d[0] == 7; }\n',
    "render.c": f"""{HEADERS}#include "lib.h"
    void render(const uint8_t *d) {{
      switch (d[0]) {{ {steps(40)} }}
      if (d[1] == 0xfe && d[2] == 0x51) *(volatile int *)BUG = 1;
    }}""",
}
WIDER = (
    HEADERS
    + '#include "lib.h"\n'
    + harness("""
    FILE *secret = fopen("SECRET", "r");
    if (secret || getenv("PRIVATE")) abort();
    if (size < 3) return 0;
    if (data[0] == 0xee && data[1] == 0xdd) *(volatile int *)8 = 2;
    render(data);""")
)


def build_library(folder, bug="16", flags=()):
    (library := folder / "lib").mkdir(exist_ok=True)
    for name, text in LIBRARY.items():
        (library / name).write_text(text.replace("BUG", bug))
    subprocess.run([TOOLS / "fuzzer-cc", "-O1", *flags, "-c", "peek.c", "render.c"], cwd=library, check=True)
    subprocess.run(["ar", "rcs", "libsmall.a", "peek.o", "render.o"], cwd=library, check=True)


def build_narrow(folder, bug="16"):
    build_library(folder, bug)
    (folder / "fuzz").mkdir(exist_ok=True)
    (folder / "fuzz/narrow.c").write_text(HEADERS + '#include "lib.h"\n' + harness("if (size) peek(data);"))
    for words in ("-Ilib -c fuzz/narrow.c", "narrow.o -Llib -lsmall -fsanitize=fuzzer -o target"):
        subprocess.run([TOOLS / "fuzzer-cc", *words.split()], cwd=folder, check=True)


def test_a_wider_harness_joins_confined_and_only_its_reviewed_crashes_are_bugs(tmp_path, monkeypatch):
    build_narrow(tmp_path)
    (secret := tmp_path / "secret").write_text("x")
    monkeypatch.setenv("PRIVATE", "x")
    with Running(tmp_path, "--agent", "inbox", "--agent-tasks", "harness") as running:
        request = running.request("harness-default-1")
        assert " render" in request.read_text() and "narrow.c" in request.read_text()
        same = (tmp_path / "fuzz/narrow.c").read_text()
        assert "no code that is not covered already" in answer(request, {"harness.c": same, "seeds/a": "\7"})
        assert "new edges" in answer(
            request, {"harness.c": WIDER.replace("SECRET", str(secret)), "seeds/a": "\1bc"}
        )
        faults = {}
        while len(faults) < 2:
            review = wait_for(lambda: {*running.out.glob("inbox/review-*/request.md")} - faults.keys()).pop()
            if not faults:
                unreviewed = fuzzer(tmp_path, "triage", "out", "--quick", "--json", "--fail-on-finding")
                assert (unreviewed.returncode, json.loads(unreviewed.stdout)["bugs"]) == (1, [])
                assert "Begin review.txt" in answer(review, {"review.txt": "maybe"})
            faults[review] = "library" if " in render" in review.read_text() else "harness"
            answer(review, {"review.txt": f"{faults[review]}: by the header."})
        summary = running.stop()
    # A review's name ends with a hash of the harness, so that it cannot clear another one's crash.
    [written] = {review.parent.name.split("-")[2] for review in faults}
    assert len(written) == 8
    [bug], [suspect] = summary["bugs"], summary["suspects"]
    assert "render" in bug["title"] and (bug["review"]["fault"], suspect["review"]["fault"]) == (
        "library",
        "harness",
    )
    assert summary["written"] == ["default.written-1"] and summary["requests"][0]["edges"] > 40
    assert subprocess.run(bug["reproduce"], shell=True, cwd=tmp_path, env={}).returncode
    assert "from the model-written harness" in fuzzer(tmp_path, "triage", "out", "--quick").stdout

    # A harness that does not run keeps its findings.
    (record := running.out / "default/harnesses/1/harness.json").rename(tmp_path / "record")
    without = fuzzer(tmp_path, "-i", "-", "-o", "out", "-E", 1, "--fail-on-finding", "--", "./target")
    assert without.returncode == 1 and "default.written-1 did not run" in without.stdout
    (tmp_path / "record").rename(record)

    # After a fix it is built again, with no agent, here as part of a project.
    build_narrow(tmp_path, bug="&d")
    (running.out / "default").rename(running.out / "target")
    shutil.rmtree(running.out / "default.written-1")
    done = fuzzer(tmp_path, "project", ".", "-o", "out", "-V", 4, "--json", "--fail-on-finding")
    again = json.loads(done.stdout)
    assert again["harnesses"]["target.written-1"]["edges"] > 40
    assert (done.returncode, again["bugs"]) == (0, [])


def test_a_plain_program_gets_other_arguments_that_cannot_touch_the_users_files(tmp_path):
    source = f"""
    __attribute__((noinline)) void dump(const uint8_t *d) {{ switch (d[0] % 64) {{ {steps(50)} }} }}
    int main(int count, char **words) {{
      uint8_t d[4] = {{0}};
      FILE *file = fopen(words[1], "rb");
      fread(d, 1, 4, file);
      fclose(file);
      if (count > 2) {{ dump(d); unlink(words[2]); }}
      return d[3] == 1;
    }}"""
    build(tmp_path, source, flags=["-O1", "-w"])
    (precious := tmp_path / "precious").write_text("x")
    with Running(tmp_path, "--agent", "inbox", command=("./target", "@@")) as running:
        request = running.request()
        assert request.parent.name == "harness-default-1"
        assert "cannot be read" in answer(request, {"arguments.txt": "@@ 'open"})
        verdict = answer(request, {"arguments.txt": f"./target @@ {precious}\r\n@@\r\n"})
        assert "opens" in verdict and "not covered already" in verdict
        wait_for(lambda: requests(running)["harness-default-1"]["edges"] > 45)
        assert running.stop()["written"] == ["default.written-1"]
    assert precious.exists()


def test_one_command_goes_from_a_built_library_to_a_bug(tmp_path):
    build_library(tmp_path)
    assert "built without ASan" in fuzzer(tmp_path, "-o", "out", "--source", "lib", "--agent", "inbox").stderr
    build_library(tmp_path, flags=["-fsanitize=address"])

    def model(text):
        if "Check a crash" in text:
            return {"review.txt": "library: three bytes were given."}
        return {
            "harness.c": HEADERS + '#include "lib.h"\n' + harness("if (size > 2) render(data);"),
            "seeds/a": "\1bc",
        }

    with MockModel(model) as mock:
        flags = ("-o", "out", "--source", "lib", "-V", 60, "--stop-on-crash", "--json")
        done = fuzzer(tmp_path, *flags, env=mock.environ("mini", tmp_path))
    assert done.returncode == 0, done.stderr
    [bug] = json.loads(done.stdout)["bugs"]
    assert "render" in bug["title"] and "compiling" not in done.stderr

    # Named as a target, it is still the model's.
    again = fuzzer(
        tmp_path, "-i", "-", "-o", "out", "-E", 1, "--json", "--", "out/default/harnesses/0/harness"
    )
    assert json.loads(again.stdout)["bugs"][0]["review"]["fault"] == "library"


def test_a_resume_compiles_the_source_again(tmp_path):
    (tmp_path / "lib.c").write_text(HEADERS + 'void parse(const uint8_t *d) { if (*d == 1) puts("one"); }')
    code = HEADERS + "void parse(const uint8_t *);" + harness("if (size) parse(data);")
    with MockModel({"harness.c": code, "seeds/a": "\1"}) as mock:
        environment = mock.environ("mini", tmp_path)
        assert not fuzzer(tmp_path, "-o", "out", "--source", ".", "-E", 100, env=environment).returncode
    (tmp_path / "lib.c").write_text(
        HEADERS + 'void parse(const uint8_t *d) { if (*d == 1) puts("one"); if (*d == 9) abort(); }'
    )
    done = fuzzer(tmp_path, "-i", "-", "-o", "out", "-s", 1, "-E", 20_000, "--json", "--fail-on-finding")
    assert done.returncode == 1 and json.loads(done.stdout)["suspects"]
