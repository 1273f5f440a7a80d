"""What fuzzer-cc costs against clang itself: `python benchmarks/wrapper_overhead.py [--libxml2 DIR]`."""

import argparse
import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from fuzzer.compiler import toolchain

WRAPPER = str(Path(sys.executable).with_name("fuzzer-cc"))


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(argv: list[str], folder: Path, mode: str = "") -> Cost:
    environment = os.environ | {"FUZZER_INST_MODE": mode}
    wall_s, cpu_s = time.perf_counter(), _children_cpu_s()
    subprocess.run(argv, cwd=folder, env=environment, check=True)
    return Cost(time.perf_counter() - wall_s, _children_cpu_s() - cpu_s)


def report_one_call(clang: str, scratch: Path, rounds: int) -> None:
    """The two compilers take turns, so that both see the same machine."""
    (scratch / "small.c").write_text("int main(int count, char **words) { return count > 1 && *words[1]; }\n")
    print(f"{f'median of {rounds}, ms':<18}{'clang':>10}{'fuzzer-cc':>11}{'added':>8}{'added CPU':>11}")
    for step, arguments in (("compile", ["-O2", "-c", "small.c"]), ("link", ["small.o"])):
        runs = [[timed([cc, *arguments], scratch) for cc in (clang, WRAPPER)] for _ in range(rounds)]
        plain, ours = (1000 * statistics.median(run[side].wall_s for run in runs) for side in (0, 1))
        added_cpu = 1000 * statistics.median(wrapped.cpu_s - bare.cpu_s for bare, wrapped in runs)
        print(f"{step:<18}{plain:>10.1f}{ours:>11.1f}{ours - plain:>8.1f}{added_cpu:>11.1f}")


def code_and_graph_bytes(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        sections = list(ELFFile(file).iter_sections())
        return (
            sum(s.data_size for s in sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR),
            sum(s.data_size for s in sections if s.name in ("ff_graph", "ff_functions")),
        )


def report_library(clang: str, scratch: Path, folder: Path, sources: list[str]) -> None:
    ways = {"clang": (clang, ""), "fast alone": (WRAPPER, "fast"), "three variants": (WRAPPER, "")}
    output = scratch / "unit.o"
    print(f"{f'{len(sources)} files, -O2':<18}{'CPU s':>10}{'code KiB':>11}{'graph KiB':>11}")
    for way, (compiler, mode) in ways.items():
        cpu_s, code, graph = 0.0, 0, 0
        for source in sources:
            flags = ["-O2", "-w", "-DHAVE_CONFIG_H", "-I.", "-Iinclude", "-c", source, "-o", str(output)]
            cpu_s += timed([compiler, *flags], folder, mode).cpu_s
            unit_code, unit_graph = code_and_graph_bytes(output)
            code, graph = code + unit_code, graph + unit_graph
        print(f"{way:<18}{cpu_s:>10.1f}{code >> 10:>11}{graph >> 10:>11}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--libxml2", type=Path, metavar="DIR", help="made by `targets/build libxml2 DIR`")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    sources = []
    if options.libxml2:
        members = sorted(options.libxml2.glob("src/*.lo"))
        sources = [f"{member.stem.removeprefix('libxml2_la-')}.c" for member in members]
        if not sources:
            parser.error(f"{options.libxml2}: not built; run targets/build libxml2 {options.libxml2}")
    # As after `pip install` and a first use: the bytecode and the cache are there.
    package = Path(toolchain.__file__).parent
    compileall.compile_dir(package, quiet=1)
    compileall.compile_dir(package.parent, maxlevels=0, quiet=1)
    clang = toolchain.find_clang()
    toolchain.pass_file(clang)
    toolchain.runtime_dir(clang)
    with tempfile.TemporaryDirectory() as scratch:
        report_one_call(clang, Path(scratch), options.rounds)
        if sources:
            report_library(clang, Path(scratch), options.libxml2 / "src", sources)


if __name__ == "__main__":
    main()
