"""An output folder that the release 5da112a wrote still opens, triages and resumes.

The archive holds target.c, the folder of a campaign on it with an agent, and in printed/ what that release's
commands gave with --json. It must never be made again by later code.
"""

import json
import tarfile
from pathlib import Path

import pytest

from tests.quality.support import build, fuzzer

WRITTEN_IN = "/tmp/project"


@pytest.fixture
def project(tmp_path):
    with tarfile.open(Path(__file__).with_name("5da112a.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    setup = tmp_path / "out/default/target.json"
    setup.write_text(setup.read_text().replace(WRITTEN_IN, str(tmp_path)))
    build(tmp_path, tmp_path / "target.c")
    return tmp_path


def now_and_then(project, command):
    done = fuzzer(project, command, "out", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), json.loads((project / f"printed/{command}.json").read_text())


def kept_files(out):
    patterns = ("default/*/id:*", "mutators/*/*", "conversation_logs/*.jsonl")
    return {path: path.read_bytes() for pattern in patterns for path in out.glob(pattern)}


def test_it_opens(project):
    for command in ("branches", "transcript"):
        now, then = now_and_then(project, command)
        assert then and json.dumps(now) == json.dumps(then)
    now, then = now_and_then(project, "status")
    for status in (now, then):
        del status["instances"][0]["seconds_since_find"]
    assert now.pop("instances")[0].items() >= then.pop("instances")[0].items()
    assert now.items() >= then.items()
    assert fuzzer(project, "report", "out", "-o", "page.html", "--quick").returncode == 0
    assert "accepted" in (project / "page.html").read_text()


def test_it_triages_to_the_same_bug(project):
    [now], [then] = (result["bugs"] for result in now_and_then(project, "triage"))
    assert now.keys() >= then.keys()
    for field in ("id", "title", "severity", "inputs", "smallest", "reproduce"):
        assert now[field] == then[field]


def test_it_resumes_with_its_mutator_and_changes_nothing_that_was_saved(project):
    before = kept_files(project / "out")
    replay = ("--agent", "replay", "--recordings", "out/conversation_logs")
    done = fuzzer(
        project, "-i", "-", "-o", "out", "-s", 1, "-E", 200_000, "--json", *replay, "--", "./target"
    )
    summary = json.loads(done.stdout)
    [(name, tally)] = summary["mutators"].items()
    assert tally["calls"] and not tally["failure"]
    assert [request["mutator"] for request in summary["requests"] if request["state"] == "accepted"] == [name]
    assert [bug["key"] for bug in summary["bugs"]] == [now_and_then(project, "triage")[1]["bugs"][0]["id"]]
    assert before.items() <= kept_files(project / "out").items()
