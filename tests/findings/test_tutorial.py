"""Every command of docs/tutorial.md runs, and does what the page says."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_tutorial(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    (tmp_path / "targets").symlink_to(ROOT / "targets")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    headline = re.search(r"^\[medium\] .*\(bug \w+", page, re.MULTILINE)[0]
    before, _, after = done.stdout.partition("still there")
    assert headline in before and "parse_string  cjson/cJSON.c:777" in before and "allocated by" not in before
    assert "0 bugs, 0 hangs" in after
    assert "parse_string" in (tmp_path / "build" / "tutorial" / "report.html").read_text()
