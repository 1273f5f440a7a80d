"""fuzzer triage and fuzzer regress."""

import json
import shutil
import subprocess
import sys
from pathlib import Path


def by_kind(result):
    return {bug["kind"]: bug for bug in result["bugs"]}


def shell(command):
    return subprocess.run(["bash", "-c", command], capture_output=True)


def test_a_campaign_with_no_sanitizer(cli, campaign, folder, build, line_of):
    campaign("--", build("plain"), seeds=(b"seed", b"a long way to go !n and more"))
    folder("out/default/crashes", b"much later, the same one again !n", b"!s")
    folder("out/default/hangs", b"!h")
    folder("out/default/ooms", b"!m")
    folder("out/default/unconfirmed", b"innocent")
    folder("out/default/unconfirmed/before-000000", b"!a")
    saved = {path: path.read_bytes() for path in Path("out").rglob("id:*")}

    result = cli("triage", "out", "--json", "--sarif", "o.sarif", "--fail-on-finding", code=1).json
    null, in_order, flaky = result["bugs"]
    assert (in_order["kind"], in_order["sequence"]) == (
        "assertion-failure",
        "out/default/unconfirmed/before-000000",
    )
    assert (null["kind"], len(null["inputs"]), null["flaky"]) == ("null-dereference", 2, False)
    assert (flaky["title"], flaky["flaky"]) == ("abort in sometimes", True)
    assert Path(null["smallest"]).read_bytes() == b"!n"
    assert shell(null["reproduce"]).returncode in (-11, 139)
    assert b"out-of-memory" in shell(result["ooms"][0]["reproduce"]).stderr
    assert b"Assertion" in shell(in_order["reproduce"]).stderr
    assert (len(result["hangs"]), result["leaks_checked"]) == (1, False)
    assert saved == {path: path.read_bytes() for path in Path("out").rglob("id:*")}

    (run,) = json.loads(Path("o.sarif").read_text())["runs"]
    assert [entry["ruleId"] for entry in run["results"]] == [
        "null-dereference",
        "assertion-failure",
        "abort",
        "hang",
        "out-of-memory",
    ]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert place["region"]["startLine"] == line_of("first store")
    assert place["artifactLocation"]["uri"].endswith("/tests/findings/bugs.c")

    text = cli("triage", "out").out
    assert "/* first store */" in text and "flaky: " in text and null["reproduce"] in text


def test_a_sanitizer_build_checks_a_fast_builds_finds(cli, campaign, build, line_of):
    campaign("-w", build("asan"), "--", build("plain"), seeds=(b"seed", b"..!u..", b"..!l.."))
    bugs = by_kind(cli("triage", "out", "--json").json)
    assert list(bugs) == ["heap-use-after-free", "memory-leak"]
    assert bugs["memory-leak"]["location"]["line"] == line_of("leak")
    for kind, sign in (("heap-use-after-free", b"use-after-free"), ("memory-leak", b"77 byte")):
        assert bugs[kind]["size"] == 2 and sign in shell(bugs[kind]["reproduce"]).stderr
    assert list(by_kind(cli("triage", "out", "--json", "--quick").json)) == ["heap-use-after-free"]


def test_a_build_named_later_and_a_target_that_is_gone(cli, campaign, folder, build, monkeypatch):
    shutil.copy(build("plain"), "t")
    campaign("--", "./t", "@@", seeds=(b"seed", b"!i"))
    assert cli("triage", "out", "--json", "--fail-on-finding").json["bugs"] == []
    Path("t").unlink()
    assert "./t: the target does not exist" in cli("triage", "out", code=2).err
    monkeypatch.chdir(folder("elsewhere"))
    (bug,) = cli("triage", "../out", "-w", build("ubsan"), "--json").json["bugs"]
    done = shell(bug["reproduce"])
    assert done.returncode and b"signed integer overflow" in done.stderr


def test_regress_on_builds_that_are_not_ours(cli, folder, build):
    good, bad = folder("good", b"", b"fine"), folder("bad", b"!n", b"!n again", b"!a")
    for command in ([build("gcc")], [build("gcc"), "@@"], [build("libfuzzer")]):
        assert "0 bugs, 0 hangs" in cli("regress", "-i", good, "--", *command).out
        result = cli("regress", "-i", good, "-i", bad, "-j", 2, "--json", "--", *command, code=1).json
        assert {kind: len(bug["inputs"]) for kind, bug in by_kind(result).items()} == {
            "null-dereference": 2,
            "assertion-failure": 1,
        }


def test_regress_fails_on_leaks_hangs_and_ooms(cli, folder, build):
    leaky = folder("leaky", b"!l")
    cli("regress", "-i", leaky, "--", build("asan"))
    assert "memory-leak in leak" in cli("regress", "-i", leaky, "--leaks", "--", build("asan"), code=1).out
    slow = folder("slow", b"!h", b"!m")
    assert "1 hang, 1 out of memory" in cli("regress", "-i", slow, "-t", 1, "--", build("plain"), code=1).out


def test_a_leak_check_that_cannot_run_is_not_a_bug(cli, folder, build):
    traced = ["strace", "-f", "-o", "trace", sys.executable, "-m", "fuzzer", "regress", "--leaks"]
    done = subprocess.run([*traced, "-i", folder("good", b"fine"), "--", build("asan")], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"") and b"needs ptrace" in done.stderr


def test_regress_cannot_pass_by_checking_nothing(cli, folder, build):
    good = folder("good", b"fine")
    assert "holds no inputs" in cli("regress", "-i", folder("empty"), "--", build("gcc"), code=2).err
    assert "cannot see leaks" in cli("regress", "-i", good, "--leaks", "--", build("gcc"), code=2).err
    assert "does not start" in cli("regress", "-i", good, "--", "env", "./missing", code=2).err
    assert "on every input" in cli("regress", "-i", good, "--", "sh", "-c", "exit 3").err
    for paths in ((good, "typo"), ("typo",)):
        flags = [word for path in paths for word in ("-i", path)]
        assert "typo" in cli("regress", *flags, "--", build("gcc"), code=2).err


def test_names_and_bytes_stay_text(cli, folder, build):
    inputs = folder("inputs")
    (inputs / "$(touch made) \x1b[2J\udcff{0}").write_bytes(b"\x1b[2J!n")
    assert "\x1b" not in cli("regress", "-i", inputs, "--sarif", "o.sarif", "--", build("gcc"), code=1).out
    assert "{{0}}" in json.loads(Path("o.sarif").read_text())["runs"][0]["results"][0]["message"]["text"]
    (bug,) = cli("regress", "-i", inputs, "--json", "--", build("gcc"), code=1).json["bugs"]
    assert shell(bug["reproduce"]).returncode in (-11, 139) and not Path("made").exists()
