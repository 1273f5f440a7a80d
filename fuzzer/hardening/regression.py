"""A defect as a test for its compiler's own suite: DejaGnu for gcc, lit for clang.

The test fails while the defect is there, and passes once it is mended.
"""

import itertools
import os
import re
from collections.abc import Sequence

from fuzzer.hardening import build, toolchains
from fuzzer.hardening.toolchains import Identity, Toolchain
from fuzzer.hardening.witness import Text, Witness

_RUNTIME, _HEADER = "Inputs/runtime.c", "Inputs/hardening.h"
# DejaGnu builds all of a test's sources with the same flags, and the runtime must not be hardened.
_UNHARDENED = '#undef _FORTIFY_SOURCE\n#pragma GCC optimize("O1", "no-stack-protector")\n'
# A word with any other character would need quoting, by other rules in Tcl and in lit.
_PLAIN_WORD = re.compile(r"[\w=+,./:@-]+", re.ASCII)
_DIRECTIVE = re.compile(
    r"dg-|(RUN|CHECK[\w-]*({\w*})?|COM|XFAIL|REQUIRES|UNSUPPORTED|DEFINE|ALLOW_RETRIES):|END\."
)
_LLVM_TARGETS = {"x86_64": "x86", "i386": "x86", "riscv64": "riscv", "loongarch64": "loongarch"}


def suite(identity: Identity) -> str:
    return "lit" if identity.is_clang else "DejaGnu"


def _inert(source: str) -> str:
    """Both suites obey directives anywhere in a file. A line splice hides one, and means nothing to C."""
    while directive := _DIRECTIVE.search(source):
        source = source[: directive.start() + 1] + "\\\n" + source[directive.start() + 1 :]
    return source


def _tcl_pattern(witness: Witness) -> str:
    """All the steps as one regular expression over the whole text."""
    whole, unwanted = r"(?n)\A", ""
    for step in witness.steps:
        pattern = step.pattern.replace("(", "(?:").replace(" ", r"[ \t]+")
        if step.wanted:
            whole, unwanted = whole + rf"(?:{unwanted}(?:.|\n))*{pattern}", ""
        else:
            unwanted += f"(?!{pattern})"
    return whole


def _dejagnu(witness: Witness, flags: Sequence[str], link: Sequence[str], isa: str) -> list[str]:
    target = "i?86-*-linux* x86_64-*-linux*" if isa == "i386" else f"{isa}*-*-linux*"
    if witness.text is Text.ASSEMBLY:
        lines = [f"dg-do compile {{ target {target} }}", f'dg-options "{" ".join(flags)}"']
        lines.append(f"dg-final {{ scan-assembler {{{_tcl_pattern(witness)}}} }}")
    else:
        lines = [f"dg-do run {{ target {target} }}", "dg-require-effective-target static"]
        lines.append(f'dg-options "{" ".join([*flags, *(flag for flag in link if flag not in flags)])}"')
        lines += [f'dg-additional-sources "{_RUNTIME}"', f"dg-output {{{_tcl_pattern(witness)}}}"]
    return [f"/* {{ {line} }} */" for line in lines]


def _lit(
    witness: Witness, cc: str, flags: Sequence[str], link: Sequence[str], isa: str, runner: Sequence[str]
) -> list[str]:
    lines = [f"REQUIRES: {_LLVM_TARGETS.get(isa, isa)}-registered-target"]
    if witness.text is Text.ASSEMBLY:
        lines.append(f"RUN: {cc} {' '.join(flags)} -S %s -o - | FileCheck %s")
    else:
        lines += [
            f"RUN: {cc} {' '.join(flags)} -c %s -o %t.o",
            f"RUN: {cc} {' '.join(build.RUNTIME_FLAGS)} -c %S/{_RUNTIME} -o %t.runtime.o",
            f"RUN: {cc} %t.o %t.runtime.o {' '.join(link)} -o %t",
            f"RUN: {' '.join([*runner, '%t'])} | FileCheck %s",
        ]
    for step, same in itertools.groupby(witness.steps):
        count = len(list(same))
        kind = "-NOT" if not step.wanted else f"-COUNT-{count}" if count > 1 else ""
        lines.append(f"CHECK{kind}: {{{{{step.pattern}}}}}")
    return [f"// {line}" for line in lines]


def files(
    name: str, source: str, flags: Sequence[str], witness: Witness, toolchain: Toolchain, identity: Identity
) -> dict[str, str]:
    """The test and what it needs, by path. Empty if the suite has no way to say it."""
    runs = witness.text is Text.REPORT
    # The suite supplies the compiler, and we the flags that were part of its command.
    own = list(itertools.dropwhile(lambda word: not word.startswith("-"), toolchain.command))
    flags = [*flags, *build.COMPILE_FLAGS, "-w"]
    link = build.link_flags(toolchain, flags, identity.is_clang) if runs else []
    runner = toolchains.runner(toolchain, identity.isa) if runs else []
    runner[:1] = map(os.path.basename, runner[:1])
    words = (*own, *flags, *link, *runner, identity.isa)
    if witness.text is Text.NOTES or not all(map(_PLAIN_WORD.fullmatch, words)):
        return {}
    if identity.is_clang:
        has_target = any(word.startswith(("--target", "-target")) for word in own)
        cc = " ".join(["%clang", *([] if has_target else [f"--target={identity.isa}-linux-gnu"]), *own])
        head = _lit(witness, cc, flags, link, identity.isa, runner)
    else:
        head = _dejagnu(witness, [*own, *flags], link, identity.isa)
    body = _inert(source.replace('"hardening.h"', f'"{_HEADER}"'))
    made = {f"{name}.c": "\n".join([*head, "", body])}
    if runs or _HEADER in body:
        made[_HEADER] = (build.RUNTIME_DIR / "hardening.h").read_text()
    if runs:
        made[_RUNTIME] = _UNHARDENED * (not identity.is_clang) + (build.RUNTIME_DIR / "runtime.c").read_text()
    return made
