"""A finding's reproduce.sh, which needs only the toolchain and ends with a verdict in words."""

import functools
import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2

from fuzzer.base.sandbox import Sandbox, toolchain_paths
from fuzzer.base.text import printable
from fuzzer.hardening import build, toolchains
from fuzzer.hardening.state import Finding
from fuzzer.hardening.toolchains import Identity, Toolchain
from fuzzer.hardening.witness import Text, Witness

FILE = "reproduce.sh"
_LIMIT_S = 120


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["words"] = shlex.join
    return environment.get_template(f"{FILE}.j2")


def _commands(
    text: Text, flags: Sequence[str], toolchain: Toolchain, identity: Identity
) -> tuple[list[list[str]], list[str]]:
    """The arguments of each run of the compiler, and the command that then prints the text, if one must."""
    compiled = [*flags, *build.COMPILE_FLAGS, "-w"]
    if text is Text.ASSEMBLY:
        return [[*compiled, "-S", "reproducer.c", "-o", "seen"]], []
    if text is Text.NOTES:
        shared = build.shared_library_flags(toolchain, flags, identity.is_clang)
        return [["reproducer.c", *shared, "-w", "-o", "reproducer.so"]], ["readelf", "-n", "reproducer.so"]
    linked = build.link_flags(toolchain, flags, identity.is_clang)
    builds = [
        [*compiled, "-c", "reproducer.c", "-o", "reproducer.o"],
        [*build.RUNTIME_FLAGS, "-c", "runtime.c", "-o", "runtime.o"],
        ["reproducer.o", "runtime.o", *linked, "-o", "reproducer"],
    ]
    return builds, [*toolchains.runner(toolchain, identity.isa), "./reproducer"]


def steps(witness: Witness) -> str:
    """As templates/steps.awk reads them."""
    return "\n".join(("+" if step.wanted else "-") + step.pattern for step in witness.steps)


def render(
    finding: Finding, statement: str, witness: Witness | None, toolchain: Toolchain, identity: Identity
) -> str:
    """Without a witness, the script compares the assembly with judged.s."""
    text = witness.text if witness else Text.ASSEMBLY
    builds, observe = _commands(text, finding.flags, toolchain, identity)
    rule = printable(
        f"{finding.invariant} ({finding.standing})." + f" The rule: {statement}" * bool(statement)
    )
    return _template().render(
        compiler=toolchain.command,
        builds=builds,
        observe=observe,
        witness=witness,
        is_assembly=text is Text.ASSEMBLY,
        steps=steps(witness) if witness else "",
        there=f"REPRODUCED: this toolchain breaks {rule}",
        gone=f"NOT REPRODUCED: with this toolchain the program no longer breaks {finding.invariant}.",
    )


def shows_failure(folder: Path, toolchain: Toolchain, sandbox: Sandbox) -> bool:
    """Runs the script, confined, with the toolchain that it was written for."""
    read = [folder, *toolchain.readable()]
    read += toolchain_paths(toolchain.runner[0]) if toolchain.runner else []
    argv = ["sh", str(folder.absolute() / FILE), *toolchains.command_line(toolchain)]
    return sandbox.run(argv, read, timeout_s=_LIMIT_S).exit_code == 1
