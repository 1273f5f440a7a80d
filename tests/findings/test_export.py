"""`fuzzer triage --export`."""

import shutil
import subprocess

import pytest

from tests.quality.support import build, campaign, fuzzer, harness

CHECK = """volatile char *block = malloc(4);
  if (c == 'X') { fputs("```\\n# not a heading\\033[2J\\n", stderr); FAULT; }
  free((char *)block);"""
PROGRAM = f"""int main(int n, char **v) {{
  int c = fgetc(n > 1 ? fopen(v[n - 1] + 3, "r") : stdin); {CHECK} return 1; }}"""
CASES = {
    "harness": (
        harness(f"int c = size ? *data : 0; {CHECK}"),
        "block[4] = 1",
        "-fsanitize=address,fuzzer",
        (),
    ),
    "leak": (harness(f"int c = size ? *data : 0; {CHECK}"), "block = 0", "-fsanitize=address,fuzzer", ()),
    "path": (PROGRAM, "block[4] = 1", "-fsanitize=address", ("$(touch x) '{", "", "-i=@@")),
    "silent": (PROGRAM, "fclose(stderr), block[4] = 1", "-fsanitize=address", ()),
    "stdin": (PROGRAM, "*(volatile int *)0 = 1", "-g", ()),
    "undefined": (PROGRAM, "volatile int most = 2147483647; most += c", "-fsanitize=undefined", ()),
}


@pytest.mark.parametrize("case", CASES)
def test_the_script_fails_on_another_compilers_build_until_the_bug_is_fixed(tmp_path, case):
    source, fault, flag, arguments = CASES[case]
    build(tmp_path, source.replace("FAULT", fault), flags=["-O0", flag])
    campaign(tmp_path, "-s", 1, "-E", 2000, command=("./target", *arguments))
    assert fuzzer(tmp_path, "triage", "out", "--export", "bugs").returncode == 0
    [folder] = (tmp_path / "bugs").iterdir()
    sent = shutil.move(folder, tmp_path / "sent elsewhere")
    report = (sent / "report.md").read_text()
    assert fault in report and "clang version" in report and "\033" not in report
    assert ("Sanitizer" if "sanitize" in flag else "SEGV") in report and "target0.c:" in report.split(
        "## Report"
    )[1].split("## Source")[0]
    assert (sent / "input").read_bytes() == b"X"

    def reproduce(*program):
        return subprocess.run(
            [sent / "reproduce.sh", *program], cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}
        ).returncode

    build(tmp_path, source.replace("FAULT", fault), flags=["-O0", flag], compiler="clang-19", name="theirs")
    build(tmp_path, source.replace("FAULT", ""), flags=["-O0", flag], compiler="clang-19", name="fixed")
    assert [reproduce(), reproduce("theirs"), reproduce("fixed"), reproduce("missing")] == [1, 1, 0, 2]
    assert not (tmp_path / "x").exists()
