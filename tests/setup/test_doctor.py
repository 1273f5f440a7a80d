"""`fuzzer doctor` on this machine, and with tools taken away."""

import json
import os
import shutil
import subprocess
import sys


def doctor(*flags, **environment):
    command = [sys.executable, "-m", "fuzzer", "doctor", *flags]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def checks(expected_exit, **environment):
    done = doctor("--json", **environment)
    assert done.returncode == expected_exit, done.stdout + done.stderr
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_a_machine_that_is_set_up_passes():
    found = checks(0)
    for name in (
        "clang",
        "LLVM headers",
        "sanitizer runtimes",
        "llvm-symbolizer",
        "bubblewrap",
        "extra: rest",
    ):
        assert found[name]["ok"] and found[name]["remedy"] is None


def test_a_bare_machine_is_told_what_to_install(tmp_path):
    done = doctor(PATH=str(tmp_path), HOME=str(tmp_path), FUZZER_CLANG="")
    assert done.returncode == 1
    assert "Missing: clang, bubblewrap." in done.stdout
    for command in ("install clang-19", "install bubblewrap", "install rustc", "@openai/codex"):
        assert command in done.stdout


def test_a_clang_without_headers_or_runtimes_is_told_its_own_packages(tmp_path):
    clang = tmp_path / "bin" / "clang"
    clang.parent.mkdir()
    headers = subprocess.check_output(["clang-14", "-print-resource-dir"], text=True).strip() + "/include"
    clang.write_text(
        f'#!/bin/sh\nexec {shutil.which("clang-14")} -resource-dir /absent -isystem {headers} "$@"\n'
    )
    clang.chmod(0o755)
    found = checks(1, FUZZER_CLANG=str(clang))
    assert found["clang"]["ok"]
    assert found["LLVM headers"]["remedy"].endswith("llvm-14-dev")
    assert found["sanitizer runtimes"]["remedy"].endswith("libclang-rt-14-dev")


def test_a_bubblewrap_that_cannot_start_and_a_compiler_that_is_not_clang(tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'no namespaces here' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    found = checks(1, PATH=f"{tmp_path}:{os.environ['PATH']}", FUZZER_CLANG="gcc")
    assert "no namespaces here" in found["bubblewrap"]["detail"]
    assert not found["clang"]["ok"] and "FUZZER_CLANG" in found["clang"]["remedy"]
