"""Every command of the tutorials runs, and does what the page says."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def follow(name, tmp_path):
    page = (ROOT / "docs" / name).read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    (tmp_path / "targets").symlink_to(ROOT / "targets")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return page, done


def test_project_tutorial(tmp_path):
    _, done = follow("project-tutorial.md", tmp_path)
    before, _, after = done.stdout.partition("still there")
    assert "1 bug in " in before and "no harness can call it, in cJSON_Utils.c" in before
    assert "a flag or fixed setting decides check.c:8" in before
    assert "  cjson/cJSON.c:777: reached" in after and "Fixed, since the target was rebuilt" in after
    work = tmp_path / "build" / "project"
    assert "no harness can call it" in (work / "report.html").read_text()
    subprocess.run(["genhtml", "--branch-coverage", "coverage.info", "-o", "html"], cwd=work, check=True)
    assert "cJSON_Minify" in next(work.glob("html/**/cJSON.c.func.html")).read_text()


def test_tutorial(tmp_path):
    page, done = follow("tutorial.md", tmp_path)
    headline = re.search(r"^\[medium\] .*\(bug \w+", page, re.MULTILINE)[0]
    before, _, after = done.stdout.partition("still there")
    assert headline in before and "parse_string  cjson/cJSON.c:777" in before and "allocated by" not in before
    assert "0 bugs, 0 hangs" in after
    assert "parse_string" in (tmp_path / "build" / "tutorial" / "report.html").read_text()
