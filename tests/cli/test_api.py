"""`fuzzer.run`."""

import subprocess
import sys

import pytest

import fuzzer
from tests.quality.support import build, harness, write_seed


def test_a_campaign_returns_its_bugs_and_resumes(tmp_path, capfd):
    target = build(tmp_path, harness('if (size > 3 && !memcmp(data, "BUG!", 4)) abort();'))
    write_seed(tmp_path)
    result = fuzzer.run(
        target, seeds=tmp_path / "seeds", out=tmp_path / "out", seconds=60, stop_on_crash=True
    )
    assert capfd.readouterr() == ("", "")
    [bug] = result.bugs
    assert not result.ok and bug.file in result.failures and bug.title == "abort in LLVMFuzzerTestOneInput"
    assert subprocess.run(bug.reproduce, shell=True).returncode and 0 < result.edges < result.total_edges
    build(tmp_path, harness('if (size > 3 && !memcmp(data, "BUG!", 4)) puts("fixed");'))
    resumed = fuzzer.run([target], out=tmp_path / "out", executions=5000)
    assert resumed.ok and set(resumed.corpus) >= set(result.corpus)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({}, "give seconds="), ({"seconds": 1, "workers": 0}, "workers=0"), ({"seconds": 1}, "does not exist")],
)
def test_a_mistake_raises_an_error_that_names_it(tmp_path, arguments, cause):
    with pytest.raises(fuzzer.Error, match=cause):
        fuzzer.run("./missing", seeds=tmp_path, out=tmp_path / "out", **arguments)


def test_importing_the_package_loads_nothing_else():
    script = "import sys; before = set(sys.modules); import fuzzer; print(*set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["fuzzer"]
