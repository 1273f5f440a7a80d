"""The demo: fuzz libpng, then go on from that point twice, without an agent and with recorded answers."""

import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fuzzer.agents.agent import Agent
from fuzzer.base.errors import RunError
from fuzzer.base.resources import shipped
from fuzzer.base.sandbox import Sandbox
from fuzzer.bridge.session import Bridge
from fuzzer.bridge.settings import AgentSettings
from fuzzer.compiler.toolchain import find_clang
from fuzzer.engine.settings import Settings
from fuzzer.target.command import Target

LIBRARY = "libpng"


def _build_target(folder: Path) -> Path:
    """Build the library from Debian's source, unless `folder` holds it already."""
    harness = folder / "harness"
    if harness.exists():
        return harness
    find_clang()
    compiler = shutil.which(
        "fuzzer-cc", path=os.pathsep.join((os.path.dirname(sys.executable), *os.get_exec_path()))
    )
    recipe = ["bash", os.path.join(shipped("targets"), "build"), LIBRARY, str(folder)]
    if subprocess.run(recipe, env=os.environ | {"CC": compiler or "fuzzer-cc"}).returncode:
        raise RunError(f"{LIBRARY} could not be built; `fuzzer doctor` names what is missing")
    return harness


@dataclass(frozen=True)
class Step:
    introduction: str
    settings: Settings
    agent: Agent | None = None


def steps(folder: Path, seconds: float, sandbox: bool) -> Iterator[Step]:
    """The three campaigns. Run each before asking for the next, which starts from its results."""
    Sandbox(sandbox).check()
    target = Target((str(_build_target(folder.absolute() / LIBRARY)),))
    # An earlier demo's results are kept, and would hide the stall.
    out = next(path for n in itertools.count(1) if not (path := folder / f"out-{n}").exists())
    first = Settings(target, out, Path(shipped("seeds"), LIBRARY), seconds=seconds, sandbox=sandbox)
    yield Step(f"1. Fuzzing {LIBRARY}, checksums on, with no agent.", first)

    resumed = dataclasses.replace(first, inputs=None)
    control = shutil.copytree(out, f"{out}-control", dirs_exist_ok=True)
    yield Step(
        "2. The control: going on in a copy, with no agent.", dataclasses.replace(resumed, out=Path(control))
    )

    # With an empty environment: the demo never calls a model, whatever the user has set up.
    recordings = Path(shipped("targets"), LIBRARY, "recordings")
    replay = AgentSettings("replay", recordings=recordings, environ={})
    introduction = (
        "3. Going on from the same point for the same time, with an agent. Its answers are model-written\n"
        "   recordings, so no model is called. The stall, the compiling and the validation are live."
    )
    yield Step(introduction, resumed, Agent(Bridge(replay, out)))
