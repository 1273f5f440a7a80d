"""The lock file and the scripts behind `make`. apt-get is a stand-in here: tests install nothing."""

import os
import subprocess
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]


def test_the_lock_pins_every_dependency_and_names_no_index():
    lines = (ROOT / "requirements-dev.txt").read_text().splitlines()
    assert not [line for line in lines if "://" in line or line.startswith("-")]
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    for group in [*groups, settings["dependency-groups"]["dev"]]:
        for wanted in map(Requirement, group):
            if wanted.name != project["name"]:
                pinned = versions.get(canonicalize_name(wanted.name))
                assert pinned and pinned in wanted.specifier, f"{wanted} is not locked; run `make lock`"


def install_packages(tmp_path, listed, user_id):
    """What the script said, and the commands that it ran."""
    log = tmp_path / "log"
    log.write_text("")
    programs = {
        "apt-get": f'echo "apt-get $*" >>"{log}"',
        "sudo": f'echo sudo >>"{log}"; exec "$@"',
        "id": f"echo {user_id}",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "packages.txt").write_bytes(listed)
    done = subprocess.run(
        [ROOT / ".ci" / "install-packages", tmp_path / "packages.txt"],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stderr, log.read_text().splitlines()


def test_packages_that_are_there_cause_no_apt(tmp_path):
    assert install_packages(tmp_path, b"bash\n\n# a note\ncoreutils  # why\n", 1000) == ("", [])


def test_missing_packages_are_announced_then_installed(tmp_path):
    said, ran = install_packages(tmp_path, b"bash\r\nabsent-b\r\nabsent-a\nabsent-b", 0)
    assert said.endswith("apt-get: absent-a absent-b\n")
    assert ran[-1].endswith("--no-install-recommends absent-a absent-b") and "sudo" not in ran


def test_sudo_is_used_when_not_root(tmp_path):
    said, ran = install_packages(tmp_path, b"absent\n", 1000)
    assert "with sudo" in said and ran[-2] == "sudo"


def test_a_failing_setup_script_stops_the_run_and_is_named(tmp_path):
    script = tmp_path / "setup.sh"
    script.write_text("exit 3\n")
    done = subprocess.run([ROOT / ".ci" / "run-setups", script], capture_output=True, text=True)
    assert done.returncode == 1 and str(script) in done.stderr
