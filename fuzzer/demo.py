"""The demo's target and its two campaigns: libpng alone, and then with a recorded answer."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.bridge.settings import AgentSettings
from fuzzer.compiler.toolchain import ToolchainError, find_clang
from fuzzer.engine.settings import Settings
from fuzzer.target.command import Target

LIBRARY = "libpng"


def build_target(folder: Path) -> Path:
    """Build the library from Debian's source, unless `folder` holds it already."""
    harness = folder / "harness"
    if harness.exists():
        return harness
    try:
        find_clang()
    except ToolchainError as error:
        raise RunError(str(error)) from None
    compiler = shutil.which(
        "fuzzer-cc", path=os.pathsep.join((os.path.dirname(sys.executable), *os.get_exec_path()))
    )
    recipe = ["bash", os.path.join(shipped("targets"), "build"), LIBRARY, str(folder)]
    if subprocess.run(recipe, env=os.environ | {"CC": compiler or "fuzzer-cc"}).returncode:
        raise RunError(f"{LIBRARY} could not be built; `fuzzer doctor` names what is missing")
    return harness


def campaigns(harness: Path, out: Path, seconds: float, sandbox: bool) -> tuple[Settings, Settings]:
    alone = Settings(
        Target((str(harness),)), out, Path(shipped("seeds"), LIBRARY), seconds=seconds, sandbox=sandbox
    )
    # From an empty environment: the demo never calls a model, whatever the user has set up.
    replay = AgentSettings.from_environ(
        {}, agent="replay", recordings=Path(shipped("targets"), LIBRARY, "recordings")
    )
    return alone, dataclasses.replace(alone, inputs=None, agent=replay)
