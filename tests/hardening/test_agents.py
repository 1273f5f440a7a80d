"""The loop's agents and the pipeline, against a scripted model and a real, instrumented compiler driver."""

import json
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest

from fuzzer.cli import main
from fuzzer.hardening import agents, retrieval, state
from tests.bridge.mock_model import MockModel

PROMISE = "With -fcf-protection, every exported function begins with endbr64."
FUNCTION = "int f(int n) { return n; }\n"
CHECKER = """
def check(facts):
    bad = [f["name"] for f in facts["functions"] if f["instructions"][0] != "endbr64"]
    if len(facts["functions"]) > LIMIT:
        return "not applicable", "too many functions"
    return ("fail", f"{bad} lack endbr64") if bad else ("pass", "all have it")
"""
ALWAYS_PASSES = 'def check(facts): return "pass", ""'
EXAMPLES = {"holds.c": FUNCTION, "broken.c": FUNCTION, "broken.flags": "-fcf-protection=none"}


def drawn(quote=PROMISE):
    entry = {"id": "ibt.first-instruction", "statement": "Functions begin with ENDBR.", "quote": quote}
    return {"invariants.json": json.dumps([entry])}


def model(program=FUNCTION, flags="-O3"):
    def answer(request):
        if "# Draw invariants" in request:
            return drawn(PROMISE if "is not a sentence" in request else "A sentence that no document holds.")
        if "could not judge" in request:
            return {"checker.py": CHECKER.replace("LIMIT", "99")}
        if "# Write a checker" in request:
            mended = "On broken.c the verdict is pass" in request
            return {"checker.py": CHECKER.replace("LIMIT", "1") if mended else ALWAYS_PASSES, **EXAMPLES}
        if "# Find where" in request:
            return {"functions.json": '["drop_endbr", "choose_cf_protection"]'}
        if "# Write a program" in request:
            return {"program.c": program, "flags.txt": flags}
        if "# Advise" in request:
            return {"advice.md": "This is surely a defect. Try -O3 next."}
        return {"program.c": "void f(void) {}\n", "opinion.md": "This is a false alarm."}

    return MockModel(answer)


@pytest.fixture
def fuzzer(tmp_path, capsys, monkeypatch):
    """Runs `fuzzer hardening` in a folder that has documents, and a compiler with its source."""
    monkeypatch.chdir(tmp_path)
    for folder in ("docs", "src"):
        Path(folder).mkdir()
    Path("docs/cet.md").write_text(f"# Branch tracking\n\n{PROMISE}\n")
    Path("docs/other.md").write_text("Loops are unrolled at will.\n")
    shutil.copy(Path(__file__).with_name("small_cc.c"), "src")
    Path("toolchains.toml").write_text('[small]\ncc = "src/cc"\ngcov_dir = "src"\n')
    assert os.system("gcc --coverage src/small_cc.c -o src/cc") == 0
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: None if name == "cvise" else which(name, **more)
    )

    def run(server, *arguments):
        with mock.patch.dict(os.environ, server.environ("mini", tmp_path), clear=True):
            code = main(["hardening", *arguments, "--toolchains", "toolchains.toml", "-o", "out"])
        return code, capsys.readouterr().err

    return run


def stored(folder):
    return state.load(Path(folder, state.STATE_FILE), state.State)


def prompts(server, heading):
    return [request.text for request in server.requests if heading in request.text]


PIPELINE = ["pipeline", "--mechanism", "ibt", "--docs", "docs", "-E", "1"]
INSTRUMENT = ["--source", "src", "--build", "gcc --coverage src/small_cc.c -o src/cc"]


def test_agents_advise_and_checkers_judge(fuzzer):
    with model() as server:
        assert fuzzer(server, "run", "--mechanism", "ibt.entries", "-E", "2")[0] == 0
    (finding,) = stored("out").defects()
    assert (finding.origin, finding.source) == ("model-written", "void f(void) {}\n")
    assert finding.advice == "This is a false alarm."
    first, second = prompts(server, "# Write a program")
    assert "Try -O3 next" in second and "Try -O3 next" not in first


def test_a_models_opinion_makes_no_finding(fuzzer):
    with model(flags="-O2") as server:
        fuzzer(server, "run", "--mechanism", "ibt.entries", "-E", "1")
    assert "surely a defect" in stored("out").guidance["ibt.entries"].text
    assert stored("out").findings == []


def test_the_built_in_generator_stands_in_for_a_model_that_fails(fuzzer):
    with model(program="not C") as server:
        _, said = fuzzer(server, "run", "--mechanism", "ibt.entries", "-E", "1")
    assert "no program from the agent" in said
    assert stored("out").corpus["ibt.entries"][0].origin == "built-in generator"


@pytest.mark.parametrize("flag", ["-fno-stack-protector", "-fplugin=x", "-o/tmp/x", "@file", "-DX", "'"])
def test_a_model_cannot_fake_a_failure_with_flags(flag):
    assert agents.fair_flags("-O2 -fPIC -march=armv8-a+sve") == ("-O2", "-fPIC", "-march=armv8-a+sve")
    with pytest.raises(agents.Rejected):
        agents.fair_flags(flag)


@pytest.mark.parametrize("source", ['__asm__("ret");', "#undef memcpy", "long x = __stack_chk_guard;"])
def test_a_model_cannot_fake_a_failure_in_source(source):
    with pytest.raises(agents.Rejected):
        agents.fair_source(source)


def test_the_whole_pipeline(fuzzer):
    source = Path("src/small_cc.c").read_bytes()
    with model() as server:
        assert fuzzer(server, *PIPELINE, *INSTRUMENT)[0] == 0
        (request, *_) = prompts(server, "# Draw invariants")
        assert PROMISE in request and "unrolled" not in request
        assert json.loads(Path("out/invariants.json").read_text())["invariants"][0]["cited"] == "cet.md:1"
        assert "lack endbr64" in Path("out/checkers/ibt.first-instruction.py").read_text()
        assert Path("src/small_cc.c").read_bytes() == source
        found, _, near = prompts(server, "# Find where")[0].partition("The search missed these")
        assert "// calls choose_cf_protection, drop_endbr, run" in found
        assert "// called by main\nstatic int run(" in near
        (feedback,) = prompts(server, "# Advise")
        assert "probe drop_endbr" in feedback and "lines in small_cc.c main" in feedback
        assert "['f'] lack endbr64" in feedback
        (finding,) = stored("out/audit-full").defects()
        assert (finding.invariant, "-O3" in finding.flags) == ("ibt.first-instruction", True)

        server.requests.clear()
        assert fuzzer(server, *PIPELINE, *INSTRUMENT, "--variant", "no-oracle")[0] == 0
        assert prompts(server, "# Write a checker") == []
        (feedback,) = prompts(server, "# Advise")
        assert "probe drop_endbr" in feedback and "lack endbr64" not in feedback

        server.requests.clear()
        assert fuzzer(server, *PIPELINE, "--variant", "bare")[0] == 0
        (request,) = server.requests
        assert "Functions begin with ENDBR" not in request.text and "drop_endbr" not in request.text
        assert len(stored("out/audit-bare").defects()) == 1

        Path("out/checkers/ibt.first-instruction.py").write_text(ALWAYS_PASSES)
        assert "changed since it was frozen" in fuzzer(server, *PIPELINE, "--stage", "audit")[1]


def test_stage_by_stage_and_an_evolved_checker_admits_nothing(fuzzer):
    with model(program=FUNCTION + "int g(void) { return 2; }\n") as server:
        for stage in ("invariants", "checkers", "map"):
            assert fuzzer(server, *PIPELINE, *INSTRUMENT, "--stage", stage)[0] == 0
        source = Path("src/small_cc.c").read_bytes()
        code, said = fuzzer(server, *PIPELINE, "--stage", "probes", "--build", "exit 3")
        assert (code, "exited with code 3" in said) == (1, True)
        assert Path("src/small_cc.c").read_bytes() == source
        assert fuzzer(server, *PIPELINE, "--stage", "audit")[0] == 0
        Path("docs/new.md").write_text("More on endbr64.")
        assert "made from other inputs" in fuzzer(server, *PIPELINE)[1]
    assert Path("out/audit-full/evolved/ibt.first-instruction-lead-1.c").exists()
    assert stored("out/audit-full").findings == []


def test_variants_are_repeated_in_turn(fuzzer):
    with model(flags="-O2") as server:
        code, said = fuzzer(
            server, *PIPELINE, "--variant", "full", "--variant", "bare", "--repeat", "2", "-s", "7"
        )
    assert re.findall(r"trial (.) of 2: (\w+)", said) == [
        (n, name) for n in "12" for name in ("full", "bare")
    ]
    assert [stored(f"out/audit-{name}").seed for name in ("full-1", "bare-1", "full-2", "bare-2")] == [
        7,
        7,
        8,
        8,
    ]
    assert (code, len(prompts(server, "# Draw")), len(prompts(server, "# Advise"))) == (0, 2, 2)


def test_a_trial_that_lost_its_model_does_not_count(fuzzer):
    with model(flags="-O2") as server:
        code, said = fuzzer(
            server, "run", "--mechanism", "ibt.entries", "-E", "3", "--repeat", "2", "--max-calls", "2"
        )
    assert (code, "the agent dropped out" in said) == (1, True)
    assert json.loads(Path("out/trials.json").read_text())["finished"] == {}


def test_without_retrieval_the_model_sees_no_document(fuzzer):
    with model() as server:
        assert fuzzer(server, *PIPELINE, "--variant", "no-retrieval", "--stage", "invariants")[0] == 0
    (request,) = server.requests
    assert PROMISE not in request.text
    assert json.loads(Path("out/invariants.json").read_text())["invariants"][0]["quote"] == ""


def test_functions_are_found_in_each_style():
    text = (
        "/* int no(void) { */\nstatic void\ngnu (int (*f)(int))\n{\n  if (f) {\n  }\n}\n"
        'bool Frame::layout(int n) const {\n  return "}";\n}\n'
        "int *brief(void) { return 0; }\nint declared(void);\n"
    )
    found = [(p.function, p.line, p.text[-1]) for p in retrieval.functions_of(Path("a.cc"), text)]
    assert found == [("gnu", 3, "}"), ("Frame::layout", 8, "}"), ("brief", 11, "}")]
