"""What a compilation exercised: lines and probes of an instrumented compiler, or else shapes of code."""

import itertools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from fuzzer.base.sandbox import toolchain_paths
from fuzzer.hardening.build import Build
from fuzzer.hardening.toolchains import BuildError, Toolchain

PROBE_VARIABLE = "HARDENING_PROBES"
PROBE_MARK = "hardening-probe"
_GCOV_S = 120


def environment(toolchain: Toolchain, folder: Path) -> dict[str, str]:
    """Turns the probes on, and sends gcov's counts to the cell's own folder rather than the build tree."""
    return {PROBE_VARIABLE: "1"} | ({"GCOV_PREFIX": str(folder / "gcov")} if toolchain.gcov_dir else {})


def _lines(build: Build, build_dir: Path) -> set[str]:
    root = build.folder / "gcov"
    counts = [path for path in sorted(root.rglob("*.gcda")) if not path.is_symlink()]
    if not counts or root.is_symlink():
        raise BuildError(
            f"{build.toolchain.name} wrote no coverage; build it with --coverage, or drop gcov_dir"
        )
    for path in counts:
        path.with_suffix(".gcno").symlink_to(Path("/", path.relative_to(root)).with_suffix(".gcno"))
    argv = [build.toolchain.gcov, "--json-format", "--stdout", "--demangled-names", *map(str, counts)]
    result = build.run(argv, [build_dir, *toolchain_paths(build.toolchain.gcov)], _GCOV_S)
    if not result.ok:
        raise BuildError(
            f"{build.toolchain.gcov} {result.ending}: {result.stderr.decode(errors='replace')[:500]}"
        )
    features = set()
    for file in (file for report in result.stdout.splitlines() for file in json.loads(report)["files"]):
        if file["file"].endswith(".h"):
            continue
        names = {function["name"]: function["demangled_name"] for function in file["functions"]}
        for line in (line for line in file["lines"] if line["count"]):
            function = re.sub(r"\(anonymous namespace\)::|\(.*", "", names.get(line.get("function_name"), ""))
            features.add(f"line {os.path.basename(file['file'])}:{line['line_number']} {function}")
    return features


def measure(build: Build, compiler_stderr: bytes) -> frozenset[str]:
    """Features named `probe NAME`, `line FILE:N FUNCTION` or `shape MNEMONIC MNEMONIC`."""
    said = compiler_stderr.decode(errors="replace")
    features = {f"probe {name}" for name in re.findall(rf"^{PROBE_MARK} (\S+)$", said, re.MULTILINE)}
    if build.toolchain.gcov_dir:
        return frozenset(features | _lines(build, Path(build.toolchain.gcov_dir)))
    for function in build.object.functions:
        mnemonics = [instruction.mnemonic for instruction in build.object.instructions(function)]
        features.update(f"shape {first} {second}" for first, second in itertools.pairwise(mnemonics))
    return frozenset(features)


def summarise(found: Iterable[str], limit: int = 40) -> list[str]:
    """Coverage in words that fit a prompt: probes by name, lines counted by function."""
    features = sorted(set(found))
    probes = sorted(feature for feature in features if feature.startswith("probe "))
    counts: dict[str, int] = {}
    for feature in features:
        if feature.startswith("line "):
            place, _, function = feature.removeprefix("line ").partition(" ")
            name = f"{place.partition(':')[0]} {function}"
            counts[name] = counts.get(name, 0) + 1
    lines = [f"{count} lines in {name}" for name, count in sorted(counts.items(), key=lambda item: -item[1])]
    shapes = [feature for feature in features if feature.startswith("shape ")]
    return (probes + lines + shapes)[:limit]
